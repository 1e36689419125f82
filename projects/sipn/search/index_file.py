"""An index as one SQLite file, which docs/formats.md describes. Opening one runs nothing in it."""

import itertools
import json
import logging
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import safetensors.numpy

from mmps.errors import UserError
from mmps.files import PathLike, atomic_path, only_writer
from mmps.video import MAX_SECONDS
from sipn.adaptation.whitening import Adaptation
from sipn.evaluation.predictions import Detections
from sipn.search.sources import Source

FORMAT_VERSION = 1
MIN_FPS, MAX_FPS = 1e-6, 1000
EMBEDDING = np.dtype("<f2")
_CORNERS = ("x1", "y1", "x2", "y2")
#: A row of ``people`` without its embedding. A still image has -1 for its frame and time.
PERSON = np.dtype(
    [("source", "i4"), ("frame", "i4"), ("time", "f8"), ("sighting", "i4")]
    + [(corner, "f4") for corner in _CORNERS]
)

_PLACE = np.dtype([("id", "i8"), ("source", "i4"), ("frame", "i4")])
_APPLICATION_ID = int.from_bytes(b"mmps", "big")
_WAIT = 1  # seconds. Ctrl-C cannot reach SQLite while it waits for a lock
_QUIET_WAITS = 10
_ROWS_AT_ONCE = 1024
_MAX_DIMENSIONS = 1 << 16
_MAX_CORNER = 1 << 24  # pixels
_BAD_VALUE = (TypeError, ValueError, OverflowError)
_TABLES = {"meta", "sources", "people"}
# With one pair of brackets, a definition holds no query and calls no function.
_PLAIN = re.compile(r"""CREATE (TABLE|INDEX|UNIQUE INDEX) [\w\s"]+\([\w\s,.'"-]+\)""")
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE meta (key TEXT PRIMARY KEY, value);
CREATE TABLE sources (
    id INTEGER PRIMARY KEY, path TEXT NOT NULL, host TEXT NOT NULL,
    size INTEGER NOT NULL, modified INTEGER NOT NULL, digest TEXT NOT NULL,
    fps REAL, frame INTEGER, time REAL, complete INTEGER NOT NULL
);
CREATE TABLE people (
    id INTEGER PRIMARY KEY, source INTEGER NOT NULL REFERENCES sources,
    frame INTEGER, time REAL, sighting INTEGER NOT NULL,
    x1 REAL NOT NULL, y1 REAL NOT NULL, x2 REAL NOT NULL, y2 REAL NOT NULL,
    score REAL NOT NULL, embedding BLOB NOT NULL
);
CREATE UNIQUE INDEX sources_by_path ON sources (path, host);
CREATE INDEX people_by_source ON people (source);
"""
_SELECT_SCHEMA = f"""
SELECT lower(tbl_name), CAST(sql AS TEXT) FROM sqlite_master
WHERE sql NOT NULL AND (lower(tbl_name) IN {tuple(_TABLES)} OR lower(type) = 'trigger')
"""
# SQLite takes any value in any column, so the last says whether the row is one that we write.
_SELECT_SOURCES = f"""
SELECT {", ".join(Source._fields)},
    typeof(id) = 'integer' AND id > 0 AND complete IN (0, 1)
    AND typeof(path) = 'text' AND NOT instr(CAST(path AS BLOB), x'00')
    AND typeof(host) = 'text' AND typeof(digest) = 'text'
    AND typeof(size) = 'integer' AND typeof(modified) = 'integer'
    AND (fps IS NULL OR typeof(fps) = 'real' AND fps BETWEEN {MIN_FPS} AND {MAX_FPS})
    AND (coalesce(frame, time) IS NULL OR fps NOT NULL
        AND typeof(frame) = 'integer' AND frame BETWEEN 0 AND {2**31 - 1}
        AND typeof(time) = 'real' AND time BETWEEN 0 AND {MAX_SECONDS})
FROM sources ORDER BY id
"""
_SELECT_PEOPLE = """
SELECT source, coalesce(frame, -1), coalesce(time, -1), sighting, x1, y1, x2, y2, embedding
FROM people
"""

logger = logging.getLogger(__name__)


class IndexFile:
    """An open index. Changes last only from the next ``commit``.

    Attributes:
        model: The fingerprint of the weights that made the embeddings.
        adapts: Whether it is to be adapted to its footage, whenever there is enough.
        adapted_to: Names the footage that adapting last tried to learn from.
    """

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._connection, self.name = connection, name
        connection.text_factory = os.fsdecode  # a file's name need not be UTF-8
        connection.execute("BEGIN")
        self._patiently(lambda: self._one("PRAGMA schema_version"))
        for setting in ("trusted_schema = OFF", "cell_size_check = ON", "secure_delete = ON"):
            connection.execute(f"PRAGMA {setting}")
        if self._one("PRAGMA application_id") != _APPLICATION_ID:
            raise UserError(f"{name} is not an mmps index. Give another file.")
        if (version := self._one("PRAGMA user_version")) > FORMAT_VERSION:
            raise UserError(f"{name} was written by a newer mmps. Upgrade mmps to open it.")
        # Views, triggers, virtual tables and expressions are all that could run in the file.
        schema = dict(map(reversed, connection.execute(_SELECT_SCHEMA)))
        if version < 1 or {*schema.values()} != _TABLES or not all(map(_PLAIN.fullmatch, schema)):
            raise damaged(name)
        self._meta = meta = dict(connection.execute("SELECT key, value FROM meta"))
        self.adapts = None if meta.get("adapts") is None else bool(meta["adapts"])
        self.adapted_to = meta.get("adapted_to")
        self.model, self.dimensions = str(meta.get("model")), meta.get("dimensions", 0)
        if not (isinstance(self.dimensions, int) and 0 < self.dimensions <= _MAX_DIMENSIONS):
            raise damaged(name)

    def adaptation(self) -> Adaptation | None:
        if self._meta.get("adaptation") is None:
            return None
        try:
            arrays = safetensors.numpy.load(self._meta["adaptation"])
            centre, centres, directions, gains = (
                arrays[name].astype(np.float32) for name in Adaptation.__annotations__
            )
            whole = np.vstack([centre.reshape(self.dimensions), centres, directions])
            cameras = dict(zip(json.loads(self._meta["cameras"]), centres, strict=True))
            gains = gains.reshape(len(directions))
        except (safetensors.SafetensorError, *_BAD_VALUE, LookupError, RecursionError) as error:
            raise damaged(self.name) from error
        shaped = (centre.ndim, centres.ndim, directions.ndim) == (1, 2, 2)
        if not (shaped and (abs(whole) < 2).all() and (abs(gains) <= 1).all()):
            raise damaged(self.name)
        return Adaptation(centre, cameras, directions, gains)

    def save_adaptation(
        self, adapts: bool, adaptation: Adaptation | None = None, adapted_to: str | None = None
    ) -> None:
        meta: dict[str, object] = {
            "adapts": adapts,
            "adapted_to": adapted_to,
            "adaptation": None,
            "cameras": None,
        }
        if adaptation is not None:
            names = np.array(list(adaptation.centres), object)
            arrays = vars(adaptation) | {"centres": adaptation.centres_of(names)}
            meta.update(adaptation=safetensors.numpy.save(arrays), cameras=json.dumps([*names]))
        self._connection.executemany("REPLACE INTO meta (key, value) VALUES (?, ?)", meta.items())
        self._meta, self.adapts, self.adapted_to = self._meta | meta, adapts, adapted_to

    def places(self) -> np.ndarray:
        """Return each person's ``id``, ``source`` and ``frame``, in the order they were added."""
        query = "SELECT id, source, coalesce(frame, -1) FROM people ORDER BY id"
        try:
            return np.fromiter(self._connection.execute(query), _PLACE)
        except _BAD_VALUE as error:
            raise damaged(self.name) from error

    def sources(self) -> list[Source]:
        sources: list[Source] = []
        for *row, is_sound in self._connection.execute(_SELECT_SOURCES):
            if not is_sound or (sources and row[-1] <= sources[-1].id):
                raise damaged(self.name)
            sources.append(Source._make(row))
        return sources

    def count(self) -> int:
        count = self._one("SELECT count(*) FROM people")
        room = self._one("PRAGMA page_count") * self._one("PRAGMA page_size")
        if count * self.dimensions * EMBEDDING.itemsize > room:  # memory is set aside for them
            raise damaged(self.name)
        return count

    def counts(self) -> dict[int, tuple[int, int]]:
        """Map a source's id to how many boxes and how many sightings it has."""
        query = "SELECT source, count(*), count(DISTINCT sighting) FROM people GROUP BY source"
        return {row[0]: row[1:] for row in self._connection.execute(query)}

    def people(
        self, source: Source | None = None, ids: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield blocks of ``PERSON`` rows and their embeddings, in the order they were added."""
        values: list[object]
        where, values = ("WHERE source = ?", [source.id]) if source else ("", [])
        if ids is not None:
            where, values = "WHERE id IN (SELECT value FROM json_each(?))", [str(ids.tolist())]
        cursor = self._connection.execute(f"{_SELECT_PEOPLE} {where} ORDER BY id", values)
        while rows := cursor.fetchmany(_ROWS_AT_ONCE):
            try:
                with np.errstate(over="ignore"):  # it gives infinity, which is refused below
                    people = np.array([row[:-1] for row in rows], PERSON)
                embeddings = np.frombuffer(b"".join([row[-1] for row in rows]), EMBEDDING)
                embeddings = embeddings.reshape(len(rows), self.dimensions).astype(np.float32)
            except _BAD_VALUE as error:
                raise damaged(self.name) from error
            if not (
                len({len(row[-1]) for row in rows}) == 1
                and _are_sound(boxes_of(people), embeddings)
                and ((people["time"] >= -1) & (people["time"] <= MAX_SECONDS)).all()
            ):
                raise damaged(self.name)
            yield people, embeddings

    def save(self, source: Source) -> Source:
        """Add or update a source's own row, and return it with its id."""
        places = ", ".join(["CAST(? AS TEXT)"] + ["?"] * (len(source) - 1))
        # Not REPLACE, which would empty the columns of a later version.
        changes = ", ".join(f"{name} = excluded.{name}" for name in Source._fields)
        cursor = self._connection.execute(
            f"INSERT INTO sources ({', '.join(Source._fields)}) VALUES ({places}) "
            f"ON CONFLICT (id) DO UPDATE SET {changes}",
            (os.fsencode(source.path), *source[1:]),
        )
        return source._replace(id=cursor.lastrowid if source.id is None else source.id)

    def add(self, source: Source, people: Detections, sightings: np.ndarray) -> None:
        """Add the people of the frame that ``source`` has reached."""
        if not _are_sound(people.boxes, people.embeddings):  # the index could never be read again
            raise UserError(
                f"In {source.path}, the model gives NaN, or embeddings not of unit length. "
                "Give another model."
            )
        rows = zip(
            sightings.tolist(),
            people.boxes.tolist(),
            people.scores.tolist(),
            people.embeddings.astype(EMBEDDING),
            strict=True,
        )
        self._connection.executemany(
            "INSERT INTO people (source, frame, time, sighting, x1, y1, x2, y2, score, embedding) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                (source.id, source.frame, source.time, sighting, *box, score, embedding.tobytes())
                for sighting, box, score, embedding in rows
            ],
        )

    def drop(self, source: Source) -> None:
        self._connection.execute("DELETE FROM people WHERE source = ?", [source.id])
        self._connection.execute("DELETE FROM sources WHERE id = ?", [source.id])

    def commit(self) -> None:
        self._patiently(self._connection.commit)

    def _patiently(self, step: Callable[[], object]) -> None:
        """Repeat a step until no lock is in its way: a commit and a reader wait for each other."""
        for tries in itertools.count(1):
            try:
                step()
                return
            except sqlite3.OperationalError as error:
                if str(error) != "database is locked":
                    raise
            if tries == _QUIET_WAITS:
                logger.warning(f"Waiting for {self.name}, which another program is using.")

    def _one(self, query: str) -> int:
        return self._connection.execute(query).fetchone()[0]


def boxes_of(people: np.ndarray) -> np.ndarray:
    """Return the (n, 4) boxes of ``PERSON`` rows."""
    return np.column_stack([people[corner] for corner in _CORNERS])


def _are_sound(boxes: np.ndarray, embeddings: np.ndarray) -> bool:
    """Say whether a model could give these. A long embedding would top every search."""
    lengths = np.einsum("nd,nd->n", embeddings, embeddings)
    return bool((abs(boxes) < _MAX_CORNER).all() and (lengths < 1.05).all())


def damaged(name: str) -> UserError:
    return UserError(f"The index {name} is damaged. Copy it again, or delete it and index again.")


def check_model(name: PathLike, stored: tuple[str, int], model: tuple[str, int]) -> None:
    """Compare an index's fingerprint and dimensions with a model's."""
    if stored[0] != model[0]:
        raise UserError(
            f"The index {name} was made with other weights, whose embeddings do not compare. "
            "Give the model that made it, or index the footage into a new file."
        )
    if stored != model:
        raise damaged(str(name))


@contextmanager
def reading(path: PathLike) -> Iterator[IndexFile]:
    """Open an index as it was at its last commit."""
    _check_exists(path)
    # Not read-only, because the first to open it after a kill has to roll its journal back.
    with _connected(f"{Path(path).absolute().as_uri()}?mode=rw", str(path)) as connection:
        yield IndexFile(connection, str(path))


@contextmanager
def writing(path: PathLike, new: tuple[str, int] | None = None) -> Iterator[IndexFile]:
    """Open an index as its only writer. ``new`` is the model and dimensions that it is for."""
    real = Path(path).resolve()
    if real.is_dir():
        raise UserError(f"{path} is a folder. An index is one file, such as {path}/footage.db.")
    if not new:
        _check_exists(path)
    refusal = (
        f"Another run is writing to {path}. Wait for it, or index into another file: "
        "several can be searched together."
    )
    with only_writer(real.parent, refusal, real.name):
        if new and not (real.exists() and real.stat().st_size):
            # The journal of a deleted index would be played into the new one.
            Path(f"{real}-journal").unlink(missing_ok=True)
            with (
                atomic_path(real) as partial,
                _connected(partial.as_uri(), str(path)) as connection,
            ):
                _create(connection, *new)
        with reading(path) as file:
            if new:
                check_model(path, (file.model, file.dimensions), new)
            yield file
            file.commit()


@contextmanager
def temporary(model: str, dimensions: int) -> Iterator[IndexFile]:
    """Open an index that has no name on the disk, so that even a kill leaves nothing behind."""
    name = "of this search"
    with _connected("", name) as connection:
        _create(connection, model, dimensions)
        yield IndexFile(connection, name)


def _check_exists(path: PathLike) -> None:
    if not Path(path).is_file():
        raise UserError(f"There is no index {path}. Make one with `mmps index`.")


def _create(connection: sqlite3.Connection, model: str, dimensions: int) -> None:
    connection.executescript(_SCHEMA)
    meta = {"model": model, "dimensions": dimensions}
    connection.executemany("INSERT INTO meta VALUES (?, ?)", meta.items())
    connection.commit()


@contextmanager
def _connected(uri: str, name: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(uri, timeout=_WAIT, uri=True)) as connection:
            yield connection
    except UnicodeDecodeError as error:  # SQLite's message quotes bytes of the damage
        raise damaged(name) from error
    except sqlite3.Error as error:
        raise UserError(
            f"Cannot use the index {name}: {error}. Check that it is an index that is whole, and "
            "that its disk has room and can be written to."
        ) from error
