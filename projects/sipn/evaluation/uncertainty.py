"""How much of a figure is chance. One person's queries go together, so people are the sample."""

import numpy as np
from scipy.special import ndtr, stdtrit

LEVEL = 0.95
_DRAWS = 4000
_AT_ONCE = 200


def bootstrap_interval(values: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Return the low and high ends for the mean of each column of ``values``, (queries, n).

    With one person there is no spread to see, and both are NaN.
    """
    sums, counts = _by_person(values, people)
    if (n := len(counts)) < 2:
        return np.full((2, values.shape[1]), np.nan)
    rng, means = np.random.default_rng(0), []
    for _ in range(_DRAWS // _AT_ONCE):
        drawn = rng.integers(n, size=(_AT_ONCE, n)) + n * np.arange(_AT_ONCE)[:, None]
        times = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(-1, n).astype(float)
        means.append(times @ sums / (times @ counts)[:, None])
    # Plain percentiles are too narrow with few people, so they are widened by Student's t.
    tail = ndtr(np.sqrt(n / (n - 1)) * stdtrit(n - 1, (1 - LEVEL) / 2))
    return np.quantile(np.concatenate(means), [tail, 1 - tail], axis=0)


def chance_of_difference(differences: np.ndarray, people: np.ndarray) -> np.ndarray:
    """Return a two-sided p-value for each column, by swapping the two models for random people."""
    sums, _ = _by_person(differences, people)
    seen = abs(sums.sum(axis=0)) - 1e-9
    rng, as_large = np.random.default_rng(0), np.ones(len(seen))
    for _ in range(_DRAWS // _AT_ONCE):
        signs = rng.choice([-1.0, 1.0], (_AT_ONCE, len(sums)))
        as_large += (abs(signs @ sums) >= seen).sum(axis=0)
    return as_large / (_DRAWS + 1)


def _by_person(values: np.ndarray, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, person, counts = np.unique(people, return_inverse=True, return_counts=True)
    return np.stack([np.bincount(person, column) for column in values.T], axis=1), counts
