"""Rewrites a drawn dataset in CUHK-SYSU's layout, with the quirks of the real lists."""

import shutil

import numpy as np
from scipy.io import savemat

from sipn.datasets.prw import read_prw
from sipn.datasets.records import frames_of_people


def structs(fields, rows):
    array = np.empty((1, len(rows)), dtype=[(field, object) for field in fields.split()])
    for n, row in enumerate(rows):
        array[0, n] = row
    return array


def whole(box):
    return None if box is None else np.round(box)


def cell(box):
    if box is None:
        return np.zeros((0, 0), np.uint8)
    x1, y1, x2, y2 = whole(box)
    return np.array([[x1, y1, x2 - x1, y2 - y1]], np.uint8)


def write_cuhk(drawn, root, seed=0):
    """Return each protocol's searches, as (image, box, [(image, box or None), ...])."""
    train, test = read_prw(drawn, "train"), read_prw(drawn, "test")
    shutil.copytree(drawn / "frames", root / "Image/SSM")
    for folder in ("train_test", "subset"):
        (root / "annotation/test" / folder).mkdir(parents=True)
    images = []
    for scene in train + test:
        boxes = [(cell(box), 0) for box in [*scene.people.boxes, [5, 5, 5, 40]]]
        images.append((scene.name, len(boxes), structs("idlocate ishard", boxes)))
    savemat(root / "annotation/Images.mat", {"Img": structs("imname nAppear box", images)})
    pool = np.array([[scene.name] for scene in test], dtype=object)
    savemat(root / "annotation/pool.mat", {"pool": pool})
    people = np.empty((len(frames_of_people(train)), 1), dtype=object)
    for n, frames in enumerate(frames_of_people(train).values()):
        seen = [(train[i].name, cell(train[i].people.boxes[row]), 0) for i, row in frames.items()]
        person = (f"p{n}", len(seen), structs("imname idlocate ishard", seen))
        people[n, 0] = structs("idname nAppear scene", [person])
    savemat(root / "annotation/test/train_test/Train.mat", {"Train": people})

    longest = _searches(test, np.random.default_rng(seed))
    lists = {}
    for name, path, variable, queries, distractors in [
        (50, "train_test/TestG50", "TestG50", slice(None), 2),
        (100, "train_test/TestG100", "TestG100", slice(None), 9),
        ("occlusion", "subset/Occlusion", "Occlusion1", slice(0, None, 2), 5),
        ("low-resolution", "subset/Resolution", "Test_Size", slice(1, None, 2), 5),
    ]:
        lists[name], records = [], []
        for person, image, box, held, others in longest[queries]:
            entries = held + others[:distractors]
            lists[name].append((image, whole(box), [(n, whole(b)) for n, b in entries]))
            query = structs("imname idlocate ishard idname", [(image, cell(box), 0, person)])
            rows = [(n, cell(b), 0) for n, b in entries]
            records.append((query, structs("imname idlocate ishard", rows)))
        savemat(root / f"annotation/test/{path}.mat", {variable: structs("Query Gallery", records)})
    return lists


def _searches(test, rng):
    searches = []
    for n, frames in enumerate(f for f in frames_of_people(test).values() if len(f) > 1):
        own, *held = [(test[i].name, test[i].people.boxes[row]) for i, row in frames.items()]
        held += [own] if n % 3 == 0 else held[:1] if n % 3 == 1 else []
        others = [(test[i].name, None) for i in rng.permutation(len(test)) if i not in frames]
        searches.append((f"p{1000 + n}", *own, held, others))
    return searches
