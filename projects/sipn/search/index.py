"""An index in memory, and exact search in it."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mmps.files import PathLike
from mmps.search.hits import Hit, printable
from mmps.search.narrowing import Limits, absolute
from mmps.search.query import ImageLike
from mmps.search.times import clock
from sipn.adaptation.tracks import Footage, numbered_pairs
from sipn.adaptation.whitening import MOST_PEOPLE, Adaptation
from sipn.search.adapting import in_order
from sipn.search.index_file import PERSON, IndexFile, boxes_of, damaged, reading
from sipn.search.likeness import Likeness
from sipn.search.sources import Source, camera_of

_ROWS_IN_A_BLOCK = 65_536
_NAMED = 5  # sources that get a warning of their own

logger = logging.getLogger(__name__)


class Ranking(NamedTuple):
    """The best sightings, each with where it came from, among so many boxes and so many ``looks``.

    A look is a person in a still image, or in one second of a sighting. It measures a gallery's
    size for calibration, to which a higher frame rate adds almost nothing.
    """

    best: Sequence[tuple[Hit, Source | ImageLike]]
    boxes: int
    looks: int
    scores: np.ndarray  # of every sighting


class Index:
    """An index as it was when it was opened, ready for any number of searches.

    Attributes:
        model, dimensions: The fingerprint of its weights, and the length of their embeddings.
        adapts, adaptation: Whether it is to learn from its footage, and what it has learned.
        sources: The files whose people are searched.
        changed: The files that have changed since. Their stored people are not searched.
    """

    def __init__(
        self, file: IndexFile, path: str | None = None, query: Likeness | None = None
    ) -> None:
        """With a ``query``, keep each person's score in place of their embedding."""
        self.path, self.model, self._name = path, file.model, file.name
        self.dimensions, count = file.dimensions, file.count()
        self._people = np.empty(count, PERSON)
        self._vectors = np.empty(count if query is not None else (count, file.dimensions), "f4")
        self.adaptation, self._stored = file.adaptation(), file.sources()
        self.adapts = bool(file.adapts)
        self._lengths: tuple[Adaptation, np.ndarray] | None = None
        ids = np.array([source.id for source in self._stored], int)
        self._source = np.empty(count, int)
        filled = 0
        for people, embeddings in file.people():
            rows = slice(filled, filled := filled + len(people))
            own = np.searchsorted(ids, people["source"])
            if filled > count or own.max() >= len(ids) or (ids[own] != people["source"]).any():
                raise damaged(file.name)
            self._people[rows], self._source[rows] = people, own
            if query is not None:  # naming a million images' cameras takes seconds
                embeddings = query(embeddings, self._cameras[own] if query.adaptation else None)
            self._vectors[rows] = embeddings
        is_video = np.array([source.is_video for source in self._stored], bool)
        if filled < count or ((self._people["time"] >= 0) != is_video[self._source]).any():
            raise damaged(file.name)
        self._sighting = numbered_pairs(self._source, self._people["sighting"])
        looks = numbered_pairs(self._sighting, self._people["time"].clip(0, 2**31 - 1))
        self._is_look = np.zeros(count, bool)
        self._is_look[np.unique(looks, return_index=True)[1]] = True
        self.sources = self._stored
        self.changed: list[Source] = []

    def __len__(self) -> int:
        """Return how many boxes it holds."""
        return len(self._people)

    def __fspath__(self) -> str:
        return self.path or ""

    def footage(self) -> Footage:
        """Return what to adapt to. It has to have been opened with no query."""
        rows, frames, cameras = in_order(self._stored, self._people, MOST_PEOPLE)
        return Footage(self._vectors[rows], frames, cameras)

    def within(self, limits: Limits) -> list[Source]:
        """Return the sources that the limits admit."""
        if not (limits.sources or limits.timed):
            return self.sources
        return [
            source
            for source in self.sources
            if (not limits.timed or (source.is_video and (source.time or 0) >= limits.start))
            and limits.admits(source.path)
        ]

    def rank(self, query: Likeness, top_k: int, sources: list[Source], limits: Limits) -> Ranking:
        """Score each sighting in ``sources`` by its best frame within the limits' times."""
        scores = self._scores(query) if self._vectors.ndim == 2 else self._vectors
        admitted = np.ones(len(self), bool)
        if len(sources) < len(self._stored):
            admitted = np.isin(self._people["source"], np.array([s.id for s in sources]))
        if limits.timed:
            times = self._people["time"]
            admitted &= (limits.start <= times) & (times <= limits.end)
        scores = np.where(admitted, scores, -np.inf)

        best = np.full(self._sighting.max(initial=-1) + 1, -np.inf, scores.dtype)
        np.maximum.at(best, self._sighting, scores)
        chosen = np.zeros(len(best), bool)
        chosen[np.argpartition(-best, top_k)[:top_k] if top_k < len(best) else slice(None)] = True
        rows = np.flatnonzero((chosen & (best > -np.inf))[self._sighting])
        rows = rows[np.lexsort((-scores[rows], self._sighting[rows]))]
        sightings = np.split(rows, np.flatnonzero(np.diff(self._sighting[rows])) + 1)
        return Ranking(
            [self._hit(own, float(scores[own[0]])) for own in sightings if len(own)],
            int(np.count_nonzero(admitted)),
            int(np.count_nonzero(admitted & self._is_look)),
            best[best > -np.inf],
        )

    @cached_property
    def _cameras(self) -> np.ndarray:
        return np.array([camera_of(source.path) for source in self._stored], object)

    def _scores(self, query: Likeness) -> np.ndarray:
        products = _products(self._vectors, query.vector)
        if (adaptation := query.adaptation) is None:
            return products
        if self._lengths is None or self._lengths[0] is not adaptation:  # no query changes these
            parts = (
                np.array_split(a, len(self) // 4096 + 1) for a in (self._vectors, self._source)
            )
            lengths = [adaptation.lengths(x, self._cameras[s]) for x, s in zip(*parts, strict=True)]
            self._lengths = adaptation, np.concatenate(lengths)
        return (products - query.offsets(self._cameras)[self._source]) / self._lengths[1]

    def _hit(self, rows: np.ndarray, score: float) -> tuple[Hit, Source]:
        """Describe a sighting, whose best row comes first."""
        source, people = self._stored[self._source[rows[0]]], self._people[rows]
        box = boxes_of(people)[0].astype(float).round(2).tolist()
        hit = Hit(source.path, box, score, index=self.path)
        if source.is_video:
            frame, times = int(people["frame"][0]), people["time"].tolist()
            hit = replace(hit, frame=frame, time=times[0], start=min(times), end=max(times))
        return hit, source

    def check_sources(self, limits: Limits) -> None:
        """Find the admitted files that have changed. It may read them, so close the index first."""
        self.sources, self.changed, notes = [], [], []
        if any(s.is_video and limits.admits(s.path) and s.needs_reading() for s in self._stored):
            logger.warning(
                "Some videos have new file times, and are read to see if they have changed. "
                f"`mmps index` notes the times in {self._name}, which ends this wait."
            )
        local = {source.path for source in self._stored if source.is_local}
        for source in self._stored:
            if not limits.admits(source.path):
                self.sources.append(source)
                continue
            differs = source.is_intact() is False
            (self.changed if differs and source.is_local else self.sources).append(source)
            if differs and source.is_local:
                notes.append(f"{source.path} has changed, so it is read afresh for each search.")
            elif differs and source.path not in local:  # two machines' files may share a path
                notes.append(
                    f"{source.path} is searched as {source.host} had it. The file here is another."
                )
            elif not source.complete:
                notes.append(f"{source.path} is indexed up to {clock(source.time or 0)} only.")
        if notes:
            more = [f"{len(notes) - _NAMED} more files are out of date."] * (len(notes) > _NAMED)
            advice = f"`mmps index` makes {self._name} follow the files as they are here."
            logger.warning("\n".join(map(printable, [*notes[:_NAMED], *more, advice])))


def open_index(path: PathLike) -> Index:
    """Read an index into memory. Give the result as a search's gallery, or as a part of it."""
    with reading(path) as file:
        index = Index(file, absolute(path))
    index.check_sources(Limits())
    return index


def _products(vectors: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Return ``vectors @ query``, without BLAS's own threads.

    Those spin for a while after their work, which halved the speed of the next query's network.
    """
    blocks = np.array_split(vectors, len(vectors) // _ROWS_IN_A_BLOCK + 1)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.concatenate(list(pool.map(lambda rows: (rows[:, None] @ query)[:, 0], blocks)))
