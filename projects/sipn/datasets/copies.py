"""Footage and boxes that were given twice, which could put a person on both sides of a split."""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from mmps.errors import UserError
from mmps.files import first_copies
from mmps.video import is_video
from sipn.datasets.records import UNLABELLED, Dropped, People, Scene


def without_copies(scenes: list[Scene], dropped: Dropped) -> list[Scene]:
    """Keep one of equal frames and of equal boxes. Ids that mark the same box become one person.

    Boxes come out sorted, so that the order of a file's rows changes nothing.
    """
    same = DisjointSet(key for scene in scenes for key in scene.people.keys.tolist())
    original = first_copies(scene.path for scene in scenes)
    kept: dict[object, Scene] = {}
    for scene in scenes:
        people = _distinct(scene.people, same)
        dropped["boxes marked twice"] += len(scene.people) - len(people)
        picture = original[scene.path], scene.frame if is_video(scene.path) else None
        if (first := kept.get(picture)) is None or not len(first.people):
            ignored = scene.ignored[np.lexsort(scene.ignored.boxes.T)]
            kept[picture] = replace(scene, people=people, ignored=ignored, queries=People())
        elif np.array_equal(first.people.boxes, people.boxes):
            _join(first.people.keys, people.keys, same)
        elif len(people) and first.video != scene.video:
            raise UserError(
                f"{scene.path} is a copy of {first.path}, but has other boxes. "
                "Give each piece of footage once, with one set of annotations."
            )
    dropped["frames that are copies of another"] += len(scenes) - len(kept)
    person = {key: min(keys) for keys in same.subsets() for key in keys}
    return [_renamed(scene, person) for scene in kept.values()]


def _distinct(people: People, same: DisjointSet) -> People:
    people = people[np.lexsort((-people.keys, *people.boxes.T[::-1]))]
    repeats = np.flatnonzero((people.boxes[1:] == people.boxes[:-1]).all(axis=1)) + 1
    _join(people.keys[repeats], people.keys[repeats - 1], same)
    return people[np.delete(np.arange(len(people)), repeats)]


def _join(keys: np.ndarray, others: np.ndarray, same: DisjointSet) -> None:
    for pair in zip(keys.tolist(), others.tolist(), strict=True):
        if UNLABELLED not in pair:
            same.merge(*pair)


def _renamed(scene: Scene, person: dict[int, int]) -> Scene:
    keys = np.array([person[key] for key in scene.people.keys.tolist()], dtype=np.int64)
    return replace(scene, people=People(scene.people.boxes, keys))
