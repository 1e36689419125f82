"""The records that every reader gives. Boxes are corners in the image's own pixels."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

UNLABELLED = -1


def person_key(source: str, person_id: int | str) -> int:
    """Name a person with 63 bits, the same in every run and different between sources."""
    digest = hashlib.blake2b(repr((source, str(person_id))).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1


@dataclass(frozen=True, eq=False)
class People:
    """Boxes, (n, 4), and the key of the person in each, (n,)."""

    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))
    keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: np.ndarray | list[int]) -> "People":
        return People(self.boxes[index], self.keys[index])

    def clipped(self, size: tuple[int, int]) -> "People":
        """Clip to an image of (width, height), dropping boxes that are empty, inverted or NaN."""
        boxes = self.boxes.clip(0, size * 2)
        usable = (boxes[:, 2:] > boxes[:, :2]).all(axis=1) & np.isfinite(self.boxes).all(axis=1)
        return People(boxes, self.keys)[usable]


@dataclass(frozen=True, eq=False)
class Scene:
    """One frame of (width, height), everyone in it, and the queries that are cut from it."""

    name: str
    path: Path
    size: tuple[int, int]
    people: People
    queries: People = field(default_factory=People)


def frames_of_people(scenes: list[Scene]) -> dict[int, dict[int, int]]:
    """Map each labelled person to {scene index: index of their first box in that scene}."""
    frames: dict[int, dict[int, int]] = {}
    for index, scene in enumerate(scenes):
        for row, key in enumerate(scene.people.keys.tolist()):
            if key != UNLABELLED:
                frames.setdefault(key, {}).setdefault(index, row)
    return frames
