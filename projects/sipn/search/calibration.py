"""When to say "no match": the score that strangers rarely reach in a gallery.

Two things raise it: the gallery's size, and how much its crowd resembles the query, as it does for
someone in common clothes or on a new camera. The sums are in Fisher's z of a cosine, which is
nearly normal and has no ceiling.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from sipn.datasets.records import UNLABELLED, Scene, frames_of_people
from sipn.evaluation import matching
from sipn.evaluation.predictions import Predictions

MIN_PEOPLE = 5
_MIN_STRANGERS = 16  # detections
_FALSE_MATCHES = 0.08  # of the 0.1 that is promised, the rest allows for the holdout's luck
_SIZES = 2 ** np.arange(31)
_GALLERIES = 1500  # drawn at each size, over all the queries
# Stored calibrations were fitted with these three.
_CROWD_QUANTILE, _CROWD_WEIGHT, _SMALL_CROWD = 0.95, 0.7, 30


@dataclass(frozen=True)
class Calibration:
    """A model's thresholds.

    Attributes:
        sizes, thresholds: The threshold for a usual query, at some sizes of gallery.
        crowd: The score that a usual query passes with one stranger in twenty.
        ceiling: Higher scores may be the person's own, and so are no part of the crowd.
        people: How many held-out people gave all this.
    """

    sizes: list[int]
    thresholds: list[float]
    crowd: float
    ceiling: float
    people: int

    def threshold(self, size: int, scores: np.ndarray) -> float:
        """Return what a match must beat among ``size`` looks, whose sightings have ``scores``."""
        usual = np.interp(np.log(max(size, 1)), np.log(self.sizes), self.thresholds)
        return float(np.tanh(_z(usual) + self._handicap(scores)))

    def _handicap(self, scores: np.ndarray) -> float:
        crowd = scores[scores < self.ceiling]
        if not len(crowd):
            return 0.0
        trust = len(crowd) / (len(crowd) + _SMALL_CROWD)
        return _CROWD_WEIGHT * trust * (_z(_level(crowd)) - _z(self.crowd))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Calibration":
        sizes, thresholds = np.array([stored["sizes"], stored["thresholds"]], float)
        levels = float(stored["crowd"]), float(stored["ceiling"])
        rising = sizes.ndim == 1 and len(sizes) and (sizes > np.append(0, sizes[:-1])).all()
        if not (rising and sizes[-1] < np.inf and (np.abs([*thresholds, *levels]) <= 1).all()):
            raise ValueError("its calibration is not a table of thresholds")
        return cls(sizes.tolist(), thresholds.tolist(), *levels, stored["people"])


def calibrate(scenes: list[Scene], predictions: Predictions) -> Calibration | None:
    """Fit thresholds to a holdout, or return None if it has too few people to tell."""
    asked = [one for one in _stranger_scores(scenes, predictions) if len(one[1]) >= _MIN_STRANGERS]
    _, person, queries = np.unique([k for k, _ in asked], return_inverse=True, return_counts=True)
    if (people := len(queries)) < MIN_PEOPLE:
        return None
    galleries, weights = [scores for _, scores in asked], 1 / queries[person]
    # A bound on one more draw from a normal whose mean and spread come from so many people.
    margin = stdtrit(people - 1, 1 - _FALSE_MATCHES) * np.sqrt((people + 1) / (people - 1))

    def mean(values: np.ndarray) -> np.ndarray:
        """Average (queries, draws, ...) so that each person counts once."""
        return np.average(values.mean(axis=1), axis=0, weights=weights)

    def bound(values: np.ndarray) -> np.ndarray:
        return mean(values) + margin * np.sqrt(mean(np.square(values - mean(values))))

    ceiling = np.tanh(bound(_z([[scores.max()] for scores in galleries])))
    crowd = np.tanh(mean(_z([[_level(scores)] for scores in galleries])))
    fitted = Calibration([], [], float(crowd), float(ceiling), people)

    whole = int(np.median([len(scores) for scores in galleries]))
    sizes, larger = np.append(_SIZES[whole > _SIZES], whole), _SIZES[whole < _SIZES]
    rng, draws = np.random.default_rng(0), -(-_GALLERIES // len(galleries))
    drawn = [[_best_strangers(s, sizes, fitted, rng) for _ in range(draws)] for s in galleries]
    mixed, stretches = np.moveaxis(np.array(drawn), 2, 0)
    measured = np.maximum.accumulate(bound(mixed))
    # A real gallery grows by new people, as a longer stretch of the holdout does, while a random
    # part of it soon has them all. The best of n normal draws grows as the root of log n.
    slope = np.polyfit(np.sqrt(np.log(sizes[-4:])), mean(stretches)[-4:], 1)[0]
    expected = measured[-1] + slope * (np.sqrt(np.log(larger)) - np.sqrt(np.log(whole)))
    thresholds = np.tanh([*measured, *expected]).round(5).tolist()
    return replace(fitted, sizes=[*sizes.tolist(), *larger.tolist()], thresholds=thresholds)


def _stranger_scores(
    scenes: list[Scene], predictions: Predictions
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each query's person, and its score with everyone in the frames without them."""
    scene_of = matching.scene_of_each_image(scenes, predictions)
    gallery = matching.gallery_of(scenes, predictions, scene_of)
    queries = matching.placed([scene.queries for scene in scenes])
    rows = matching.query_rows(scenes, queries, predictions, scene_of)
    keys = np.concatenate([scene.queries.keys for scene in scenes]).tolist()
    frames, embeddings = frames_of_people(scenes), predictions.det_embedding[gallery.row]
    for key, own, row in zip(keys, queries.scene, rows, strict=True):
        if key != UNLABELLED:
            strangers = ~np.isin(gallery.scene, [own, *frames.get(key, ())])
            yield key, (embeddings @ predictions.query_embedding[row])[strangers]


def _best_strangers(
    scores: np.ndarray, sizes: np.ndarray, fitted: Calibration, rng: np.random.Generator
) -> np.ndarray:
    """Return the best z at each size: in a random part, less its handicap, and in a stretch."""
    mixed, stretch = rng.permutation(scores), np.roll(scores, rng.integers(len(scores)))
    best = _z(np.maximum.accumulate([mixed, stretch], axis=1)[:, sizes.clip(max=len(scores)) - 1])
    best[0] -= [fitted._handicap(mixed[:size]) for size in sizes]
    return best


def _level(scores: np.ndarray) -> float:
    rank = round(_CROWD_QUANTILE * (len(scores) - 1))
    return np.partition(scores, rank)[rank]


def _z(cosines: Any) -> Any:
    return np.arctanh(np.clip(cosines, -0.99999, 0.99999, dtype=float))
