import itertools

import numpy as np
import pytest

from mmps.ranking import cumulative_match


@pytest.mark.parametrize("seed", range(20))
def test_top_k_under_ties_is_the_mean_over_every_order(seed):
    rng = np.random.default_rng(seed)
    scores, is_hit = rng.integers(0, 3, 6).astype(float), rng.random(6) < 0.35
    orders = np.array(list(itertools.permutations(range(6))))
    ranked = np.take_along_axis(orders, np.argsort(-scores[orders], kind="stable"), 1)
    expected = [is_hit[ranked[:, :k]].any(axis=1).mean() for k in range(1, 9)]
    assert cumulative_match(scores[is_hit], np.sort(scores), 8) == pytest.approx(expected)
