"""When to say "no match": the score that strangers rarely reach, for each size of gallery.

The fit is to Fisher's z of a cosine, which is nearly normal and, unlike a cosine, has no ceiling.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import stdtrit

from sipn.datasets.records import UNLABELLED, Scene, frames_of_people
from sipn.evaluation import matching
from sipn.evaluation.predictions import Predictions

MIN_PEOPLE = 5
_MIN_STRANGERS = 16  # detections
_FALSE_MATCHES = 0.07
_SIZES = 2 ** np.arange(31)
_DRAWS = 8


@dataclass(frozen=True)
class Calibration:
    """The threshold at some sizes of gallery, and how many held-out ``people`` gave it."""

    sizes: list[int]
    thresholds: list[float]
    people: int

    def threshold(self, size: int) -> float:
        return float(np.interp(np.log(max(size, 1)), np.log(self.sizes), self.thresholds))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Calibration":
        sizes, thresholds = np.array([stored["sizes"], stored["thresholds"]], float)
        rising = sizes.ndim == 1 and (np.diff(sizes, prepend=0) > 0).all()
        if not (rising and len(sizes) and np.isfinite([sizes, thresholds]).all()):
            raise ValueError("its calibration is not a table of thresholds")
        return cls(stored["sizes"], stored["thresholds"], stored["people"])


def calibrate(scenes: list[Scene], predictions: Predictions) -> Calibration | None:
    """Fit thresholds to a holdout, or return None if it has too few people to tell."""
    asked = [(key, scores) for key, scores in _stranger_scores(scenes, predictions)]
    asked = [(key, scores) for key, scores in asked if len(scores) >= _MIN_STRANGERS]
    _, person, queries = np.unique([k for k, _ in asked], return_inverse=True, return_counts=True)
    if (people := len(queries)) < MIN_PEOPLE:
        return None
    whole = int(np.median([len(scores) for _, scores in asked]))
    sizes = np.append(_SIZES[whole > _SIZES], whole)
    rng = np.random.default_rng(0)
    best = np.array([_best_among(scores, sizes, rng, _shuffled) for _, scores in asked])

    weights = 1 / queries[person]
    mean = np.average(best.mean(axis=1), axis=0, weights=weights)
    variance = np.average(np.square(best - mean).mean(axis=1), axis=0, weights=weights)
    margin = stdtrit(people - 1, 1 - _FALSE_MATCHES) * np.sqrt((people + 1) / (people - 1))
    measured = np.maximum.accumulate(mean + margin * np.sqrt(variance))

    larger = _SIZES[whole < _SIZES]
    # A real gallery grows by new people, as a longer stretch of the holdout does. A random part of
    # it soon has them all.
    stretches = np.array([_best_among(scores, sizes, rng, _stretch) for _, scores in asked])
    growth = np.average(stretches.mean(axis=1), axis=0, weights=weights)
    slope = np.polyfit(_reach(sizes[-4:]), growth[-4:], 1)[0]
    expected = measured[-1] + slope * (_reach(larger) - _reach(sizes[-1]))
    thresholds = np.tanh(np.append(measured, expected)).round(5)
    return Calibration([*sizes.tolist(), *larger.tolist()], thresholds.tolist(), people)


def _stranger_scores(
    scenes: list[Scene], predictions: Predictions
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each query's person, and its z with every detection in the frames without them."""
    scene_of = matching.scene_of_each_image(scenes, predictions)
    gallery = matching.gallery_of(scenes, predictions, scene_of)
    queries = matching.placed([scene.queries for scene in scenes])
    rows = matching.query_rows(scenes, queries, predictions, scene_of)
    keys = np.concatenate([scene.queries.keys for scene in scenes]).tolist()
    frames, embeddings = frames_of_people(scenes), predictions.det_embedding[gallery.row]
    for key, own, row in zip(keys, queries.scene, rows, strict=True):
        if key != UNLABELLED:
            scores = embeddings @ predictions.query_embedding[row]
            strangers = ~np.isin(gallery.scene, [own, *frames.get(key, ())])
            yield key, np.arctanh(scores[strangers].clip(-0.9999, 0.9999))


def _best_among(
    scores: np.ndarray, sizes: np.ndarray, rng: Generator, order: Callable
) -> np.ndarray:
    """Return the best score in random galleries of each size, as (draws, sizes)."""
    last = np.minimum(sizes, len(scores)) - 1
    return np.array([np.maximum.accumulate(order(scores, rng))[last] for _ in range(_DRAWS)])


def _shuffled(scores: np.ndarray, rng: Generator) -> np.ndarray:
    return rng.permutation(scores)


def _stretch(scores: np.ndarray, rng: Generator) -> np.ndarray:
    return np.roll(scores, rng.integers(len(scores)))


def _reach(sizes: np.ndarray) -> np.ndarray:
    """Say how the largest of so many normal draws grows."""
    return np.sqrt(np.log(sizes))
