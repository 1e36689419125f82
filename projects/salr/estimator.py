"""SALR as an estimator: features, a distance, SDFs, their fit and a forest."""

import copy
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from mmps.errors import UserError
from mmps.images import as_bgr
from mmps.limits import MAX_CROP_SIDE, MAX_SCALES, MAX_STEPS
from salr.distances import GALLERY, PROBE, CosineKISSME, Euclidean
from salr.features import ColourStripes, GaussianStripes, NetworkStripes, ResNetStripes
from salr.fingerprints import fingerprints
from salr.forest import Forest
from salr.pairs import Prepared, compare, draw_pairs
from salr.pyramid import Cache, Feature, Pyramid, progress
from salr.resizing import Size, scaled
from salr.sdf import fit_polynomials, scale_distance

Crops = Sequence[np.ndarray]

_CROPS_AT_ONCE = 32
_PCA_CROPS = 600  # from each side
_USUAL_DISTANCE = 5  # larger ones are scaled to this, so that exp(d k) stays in range
_TIE_BREAK = 1e-6
_COHORT, _NEAREST = 500, 5  # training probes that are kept, and those that give a handicap


@dataclass(frozen=True)
class TrainingSide:
    """One side's crops: an array for each block of features, and each crop's person and scale."""

    blocks: list[np.ndarray]
    people: np.ndarray
    scales: np.ndarray

    def where(self, kept: np.ndarray) -> "TrainingSide":
        return TrainingSide([b[kept] for b in self.blocks], self.people[kept], self.scales[kept])


class SALR(BaseEstimator):
    """Scores probes against gallery crops, each at its own scale.

    A crop is an (h, w, 3) uint8 array in BGR order, of any size.

    Args:
        features: Callables from ``salr.features``, or your own. None is the default set.
        distance: From ``salr.distances``; each block of features gets a copy. None is
            ``CosineKISSME``.
        weights: Each block's share of the plain distance. None suits the default features, and
            is even for any others.
        size: The (height, width) of scale 1. None is the training probes' median.
        scales: Where an SDF is sampled.
        shrink_probe: At each scale, shrink whichever crops are larger. Otherwise, as in the
            paper, the probe stays at scale 1 and the gallery crop is shrunk or enlarged.
        mirror: Describe each crop mirrored as well.
        degree, penalty: Of the lasso polynomial that stands for an SDF.
        forest: None is a ``Forest`` of extra trees.
        forest_weight: The forest's share of the score, beside the plain distance. At 0, none
            is grown.
        negatives: Mismatched training pairs for each matching one.
        folds: Groups of people, each of whose distances are learned from the others before the
            forest sees them. At 1, it sees distances that were fitted to its own pairs.
        hub_power: Handicaps a gallery crop that resembles everybody, by dividing its distances
            by this power of its distance to the nearest training probes.
    """

    def __init__(
        self,
        features: Sequence[Feature] | None = None,
        distance: Euclidean | None = None,
        weights: Sequence[float] | None = None,
        size: Size | None = (128, 48),
        scales: Sequence[float] = (0.125, 0.25, 0.5, 1),
        shrink_probe: bool = True,
        mirror: bool = True,
        degree: int = 2,
        penalty: float = 1e-4,
        forest: Forest | None = None,
        forest_weight: float = 0.1,
        negatives: int = 20,
        folds: int = 4,
        hub_power: float = 0.6,
        random_state: int = 0,
    ):
        self.features = features
        self.distance = distance
        self.weights = weights
        self.size = size
        self.scales = scales
        self.shrink_probe = shrink_probe
        self.mirror = mirror
        self.degree = degree
        self.penalty = penalty
        self.forest = forest
        self.forest_weight = forest_weight
        self.negatives = negatives
        self.folds = folds
        self.hub_power = hub_power
        self.random_state = random_state

    def fit(
        self,
        probes: Crops,
        gallery: Crops,
        probe_people: Sequence[Hashable],
        gallery_people: Sequence[Hashable],
        cache: Cache | None = None,
    ) -> "SALR":
        """Learn from crops of the probe camera and of the others, any number for each person.

        ``cache`` is a dict that keeps features between fits with the same ``features``.
        """
        self.check_settings()
        people = _numbered(probes, gallery, probe_people, gallery_people)
        crops, cache = [_checked(probes), _checked(gallery)], {} if cache is None else cache
        median = np.median([crop.shape[:2] for crop in crops[PROBE]], axis=0)
        shrink = min(1, int(MAX_CROP_SIDE / max(1, self.scales[-1])) / median.max())
        self.size_ = scaled(tuple(self.size or shrink * median), 1)
        self.seen_ = fingerprints(crops[PROBE] + crops[GALLERY])
        self.resolve_parts()
        self.check_sizes()  # or its model file would not open
        self._fit_reduction(crops, cache)
        sides = [
            TrainingSide(self._reduced(own, side, cache), people[side], self._scales(own))
            for side, own in enumerate(crops)
        ]
        _fit_metrics(self.distances_, sides)
        self._fit_forest(sides)
        self.cohort_ = self._cohort(self.distances_, sides[PROBE])
        return self

    def prepare(self, gallery: Crops, cache: Cache | None = None) -> Prepared:
        """Do all the work on a gallery that needs no probe. ``scores`` takes the result."""
        return self._prepare(gallery, GALLERY, cache)

    def prepare_probes(self, probes: Crops, cache: Cache | None = None) -> Prepared:
        return self._prepare(probes, PROBE, cache)

    def scores(
        self, probes: Crops | Prepared, gallery: Crops | Prepared, forest: bool = True
    ) -> np.ndarray:
        """Return (probes, gallery) scores from 0 to 1. Each depends on its own pair only.

        With ``forest=False`` they come from the plain distance, with no SDF fit and no forest.
        """
        rows = []
        for distances, scales in self._distances(probes, gallery):
            score = 1 / (1 + self._plain(distances))
            if forest and self.forest_weight:
                chance = self.forest_.predict(self._forest_rows(distances, scales))
                # A forest's probabilities often tie, and the distance then decides.
                score += min(self.forest_weight, 1 - _TIE_BREAK) * (chance - score)
            rows.append(score)
        return np.concatenate(rows).reshape(len(probes), len(gallery))

    def sdfs(self, probes: Crops | Prepared, gallery: Crops | Prepared) -> np.ndarray:
        """Return each pair's SDF for each block, as (probes, gallery, blocks, scales)."""
        distances = np.concatenate([part for part, _ in self._distances(probes, gallery)])
        curves = scale_distance(distances, np.array(self.scales))
        return curves.reshape(len(probes), len(gallery), *curves.shape[1:])

    def resolve_parts(self) -> None:
        """Set ``features_``, ``distance_``, ``weights_`` and ``forest_``: copies, or defaults."""
        features, weights = self.features, self.weights
        if features is None:
            features = [ResNetStripes(), ColourStripes(), GaussianStripes()]
            weights = (5, 2, 2, 2) if weights is None else weights
        self.features_ = [copy.copy(feature) for feature in features]  # sharing a loaded network
        self.weights_ = None if weights is None else tuple(weights)
        self.distance_ = clone(self.distance or CosineKISSME())
        self.forest_ = clone(self.forest or Forest(extra=True, min_leaf=60))

    def check_settings(self) -> None:
        scales = np.array(self.scales)
        if scales.ndim != 1 or not len(scales) or scales[0] <= 0 or (np.diff(scales) <= 0).any():
            raise UserError("Give a list of scales that are above 0, in rising order.")
        if self.weights is not None and not (np.min(self.weights) >= 0 < np.sum(self.weights)):
            raise UserError("Give weights of 0 or more, and one above 0.")
        if (self.forest and self.forest.trees < 1) or (
            self.distance and self.distance.components < 1
        ):
            raise UserError("Give the forest 1 tree or more, and the distance 1 component or more.")
        if not 0 <= self.forest_weight <= 1 or min(self.negatives, self.folds) < 1:
            raise UserError("Give a forest_weight from 0 to 1, and negatives and folds from 1 up.")
        if self.forest_weight:
            fit_polynomials(scales, scales, self.degree, self.penalty)

    def check_sizes(self) -> None:
        sides = [side * max(1, self.scales[-1]) for side in self.size_]
        counts = [len(self.features_)]
        for feature in self.features_:
            if isinstance(feature, NetworkStripes):
                sides += feature.size
            counts += np.ravel(getattr(feature, "stripes", 1)).tolist()
        is_small = max(counts) <= MAX_STEPS and len(self.scales) <= MAX_SCALES
        if not (is_small and 1 <= min(sides) <= max(sides) <= MAX_CROP_SIDE):
            raise UserError(
                f"Give SALR sizes of up to {MAX_CROP_SIDE:,} pixels a side at the largest scale, "
                f"up to {MAX_SCALES:,} scales, and up to {MAX_STEPS} features or stripes."
            )

    def _pyramid(self, side: int) -> Pyramid:
        held = side == PROBE and not self.shrink_probe
        sizes = tuple(scaled(self.size_, scale) for scale in ([1] if held else self.scales))
        return Pyramid(self.features_, sizes, not self.shrink_probe, self.mirror)

    def _scales(self, crops: Crops) -> np.ndarray:
        return np.array([len(crop) for crop in crops]) / self.size_[0]

    def _fit_reduction(self, crops: list[list[np.ndarray]], cache: Cache) -> None:
        rng, blocks = np.random.default_rng(self.random_state), []
        for side, own in enumerate(crops):
            sample = np.sort(rng.permutation(len(own))[:_PCA_CROPS])
            blocks.append(self._pyramid(side)([own[index] for index in sample], cache))
        if self.weights_ is not None and len(self.weights_) != len(blocks[PROBE]):
            raise UserError(
                f"The features give {len(blocks[PROBE])} blocks. Give a weight for each."
            )
        self.distances_ = [
            clone(self.distance_).fit_reduction(*block, self.random_state)
            for block in zip(*blocks, strict=True)
        ]

    def _reduced(
        self, crops: Crops, side: int, cache: Cache | None, embedded: bool = False
    ) -> list[np.ndarray]:
        """Return each block after PCA, or after the whole map. Raw features are never all held."""
        blocks: list[np.ndarray] = []
        with progress(len(crops)) as bar:
            for start in range(0, len(crops), _CROPS_AT_ONCE):
                raw = self._pyramid(side)(crops[start : start + _CROPS_AT_ONCE], cache)
                parts = [d.reduce(b, side) for d, b in zip(self.distances_, raw, strict=True)]
                parts = _embed(self.distances_, parts) if embedded else parts
                blocks = blocks or [np.empty((len(crops), *p.shape[1:]), p.dtype) for p in parts]
                for block, part in zip(blocks, parts, strict=True):
                    block[start : start + len(part)] = part
                bar.update(len(parts[0]))
        return blocks

    def _prepare(self, crops: Crops | Prepared, side: int, cache: Cache | None = None) -> Prepared:
        check_is_fitted(self, "unit_")
        if not len(crops):
            raise UserError("There are no crops to compare. Give at least one on each side.")
        if isinstance(crops, Prepared):
            if crops.side != side:
                raise UserError("Use prepare_probes() for the probes, and prepare() for a gallery.")
            return crops
        crops = _checked(crops)
        vectors = self._reduced(crops, side, cache, embedded=True)
        prepared = Prepared(vectors, self._scales(crops), np.ones(len(crops)), side)
        return self._handicapped(prepared, self.cohort_) if side == GALLERY else prepared

    def _handicapped(self, gallery: Prepared, cohort: list[np.ndarray]) -> Prepared:
        if not len(cohort[0]):
            return gallery
        others = Prepared(cohort, *np.ones((2, len(cohort[0]))))
        plain = np.concatenate([self._plain(part) for part, _ in compare(gallery, others)])
        nearest = np.sort(plain.reshape(len(gallery), -1))[:, :_NEAREST].mean(axis=1)
        return replace(gallery, handicaps=(nearest + 1e-6) ** (-self.hub_power / 2))

    def _cohort(self, distances: list[Euclidean], probes: TrainingSide) -> list[np.ndarray]:
        order = np.random.default_rng(self.random_state).permutation(len(probes.people))
        return _embed(distances, probes.where(order[: _COHORT if self.hub_power else 0]).blocks)

    def _distances(
        self, probes: Crops | Prepared, gallery: Crops | Prepared
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        probes, gallery = self._prepare(probes, PROBE), self._prepare(gallery, GALLERY)
        for distances, scales in compare(probes, gallery):
            yield distances / self.unit_, scales

    def _plain(self, distances: np.ndarray) -> np.ndarray:
        """Average the squares over blocks and scales. Large scales say more, and weigh more."""
        weights = np.outer(self.weights_ or np.ones(distances.shape[1]), self.scales).ravel()
        return (
            np.square(distances, dtype=float).reshape(len(distances), -1) @ weights / weights.sum()
        )

    def _forest_rows(self, distances: np.ndarray, scales: np.ndarray) -> np.ndarray:
        ladder = np.array(self.scales, dtype=float)
        fitted = fit_polynomials(
            scale_distance(distances, ladder), ladder, self.degree, self.penalty
        )
        rows = fitted.reshape(len(distances), -1)
        if self.shrink_probe:
            rows = np.column_stack([rows, self._plain(distances), scales.clip(max=ladder[-1])])
        return rows

    def _fit_forest(self, sides: list[TrainingSide]) -> None:
        rng, drawn = np.random.default_rng(self.random_state), []
        matched = rng.permutation(np.intersect1d(sides[PROBE].people, sides[GALLERY].people))
        folds = min(self.folds if self.forest_weight else 1, len(matched) // 2)
        for fold in np.array_split(matched, folds):
            learned, rest = self.distances_, [s.where(~np.isin(s.people, fold)) for s in sides]
            if folds > 1:
                learned = copy.deepcopy(learned)
                _fit_metrics(learned, rest)
            own = [side.where(np.isin(side.people, fold)) for side in sides]
            probes, gallery = (
                Prepared(_embed(learned, s.blocks), s.scales, np.ones(len(s.scales))) for s in own
            )
            if folds > 1:
                gallery = self._handicapped(gallery, self._cohort(learned, rest[PROBE]))
            people = own[PROBE].people, own[GALLERY].people
            limits = self.scales if self.shrink_probe else None
            share = len(fold) / len(matched)
            drawn.append(draw_pairs(probes, gallery, people, self.negatives, limits, share, rng))
        distances, scales, same = (np.concatenate(part) for part in zip(*drawn, strict=True))
        self.unit_ = max(float(np.median(distances)) / _USUAL_DISTANCE, 1)
        if self.forest_weight:
            self.forest_.fit(
                self._forest_rows(distances / self.unit_, scales), same, self.random_state
            )


def _checked(crops: Crops) -> list[np.ndarray]:
    # The rows of one colour crop would each pass for a grey crop.
    if getattr(crops, "ndim", 4) < 4 or not all(isinstance(c, np.ndarray) for c in crops):
        raise UserError("Give a list of crops, each a BGR array, even when there is only one.")
    return [as_bgr(crop) for crop in crops]


def _numbered(probes: Crops, gallery: Crops, *people: Sequence[Hashable]) -> list[np.ndarray]:
    """Number the people of both sides from 0, refusing a set that nothing can be learned from."""
    if (len(probes), len(gallery)) != tuple(map(len, people)):
        raise UserError("Give one person for each probe, and one for each gallery crop.")
    # A tensor's elements hash by identity, not by value.
    people = tuple(side.tolist() if hasattr(side, "tolist") else side for side in people)
    numbers: dict[Hashable, int] = {}
    sides = [np.array([numbers.setdefault(p, len(numbers)) for p in side], int) for side in people]
    if (matched := len(np.intersect1d(sides[PROBE], sides[GALLERY]))) < 2:
        raise UserError(
            f"SALR learns from people seen by two cameras, and there are {matched}. "
            "Give at least 2 people with both a probe and a gallery crop."
        )
    return sides


def _fit_metrics(distances: list[Euclidean], sides: list[TrainingSide]) -> None:
    probes, gallery = sides
    for block, distance in enumerate(distances):
        distance.fit_metric(
            probes.blocks[block], gallery.blocks[block], probes.people, gallery.people
        )


def _embed(distances: list[Euclidean], reduced: list[np.ndarray]) -> list[np.ndarray]:
    return [distance.embed(block) for distance, block in zip(distances, reduced, strict=True)]
