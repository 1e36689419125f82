"""Scale-distance functions, and the polynomials that stand for them."""

import itertools

import numpy as np

from mmps.errors import UserError

MAX_DEGREE = 5  # beyond it, rounding cannot tell the sign patterns apart
_MAX_EXPONENT = 50  # its exponential still fits the float32 that trees compare
_CANDIDATES_AT_ONCE = 2_000_000


def scale_distance(distances: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the paper's exp(d k), for ``distances`` whose last axis runs over ``scales``."""
    return np.exp(np.minimum(distances.astype(float) * scales, _MAX_EXPONENT))


def fit_polynomials(
    curves: np.ndarray, scales: np.ndarray, degree: int, penalty: float
) -> np.ndarray:
    """Fit every curve (..., K) at once, giving coefficients (..., degree + 1), constant first.

    Each minimises the mean squared error plus ``penalty`` times the sum of all |coefficients|.

    Powers of the scale are so alike that coordinate descent needs many thousands of sweeps.
    But given each coefficient's sign, the lasso is a linear solve, and there are few patterns
    of signs: the answer is exactly the best solution that has the signs it assumed.
    """
    if not 0 <= degree <= min(MAX_DEGREE, len(scales) - 1) or penalty < 0:
        raise UserError(
            f"degree is {degree} and penalty is {penalty}. Give a degree from 0 to "
            f"{min(MAX_DEGREE, len(scales) - 1)}, and a penalty of 0 or more."
        )
    powers = np.vander(scales, degree + 1, increasing=True)
    gram = powers.T @ powers / len(scales)
    signs = np.array(list(itertools.product((0, 1, -1), repeat=degree + 1)))
    inverses = np.zeros((len(signs), *gram.shape))
    for inverse, active in zip(inverses, signs != 0, strict=True):
        inverse[np.ix_(active, active)] = np.linalg.inv(gram[np.ix_(active, active)])

    moments = curves.reshape(-1, len(scales)) @ powers / len(scales)
    fitted, step = np.empty_like(moments), _CANDIDATES_AT_ONCE // signs.size
    for start in range(0, len(moments), step):
        pulled = moments[start : start + step].T - penalty / 2 * signs[..., None]
        candidates = inverses @ pulled
        gains = np.where(
            (candidates * signs[..., None] >= 0).all(axis=1), (candidates * pulled).sum(axis=1), -1
        )
        fitted[start : start + step] = candidates[gains.argmax(axis=0), :, range(gains.shape[1])]
    return fitted.reshape(*curves.shape[:-1], degree + 1)
