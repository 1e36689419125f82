"""Recognising the crops that a model was trained on, also once resized or saved as JPEG."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from salr.resizing import resize

_GRID = (6, 2)
_TOLERANCE = 3  # of 255, in every cell


def fingerprints(crops: Sequence[np.ndarray]) -> np.ndarray:
    """Return each crop's mean colour in a few cells."""
    return np.stack([resize(crop, _GRID).ravel() for crop in crops])


def any_seen(crops: Sequence[np.ndarray], seen: np.ndarray) -> bool:
    seen = seen.astype(float)
    return any(cdist([row], seen, "chebyshev").min() <= _TOLERANCE for row in fingerprints(crops))
