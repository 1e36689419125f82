import os
import pickle
import sqlite3
from contextlib import closing, suppress

import numpy as np
import pytest

from mmps.errors import UserError
from mmps.search.gallery import Limits
from sipn.adaptation.tracks import unit
from sipn.evaluation.predictions import Detections
from sipn.search import Index, open_index
from sipn.search.index_file import temporary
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


def test_a_mutated_index_is_searched_or_refused(index, index_copy):
    whole, rng, searched = np.fromfile(index, np.uint8), np.random.default_rng(0), 0
    used = np.flatnonzero(whole)
    for _ in range(300):
        mutated = whole.copy()
        mutated[rng.choice(used, 6)] = rng.integers(0, 256, 6)
        mutated[: len(whole) if rng.random() < 0.9 else rng.integers(len(whole))].tofile(index_copy)
        with suppress(UserError):
            opened = open_index(index_copy)
            opened.rank(Likeness(np.ones((1, 64), np.float32)), 5, opened.sources, Limits())
            searched += 1
    assert 0 < searched < 300
