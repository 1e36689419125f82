"""Ranking figures from counts, in which the order of tied candidates plays no part."""

import numpy as np


def average_precision(hit_scores: np.ndarray, sorted_scores: np.ndarray) -> float:
    """Return non-interpolated AP, or 0 with no hit. Tied candidates are retrieved together.

    ``sorted_scores`` holds every candidate, hits included, in ascending order.
    """
    if not len(hit_scores):
        return 0.0
    hits = np.sort(hit_scores)
    hits_so_far = len(hits) - np.searchsorted(hits, hits)
    retrieved = len(sorted_scores) - np.searchsorted(sorted_scores, hits)
    return float(np.mean(hits_so_far / retrieved))


def cumulative_match(hit_scores: np.ndarray, sorted_scores: np.ndarray, depth: int) -> np.ndarray:
    """Return, for k = 1 to ``depth``, the chance of a hit in the top k when ties are shuffled."""
    chance = np.zeros(depth)
    if len(hit_scores):
        best = hit_scores.max()
        end = np.searchsorted(sorted_scores, best, side="right")
        ahead, tied = len(sorted_scores) - end, end - np.searchsorted(sorted_scores, best)
        left = np.maximum(tied - np.arange(max(depth - ahead, 0)), 1)
        miss = np.maximum(1 - np.count_nonzero(hit_scores == best) / left, 0)
        chance[ahead:] = 1 - miss.cumprod()
    return chance
