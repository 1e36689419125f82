"""Cumulative matching curves, and the figures read from them."""

from collections.abc import Sequence

import numpy as np

from mmps.ranking import cumulative_match

RANKS = (1, 5, 10, 20)
DEPTH = 50


def cmc(
    scores: np.ndarray, probe_people: Sequence[str], gallery_people: Sequence[str]
) -> np.ndarray:
    """Return the percentage of probes matched at each rank to ``DEPTH``. Ties count as chance."""
    same = np.array(probe_people)[:, None] == np.array(gallery_people)
    curves = [
        cumulative_match(row[hit], np.sort(row), DEPTH)
        for row, hit in zip(scores, same, strict=True)
    ]
    return 100 * np.mean(curves, axis=0)


def figures(curves: dict[str, np.ndarray]) -> dict[str, float]:
    """Flatten each method's (trials, ranks) curves to means and standard deviations."""
    flat = {}
    for name, trials in curves.items():
        for rank in RANKS:
            flat[f"{name}/rank{rank}"] = float(trials[:, rank - 1].mean())
            if len(trials) > 1:
                flat[f"{name}/rank{rank}_std"] = float(trials[:, rank - 1].std(ddof=1))
    return flat
