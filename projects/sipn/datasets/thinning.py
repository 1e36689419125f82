"""Leaving out frames that say nothing new. Video has 25 a second, and people barely move."""

import numpy as np

from sipn.boxes import box_iou
from sipn.datasets.records import Dropped, Scene

_LONGEST_GAP = 1.0  # seconds
_USUAL_FPS = 25
_SAME_PLACE = 0.7  # the mean IoU of a frame's people with themselves in the last kept frame


class Thinner:
    """Says whether to keep a scene. Those of a video have to come in order of time."""

    def __init__(self, dropped: Dropped) -> None:
        self._dropped = dropped
        self._last: dict[str | None, Scene] = {}

    def __call__(self, scene: Scene) -> bool:
        last = self._last.get(scene.video)
        if last and _soon_after(last, scene) and _likeness(last, scene) > _SAME_PLACE:
            self._dropped["frames nearly the same as the one before"] += 1
            return False
        self._last[scene.video] = scene
        return True


def _soon_after(earlier: Scene, later: Scene) -> bool:
    if earlier.frame is None or later.frame is None:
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
