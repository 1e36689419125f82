import os
import pickle
import shutil
import sqlite3
from collections import Counter
from contextlib import closing, suppress

import numpy as np
import pytest

from mmps.errors import UserError
from mmps.search.narrowing import Limits
from mmps_tools import index as index_tool
from sipn.adaptation.tracks import unit
from sipn.evaluation.predictions import Detections
from sipn.search import Index, open_index
from sipn.search.index_file import PERSON, temporary
from sipn.search.labelling import model_labels
from sipn.search.likeness import Likeness
from sipn.search.sources import Source


@pytest.mark.parametrize("seed", range(20))
def test_ranking_agrees_with_a_literal_search(seed):
    rng = np.random.default_rng(seed)
    query, sightings = rng.normal(size=8).astype(np.float32), {}
    limits = Limits(("0.mp4", "2.mp4")[: rng.integers(3)], *np.sort(rng.uniform(0, 9, 2)), True)
    with temporary("model", 8) as file:
        for name in ("/0.mp4", "/1.mp4", "/2.mp4"):
            source = file.save(Source(name, "elsewhere", 0, 0, name, 4, 40, 10, complete=True))
            for frame in range(rng.integers(40)):
                present = rng.permutation(6)[: rng.integers(4)]
                embeddings = unit(rng.normal(size=(len(present), 8))).astype(np.float16)
                people = Detections(np.ones((len(present), 4)), present, embeddings)
                file.add(source._replace(frame=frame, time=frame / 4), people, present)
                for sighting, embedding in zip(present, embeddings, strict=True):
                    sightings.setdefault((name, sighting), []).append((embedding @ query, frame))
        index = Index(file)

    expected, boxes = [], 0
    for (name, _), seen in sightings.items():
        within = [one for one in seen if limits.start <= one[1] / 4 <= limits.end]
        if within and (name[1:] in limits.sources or not limits.sources):
            expected.append((*max(within), name, seen[0][1] / 4, seen[-1][1] / 4))
            boxes += len(within)
    top_k = int(rng.integers(1, 20))
    ranking = index.rank(Likeness(query[None]), top_k, index.within(limits), limits)
    found = sorted(((h.score, h.frame, h.source, h.start, h.end) for h, _ in ranking.best))[::-1]
    assert [one[1:] for one in found] == [one[1:] for one in sorted(expected)[::-1][:top_k]]
    assert ranking.boxes == boxes
    everything = index.rank(Likeness(query[None]), 1, index.sources, Limits())
    assert everything.looks == sum(len({f // 4 for _, f in seen}) for seen in sightings.values())


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


ENDLESS = (
    "WITH RECURSIVE n(key, value) AS (SELECT 1, 1 UNION ALL SELECT 1, 1 FROM n) SELECT * FROM n"
)
TRIGGER = "CREATE TRIGGER t AFTER INSERT ON people BEGIN DELETE FROM sources; END"
EDITING = "PRAGMA writable_schema = ON; UPDATE sqlite_master"
CHECKED = f"{EDITING} SET sql = replace(sql, 'score REAL', 'score REAL CHECK (zeroblob(1e9))')"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("PRAGMA user_version = 2", "newer mmps"),
        ("PRAGMA application_id = 0", "not an mmps index"),
        (f"DROP TABLE meta; CREATE VIEW meta AS {ENDLESS}", "damaged"),
        (TRIGGER, "damaged"),
        ("ALTER TABLE people ADD COLUMN big AS (zeroblob(1e9))", "damaged"),
        (f"UPDATE people SET embedding = x'{pickle.dumps(Payload()).hex()}'", "damaged"),
        ("UPDATE people SET embedding = 'import os'", "damaged"),
        (CHECKED, "damaged"),
        (f"{TRIGGER}; {EDITING} SET type = 'TRIGGER' WHERE name = 't'", "damaged"),
        ("CREATE INDEX big ON people (zeroblob(source))", "damaged"),
        ("DROP TABLE meta; CREATE VIRTUAL TABLE meta USING fts4(key, value)", "damaged"),
        ("DROP TABLE sources", "damaged"),
        (f"UPDATE people SET embedding = x'{'0070' * 64}' WHERE id = 3", "damaged"),
        ("UPDATE people SET embedding = zeroblob(126 + id % 2 * 4)", "damaged"),
        ("UPDATE sources SET path = CAST(x'2f610062' AS TEXT)", "damaged"),
        ("UPDATE people SET source = 7", "damaged"),
        ("UPDATE people SET x1 = 1e999", "damaged"),
        ("UPDATE sources SET time = 1e999", "damaged"),
        ("UPDATE meta SET value = 1e12 WHERE key = 'dimensions'", "damaged"),
        ("UPDATE meta SET value = 64.0 WHERE key = 'dimensions'", "damaged"),
    ],
    ids=lambda text: text[:32],
)
def test_a_bad_index_is_named_and_nothing_in_it_runs(
    find, index_copy, monkeypatch, change, message
):
    monkeypatch.chdir(index_copy.parent)
    with closing(sqlite3.connect(index_copy)) as connection:
        connection.executescript(change)
    with pytest.raises(UserError, match=rf"copy\.db.*{message}"):
        find(0, index_copy)
    assert not (index_copy.parent / "ran").exists()


def test_tables_and_columns_of_a_later_version_are_kept(search, find, video, index, index_copy):
    with closing(sqlite3.connect(index_copy)) as connection:
        connection.executescript("CREATE TABLE more (a); ALTER TABLE sources ADD COLUMN camera")
        connection.executescript("UPDATE sources SET camera = 'gate', modified = 0")
        search.index(video, index_copy)
        stored = connection.execute("SELECT camera, modified > 0 FROM sources").fetchall()
    assert stored == [("gate", 1)]
    assert [hit.box for hit in find(0, index_copy)] == [hit.box for hit in find(0, index)]


NOBODY = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros((0, 64)))
VALUES = [
    None,
    0,
    -1,
    2,
    2**31,
    2**63 - 1,
    -0.5,
    1e-320,
    1e7,
    1e30,
    1e999,
    "",
    "a.jpg",
    "[[",
    b"\0",
]
COLUMNS = {
    "meta": ["key", "value"],
    "sources": Source._fields,
    "people": ["id", *PERSON.names, "score", "embedding"],
}


def with_other_bytes(path, rng):
    whole = np.fromfile(path, np.uint8)
    whole[rng.choice(np.flatnonzero(whole), 4)] = rng.integers(0, 256, 4)
    whole[: len(whole) if rng.random() < 0.9 else rng.integers(len(whole))].tofile(path)


def with_other_values(path, rng):
    table = rng.choice(list(COLUMNS))
    with closing(sqlite3.connect(path)) as connection, suppress(sqlite3.IntegrityError), connection:
        rows = f"rowid % {rng.choice([1, 2, 5])} = {rng.integers(2)} OR rowid = 1"
        change = f"UPDATE {table} SET {rng.choice(COLUMNS[table])} = ? WHERE {rows}"
        connection.execute(change, [VALUES[rng.integers(len(VALUES))]])


@pytest.mark.parametrize("mutate", [with_other_bytes, with_other_values])
def test_a_mutated_index_is_used_or_named_by_each_command(
    search, walks, index, index_copy, monkeypatch, mutate
):
    image, box = walks.query(0)
    video, embedding = open_index(index).sources[0].path, search.embed(image, box)
    monkeypatch.setattr(search, "embed", lambda *picture: embedding)
    monkeypatch.setattr(search._network, "detect", lambda images: [NOBODY] * len(images))
    monkeypatch.setattr(search, "_adapt", True)
    uses = [
        lambda: index_tool._list(index_copy),
        lambda: search(image, index_copy, box, 1, index_copy.parent / "out"),
        lambda: model_labels(index_copy),
        lambda: search.index(video, index_copy, 0.5 if seed % 9 == 0 else None),
    ]
    refused = Counter()
    for seed in range(rounds := int(os.environ.get("MMPS_MUTATIONS", 25))):
        shutil.copy(index, index_copy)
        mutate(index_copy, np.random.default_rng(seed))
        for use in uses:
            try:
                use()
            except UserError as error:
                assert "copy.db" in str(error), seed
                refused[use] += 1
    assert all(0 < refused[use] < rounds for use in uses)
