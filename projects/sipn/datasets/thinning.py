"""Leaving out frames that say nothing new. Video has 25 a second, and people barely move."""

import numpy as np

from sipn.boxes import box_iou
from sipn.datasets.records import Scene

_LONGEST_GAP = 1.0  # seconds
_USUAL_FPS = 25
_SAME_PLACE = 0.7  # the mean IoU of a frame's people with themselves in the last kept frame


def thinned(scenes: list[Scene]) -> list[Scene]:
    """Drop each scene that is nearly the last one kept. ``scenes`` are in order of time."""
    kept: list[Scene] = []
    for scene in scenes:
        if not (kept and _soon_after(kept[-1], scene) and _likeness(kept[-1], scene) > _SAME_PLACE):
            kept.append(scene)
    return kept


def _soon_after(earlier: Scene, later: Scene) -> bool:
    if earlier.video != later.video or earlier.frame is None or later.frame is None:
        return False
    if earlier.time is None or later.time is None:
        return later.frame - earlier.frame < _LONGEST_GAP * _USUAL_FPS
    return abs(later.time - earlier.time) < _LONGEST_GAP - 1e-6


def _likeness(earlier: Scene, later: Scene) -> float:
    before, now = earlier.people, later.people
    if not (len(before) and len(now)):
        return float(len(before) == len(now))
    overlap = box_iou(now.boxes, before.boxes) * (now.keys[:, None] == before.keys)
    return float(np.mean(overlap.max(axis=1)))
