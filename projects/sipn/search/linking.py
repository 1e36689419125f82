"""Following people from frame to frame, so that one walk is one sighting.

Frames may be seconds apart and the camera may move, so appearance counts for more than overlap,
and everything is measured in seconds and in the person's own height.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from sipn.adaptation.tracks import unit

_MAX_COST = 0.65
_MOTION_WEIGHT, _GROWTH_WEIGHT, _ABSENCE_WEIGHT = 0.3, 0.7, 0.2
_JITTER, _SPEED = 0.15, 0.6  # heights, and heights a second, that cost one _MOTION_WEIGHT
_MAX_ABSENCE = _MAX_COST / _ABSENCE_WEIGHT  # about three seconds
_SLOWEST_CAMERA = 2.0  # seconds between frames. A longer gap counts as an absence
_LOOK_MEMORY, _VELOCITY_MEMORY = 1.0, 0.7  # seconds
USUAL_SPREAD = 0.6  # of a trained model
_USUAL_SPREAD_FRAMES = 5


@dataclass
class _Track:
    time: float
    place: np.ndarray  # the box's centre and height
    look: np.ndarray
    velocity: np.ndarray
    boxes: int = 1

    def extend(self, time: float, place: np.ndarray, look: np.ndarray) -> None:
        elapsed = max(time - self.time, 1e-3)
        self.boxes += 1
        share = max(1 / self.boxes, min(1 - np.exp(-elapsed / _LOOK_MEMORY), 0.5))
        self.look = _unit(self.look + share * (look - self.look))
        velocity = (place - self.place)[:2] / elapsed
        self.velocity += (1 - np.exp(-elapsed / _VELOCITY_MEMORY)) * (velocity - self.velocity)
        self.time, self.place = time, place


class Linker:
    """Numbers the sightings in one video from 0, given its frames in order.

    Args:
        fps: The rate at which frames are sampled.
        spread: One less the cosine of two strangers, until some have been seen together.
    """

    def __init__(self, fps: float, spread: float = USUAL_SPREAD) -> None:
        self._sampling = 1 / fps
        self._last_time, self._shortest_gap = -np.inf, _SLOWEST_CAMERA
        self._tracks: dict[int, _Track] = {}
        self._next = 0
        self._spread_sum = spread * _USUAL_SPREAD_FRAMES
        self._spread_frames = _USUAL_SPREAD_FRAMES

    def link(self, time: float, boxes: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
        """Return the sighting of each person in a frame."""
        sightings = np.full(len(boxes), -1)
        if not len(boxes):  # an index stores no empty frame, so none may change the state
            return sightings
        if self._tracks:
            cost = self._cost(time, _places(boxes), _unit(embeddings))
            # Capped, so that no good pair is given up to make two bad ones less bad.
            tracks, people = linear_sum_assignment(np.minimum(cost, _MAX_COST))
            linked = cost[tracks, people] < _MAX_COST
            sightings[people[linked]] = np.array(list(self._tracks))[tracks[linked]]
        new = sightings < 0
        sightings[new] = self._next + np.arange(new.sum())
        self.remember(time, boxes, embeddings, sightings)
        return sightings

    def remember(
        self, time: float, boxes: np.ndarray, embeddings: np.ndarray, sightings: np.ndarray
    ) -> None:
        """Take in a frame that is linked already. Replaying an index restores the whole state."""
        looks, count = _unit(embeddings), len(boxes)
        for sighting, place, look in zip(sightings.tolist(), _places(boxes), looks, strict=True):
            if sighting in self._tracks:
                self._tracks[sighting].extend(time, place, look)
            else:
                self._tracks[sighting] = _Track(time, place, look, np.zeros(2))
                self._next = max(self._next, sighting + 1)
        self._tracks = {
            sighting: track
            for sighting, track in self._tracks.items()
            if time - track.time < _MAX_ABSENCE
        }
        self._shortest_gap, self._last_time = self._gap(time), time
        if count > 1:
            self._spread_sum += (1 - looks @ looks.T).sum() / (count * (count - 1))
            self._spread_frames += 1

    def _gap(self, time: float) -> float:
        """Return the usual seconds between frames: a slow camera's are more than the sampling's."""
        return max(self._sampling, min(self._shortest_gap, time - self._last_time))

    def _cost(self, time: float, places: np.ndarray, looks: np.ndarray) -> np.ndarray:
        """Return the (tracks, people) cost of each continuing the other."""
        tracks = self._tracks.values()
        elapsed = np.array([[max(time - track.time, 0)] for track in tracks])
        last = np.array([track.place for track in tracks])
        velocities = np.array([track.velocity for track in tracks])
        expected = last[:, :2] + velocities * np.minimum(elapsed, 1)
        heights, last_heights = places[:, 2], last[:, 2:]
        missed_by = np.linalg.norm(expected[:, None] - places[:, :2], axis=2)
        reach = np.maximum(last_heights, heights) * (_JITTER + _SPEED * elapsed)
        # A camera that the model has not seen makes everybody more alike. People who share a
        # frame are surely different, so their usual distance is the unit.
        spread = self._spread_sum / self._spread_frames
        return (
            (1 - np.array([track.look for track in tracks]) @ looks.T) / spread
            + _MOTION_WEIGHT * missed_by / reach
            + _GROWTH_WEIGHT * np.abs(np.log(last_heights / heights)) / (1 + elapsed)
            + _ABSENCE_WEIGHT * np.maximum(elapsed - self._gap(time), 0)
        )


def _places(boxes: np.ndarray) -> np.ndarray:
    x1, y1, x2, y2 = boxes.astype(float).T
    return np.column_stack([(x1 + x2) / 2, (y1 + y2) / 2, np.maximum(y2 - y1, 1)])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return unit(vectors.astype(float))  # an index stores float16
