"""The records that every reader gives. Boxes are corners in the image's own pixels."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from mmps.errors import UserError
from mmps.limits import MAX_BOXES_IN_A_FRAME, MAX_COORDINATE

UNLABELLED = -1
STANDARD_LIST = 100  # the published gallery that the literature quotes
BAD_BOXES = "boxes that are empty, inverted, outside the image or not numbers"

#: Counts what a reader left out, by a phrase that says what and why.
Dropped = Counter[str]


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

    def clipped(self, size: tuple[int, int] | None) -> "People":
        """Clip to an image of (width, height), dropping boxes that are empty, inverted or NaN."""
        if not len(self):
            return self
        boxes = np.minimum(np.maximum(self.boxes, 0), size * 2 if size else MAX_COORDINATE)
        usable = (boxes[:, 2:] > boxes[:, :2]).all(axis=1) & np.isfinite(self.boxes).all(axis=1)
        return People(boxes, self.keys)[usable]


@dataclass(frozen=True, eq=False)
class ListedQuery:
    """A query with its published gallery, and the (image name, box) entries that hold the person.

    ``gallery`` indexes the test images, sorted by name.
    """

    image: str
    box: np.ndarray
    key: int
    gallery: np.ndarray
    sightings: list[tuple[str, np.ndarray]]


class GalleryLists(Protocol):
    """A benchmark's published galleries."""

    def read(self, gallery: int | str, images: list[str]) -> list[ListedQuery]:
        """Return the lists of one size or subset, or the shortest ones for ``whole``."""


@dataclass(frozen=True, eq=False)
class Scene:
    """One frame, everyone in it, and the queries that are cut from it.

    Attributes:
        size: (width, height), or None where the annotations give none and the image is unread.
        ignored: Crowds and other regions in which a detection is neither right nor wrong.
        camera, video, frame, time: Where and when, as far as is known. Time is in seconds.
        lists: Set on the test scenes of a benchmark that publishes its galleries.
        model_labelled: A model gave its boxes and people, so it may train but never score.
    """

    name: str
    path: Path
    size: tuple[int, int] | None
    people: People
    queries: People = field(default_factory=People)
    ignored: People = field(default_factory=People)
    camera: str | None = None
    video: str | None = None
    frame: int | None = None
    time: float | None = None
    lists: GalleryLists | None = None
    model_labelled: bool = False

    def clipped(self, dropped: Dropped) -> "Scene":
        """Clip every box to the image, and count those of which nothing is left."""
        people, queries, ignored = (
            boxes.clipped(self.size) for boxes in (self.people, self.queries, self.ignored)
        )
        dropped[BAD_BOXES] += len(self.people) + len(self.queries) - len(people) - len(queries)
        return replace(self, people=people, queries=queries, ignored=ignored)


def check_box_count(count: int, source: Path, frame: str) -> None:
    if count > MAX_BOXES_IN_A_FRAME:
        raise UserError(
            f"{source} has over {MAX_BOXES_IN_A_FRAME:,} boxes in {frame}. "
            "Check that each box names its own frame."
        )


def frames_of_people(scenes: list[Scene]) -> dict[int, dict[int, int]]:
    """Map each labelled person to {scene index: index of their first box in that scene}."""
    frames: dict[int, dict[int, int]] = {}
    for index, scene in enumerate(scenes):
        for row, key in enumerate(scene.people.keys.tolist()):
            if key != UNLABELLED:
                frames.setdefault(key, {}).setdefault(index, row)
    return frames
