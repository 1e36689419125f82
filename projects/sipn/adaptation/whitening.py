"""Adapting embeddings to footage.

A track shows what may change without making someone another person: pose, background, light.
Adapting shrinks those directions, and takes away what a camera adds to everyone.
"""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh

from sipn.adaptation.tracks import (
    LINK_QUANTILE,
    Footage,
    follow,
    renumbered,
    track_means,
    unit,
)

MOST_PEOPLE = 30_000  # to learn from. More add time, and little else
# With less than these, adapting did harm on some clips.
_MIN_STRANGERS, _MIN_LINKS, _MIN_TRACKS, _MIN_FRAMES = 30, 200, 12, 70
_MIN_LINKED_SHARE = 0.1
_DIRECTIONS = 192
_CENTRING = 0.8  # all of the mean would leave nothing of someone who is most of the footage
_CAMERA_PEOPLE = 10  # who give their camera's mean half the weight
_MOST_COMPARED = 1000

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Adaptation:
    """Centres an embedding on its camera, shrinks some directions and restores its length.

    Attributes:
        centre: (d,), for any camera that is not in ``centres``.
        directions: Orthonormal rows, (k, d).
        gains: What each direction is multiplied by.
    """

    centre: np.ndarray
    centres: dict[str, np.ndarray]
    directions: np.ndarray
    gains: np.ndarray

    def __call__(self, embeddings: np.ndarray, cameras: np.ndarray) -> np.ndarray:
        return unit(self.whitened(embeddings - self.centres_of(cameras)))

    def of(self, footage: Footage) -> Footage:
        return replace(footage, embeddings=self(footage.embeddings, footage.cameras))

    def centres_of(self, cameras: np.ndarray) -> np.ndarray:
        rows = [self.centres.get(camera, self.centre) for camera in cameras]
        return np.array(rows, self.centre.dtype).reshape(-1, len(self.centre))

    def whitened(self, centred: np.ndarray) -> np.ndarray:
        return centred + (centred @ self.directions.T * (self.gains - 1)) @ self.directions

    def lengths(self, embeddings: np.ndarray, cameras: np.ndarray) -> np.ndarray:
        """Return the lengths that adapting divides by, at half of its cost."""
        centred = embeddings - self.centres_of(cameras)
        lost = np.square(centred @ self.directions.T) @ (1 - self.gains**2)
        return np.sqrt(np.maximum(np.einsum("nd,nd->n", centred, centred) - lost, 1e-12))


def adapt(footage: Footage, quietly: bool = False) -> Adaptation | None:
    """Learn from up to about ``MOST_PEOPLE``. With too little footage, say so and return None."""
    embeddings = footage.embeddings
    mean = embeddings.sum(axis=0) / max(len(embeddings), 1)
    centring = Adaptation(_CENTRING * mean, {}, embeddings[:0], mean[:0])
    tracks = follow(centring.of(footage))
    if lack := _lack(footage, tracks):
        if not quietly:
            logger.warning(
                f"Not adapted to this footage, since {lack}. Searching works all the same, and "
                "gets better with more footage."
            )
        return None
    # The first whitening finds more links for the second.
    adapted = Adaptation(centring.centre, {}, *_whitening(embeddings, tracks)).of(footage)
    tracks = follow(adapted)

    names, cameras = np.unique(footage.cameras, return_inverse=True)
    groups = np.split(cameras.argsort(kind="stable"), np.bincount(cameras).cumsum()[:-1])
    centres = {}
    for name, rows in zip(names, groups, strict=True):
        if people := _people_in(adapted[rows], tracks[rows]):
            offset = embeddings[rows].mean(axis=0) - mean
            centres[name] = centring.centre + offset * (people / (people + _CAMERA_PEOPLE))
    return Adaptation(centring.centre, centres, *_whitening(embeddings, tracks))


def _lack(footage: Footage, tracks: np.ndarray) -> str | None:
    if (count := footage.pairs_of_strangers()) < _MIN_STRANGERS:
        return f"people share a frame {count} times, and it takes {_MIN_STRANGERS}"
    if (links := len(tracks) - tracks.max() - 1) < _MIN_LINKS:
        return f"someone is seen again in the next frame {links} times, and it takes {_MIN_LINKS}"
    if links < _MIN_LINKED_SHARE * len(tracks):
        return "few of its frames seem to follow one another"
    if (people := _evenly_many(tracks)) < _MIN_TRACKS:
        return f"it shows about {int(people)} people, and it takes {_MIN_TRACKS}"
    if (frames := len(footage.crowds)) < _MIN_FRAMES:
        return f"{frames} of its frames show anybody, and it takes {_MIN_FRAMES}"
    return None


def _whitening(embeddings: np.ndarray, tracks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    changes = embeddings - track_means(embeddings, tracks)[tracks]
    scatter, length = changes.T @ changes, embeddings.shape[1]
    largest = [max(length - _DIRECTIONS, 0), length - 1]
    variances, directions = eigh(scatter, subset_by_index=largest)
    shares = variances.clip(min=0) / max(scatter.trace(), 1e-6)
    # The share at which a direction's variance is halved. Few tracks are trusted less, since
    # one wrong link among them would make two people the same.
    halved_at = max(4 / _evenly_many(tracks) ** 2, 1e-3)
    return directions.T.copy(), np.sqrt(halved_at / (halved_at + shares)).astype(embeddings.dtype)


def _people_in(camera: Footage, tracks: np.ndarray) -> float:
    """Estimate how many different people make a camera's mean, or give 0 if nothing tells."""
    strangers = camera.likeness_of_strangers()
    if len(strangers) < _MIN_STRANGERS:
        return 0
    # A guard who is there all day makes many tracks, but these are all alike.
    some = camera.embeddings[:: len(tracks) // _MOST_COMPARED + 1]
    alike = np.mean(some @ some.T > np.quantile(strangers, LINK_QUANTILE)) - (1 - LINK_QUANTILE)
    return float(1 / max(alike, 1 / _evenly_many(renumbered(tracks))))


def _evenly_many(tracks: np.ndarray) -> float:
    """Count tracks so that a short one beside long ones counts for little."""
    return float(1 / np.square(np.bincount(tracks) / len(tracks)).sum())
