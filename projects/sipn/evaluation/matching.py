"""Laying predictions over a test set: which detection stands on which box."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mmps.errors import UserError
from mmps.images import IMAGE_SUFFIXES
from mmps.path_index import PathIndex
from sipn.boxes import area, paired_iou, shared_area
from sipn.datasets.records import People, Scene
from sipn.evaluation.predictions import MIN_SCORE, Predictions

_PAIRS_AT_ONCE = 500_000
_QUERY_IOU = 0.7  # a query row is the protocol's query if their boxes overlap this much


class Placed(NamedTuple):
    """Boxes, (n, 4), and the index of the scene that each is in."""

    scene: np.ndarray
    box: np.ndarray


class Overlaps(NamedTuple):
    """The rows of every two boxes that touch, in order of the first, and their IoU."""

    first: np.ndarray
    second: np.ndarray
    iou: np.ndarray


@dataclass(frozen=True, eq=False)
class Gallery:
    """The detections that count, by scene and then by falling score, whatever the file's order.

    ``row`` says where each is in the predictions, so that the embeddings are not copied.
    """

    scene: np.ndarray
    box: np.ndarray
    score: np.ndarray
    row: np.ndarray

    @property
    def placed(self) -> Placed:
        return Placed(self.scene, self.box)


def hit_threshold(boxes: np.ndarray) -> np.ndarray:
    """Return the IoU that each true box asks for. A few pixels cost a small box much overlap."""
    return np.minimum(0.5, area(boxes) / (boxes[:, 2:] - boxes[:, :2] + 10).prod(axis=1))


def placed(people: list[People]) -> Placed:
    """Join the boxes of each scene."""
    scene = np.arange(len(people)).repeat([len(part) for part in people])
    return Placed(scene, np.concatenate([part.boxes for part in people], dtype=float))


def overlaps(first: Placed, second: Placed) -> Overlaps:
    """Compare the boxes that share a scene. ``second`` has to be sorted by scene."""
    starts = np.searchsorted(second.scene, first.scene)
    counts = np.searchsorted(second.scene, first.scene, side="right") - starts
    batches = np.flatnonzero(np.diff(counts.cumsum() // _PAIRS_AT_ONCE)) + 1
    found = []
    for rows in np.split(np.arange(len(counts)), batches):
        partners = counts[rows]
        left = rows.repeat(partners)
        right = np.arange(len(left)) + (starts[rows] - partners.cumsum() + partners).repeat(
            partners
        )
        iou = paired_iou(first.box.take(left, axis=0), second.box.take(right, axis=0))
        found.append((left[iou > 0], right[iou > 0], iou[iou > 0]))
    return Overlaps(*map(np.concatenate, zip(*found, strict=True)))


def best_of_each(owner: np.ndarray, iou: np.ndarray) -> np.ndarray:
    """Return the position of each owner's largest overlap, the earliest among equals."""
    order = np.lexsort((-iou, owner))
    return order[np.diff(owner[order], prepend=-1) != 0]


def scene_of_each_image(scenes: list[Scene], predictions: Predictions) -> np.ndarray:
    """Return an index into ``scenes`` for each of the predictions' images, or -1."""
    names = predictions.images.tolist()
    image_of = {name: row for row, name in enumerate(names)}
    if len(image_of) < len(names):
        raise UserError("The predictions name an image twice. Give each test image one entry.")
    rows = [image_of.get(scene.name) for scene in scenes]
    if None in rows:  # other code writes whole paths, or no suffix
        index = PathIndex(names, IMAGE_SUFFIXES)
        found = [index.matches(scene.name) for scene in scenes]
        claims = Counter(row for matches in found for row in matches)
        rows = [m[0] if len(m) == 1 and claims[m[0]] == 1 else None for m in found]
    if None in rows:
        raise UserError(
            f"The predictions leave out {rows.count(None)} of {len(scenes)} test images, such as "
            f"{scenes[rows.index(None)].name}, or name them unclearly: they start with "
            f"{names[:1]}. Predict the whole test set."
        )
    scene_of = np.full(len(names), -1)
    scene_of[np.array(rows)] = np.arange(len(scenes))
    return scene_of


def gallery_of(scenes: list[Scene], predictions: Predictions, scene_of: np.ndarray) -> Gallery:
    """Keep the confident detections, but for those on an ignored region and on nobody."""
    scene, score = scene_of[predictions.det_image], predictions.det_score
    rows = np.flatnonzero((score >= MIN_SCORE) & (scene >= 0))
    rows = rows[np.lexsort((*predictions.det_box[rows].T[::-1], -score[rows], scene[rows]))]
    found = Placed(scene[rows], predictions.det_box[rows].astype(float))
    kept = np.ones(len(rows), dtype=bool)
    if any(len(scene.ignored) for scene in scenes):
        regions, truths = placed([s.ignored for s in scenes]), placed([s.people for s in scenes])
        region, on_it, _ = overlaps(regions, found)
        inside = shared_area(regions.box[region], found.box[on_it]) / area(found.box[on_it])
        kept[on_it[inside > 0.5]] = False
        person, on_them, iou = overlaps(truths, found)
        kept[on_them[iou >= hit_threshold(truths.box[person])]] = True
    return Gallery(found.scene[kept], found.box[kept], score[rows[kept]], rows[kept])


def query_rows(
    scenes: list[Scene], queries: Placed, predictions: Predictions, scene_of: np.ndarray
) -> np.ndarray:
    """Return the row of each query in the predictions."""
    scene = scene_of[predictions.query_image]
    order = np.argsort(scene, kind="stable")
    query, row, iou = overlaps(queries, Placed(scene[order], predictions.query_box[order]))
    best = best_of_each(query, iou)
    best = best[iou[best] >= _QUERY_IOU]
    if len(missing := np.setdiff1d(np.arange(len(queries.scene)), query[best])):
        raise UserError(
            f"The predictions leave out a query in {scenes[queries.scene[missing[0]]].name}, of "
            f"{len(missing)} in all. Embed every query, and give its box as x1, y1, x2, y2."
        )
    return order[row[best]]
