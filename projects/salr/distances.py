"""Learned distances. Each is Euclidean after a linear map, so crops can be mapped in advance."""

import numpy as np
from scipy.linalg import eigh
from sklearn.base import BaseEstimator
from sklearn.utils.extmath import randomized_svd

PROBE, GALLERY = 0, 1
_PCA_ROWS = 4000  # from each side


class Euclidean(BaseEstimator):
    """L2 after PCA. Subclasses learn a further map from matching pairs.

    Features are (crops, scales, views, d). ``fit_reduction`` needs no labels; ``fit_metric``
    takes its output, and may be called again on other people.

    Args:
        components: The most dimensions that PCA keeps. Fewer rows give fewer.
    """

    #: Centre each side on its own mean, and bring vectors to unit length.
    cosine = False

    def __init__(self, components: int = 300):
        self.components = components

    def fit_reduction(self, probes: np.ndarray, gallery: np.ndarray, seed: int) -> "Euclidean":
        rng, sides = np.random.default_rng(seed), []
        for features in (probes, gallery):
            rows = features.reshape(-1, features.shape[-1])
            sides.append(rows[rng.permutation(len(rows))[:_PCA_ROWS]].astype(np.float32))
        self.means_ = np.stack([rows.mean(axis=0) for rows in sides])
        if not self.cosine:
            self.means_[:] = self.means_.mean(axis=0)
        centred = np.concatenate([self._centred(rows, side) for side, rows in enumerate(sides)])
        count = min(self.components, *centred.shape)
        # Without a normaliser, which two iterations do not get by default, float32 loses the
        # smaller axes to rounding.
        axes = randomized_svd(
            centred, count, n_iter=2, power_iteration_normalizer="LU", random_state=seed
        )[2]
        self.axes_ = np.ascontiguousarray(axes.T)
        return self

    def reduce(self, features: np.ndarray, side: int) -> np.ndarray:
        rows = self._centred(features.reshape(-1, features.shape[-1]).astype(np.float32), side)
        return (rows @ self.axes_).reshape(*features.shape[:-1], -1)

    def fit_metric(
        self,
        probes: np.ndarray,
        gallery: np.ndarray,
        probe_people: np.ndarray,
        gallery_people: np.ndarray,
    ) -> "Euclidean":
        self.map_ = np.eye(probes.shape[-1], dtype=np.float32)
        return self

    def embed(self, reduced: np.ndarray) -> np.ndarray:
        """Return (crops, scales, d) vectors, averaged over the views."""
        vectors = (reduced.reshape(-1, len(self.map_)) @ self.map_).reshape(reduced.shape)
        return _unit(_unit(vectors).mean(axis=2)) if self.cosine else vectors.mean(axis=2)

    def _centred(self, rows: np.ndarray, side: int) -> np.ndarray:
        return _unit(rows - self.means_[side]) if self.cosine else rows - self.means_[side]


class KISSME(Euclidean):
    """Köstinger et al.'s metric: the difference of two inverse covariances, made positive.

    Args:
        ridge: Added to both covariances, as a share of matching pairs' mean variance.
    """

    def __init__(self, components: int = 300, ridge: float = 1e-3):
        self.components = components
        self.ridge = ridge

    def fit_metric(self, *data: np.ndarray) -> "KISSME":
        same, different = pair_covariances(*data)
        ridge = np.eye(len(same)) * (self.ridge * same.diagonal().mean() + 1e-12)
        # Along these axes matching pairs have variance 1, and other pairs have `spread`.
        spread, axes = eigh(different + ridge, same + ridge)
        self.map_ = (axes * self._weights(1 - 1 / spread.clip(min=1))).astype(np.float32)
        return self

    def _weights(self, gain: np.ndarray) -> np.ndarray:
        return np.sqrt(gain)


class CosineKISSME(KISSME):
    """A regularised KISSME between unit vectors, with each side centred on its own mean.

    Centring takes out the difference between two cameras' light, using training crops only.
    """

    cosine = True

    def __init__(self, components: int = 400, ridge: float = 0.7, power: float = 0.35):
        self.components = components
        self.ridge = ridge
        self.power = power

    def _weights(self, gain: np.ndarray) -> np.ndarray:
        return gain**self.power


def pair_covariances(
    probes: np.ndarray, gallery: np.ndarray, probe_people: np.ndarray, gallery_people: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of (p - g)(p - g)' over matching pairs, and over the others.

    Every scale and view of a crop counts as a crop. Sums per person stand in for the pairs,
    which are never formed. People are numbered from 0.
    """
    people = max(probe_people.max(), gallery_people.max()) + 1
    rows, labels, counts, sums = [], [], [], []
    for features, owners in ((probes, probe_people), (gallery, gallery_people)):
        rows.append(features.reshape(-1, features.shape[-1]).astype(float))
        labels.append(owners.repeat(features.shape[1] * features.shape[2]))
        counts.append(np.bincount(labels[-1], minlength=people))
        sums.append(np.zeros((people, features.shape[-1])))
        np.add.at(sums[-1], owners, features.sum(axis=(1, 2), dtype=float))

    def scatter(partners: list[np.ndarray], cross: np.ndarray) -> np.ndarray:
        own = sum((x.T * weight) @ x for x, weight in zip(rows, partners, strict=True))
        return own - cross - cross.T

    same = scatter([counts[1][labels[0]], counts[0][labels[1]]], sums[0].T @ sums[1])
    everyone = scatter([counts[1].sum(), counts[0].sum()], np.outer(sums[0].sum(0), sums[1].sum(0)))
    matching = counts[0] @ counts[1]
    return same / matching, (everyone - same) / (len(rows[0]) * len(rows[1]) - matching)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12)
