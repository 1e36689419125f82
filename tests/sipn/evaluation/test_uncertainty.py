import numpy as np
import pytest
from scipy import stats

from sipn.evaluation.uncertainty import bootstrap_interval, chance_of_difference


def test_with_many_people_the_interval_is_students():
    values = np.random.default_rng(0).normal(size=300)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    ends = bootstrap_interval(values[:, None], np.arange(300))[:, 0]
    assert ends == pytest.approx(list(expected), abs=0.01)


def test_more_queries_of_the_same_people_narrow_nothing():
    values, people = np.random.default_rng(0).random((20, 1)), np.arange(20)
    repeated = bootstrap_interval(values.repeat(9, axis=0), people.repeat(9))
    assert repeated == pytest.approx(bootstrap_interval(values, people))


def test_the_interval_covers_the_truth_with_ten_people():
    low, high = bootstrap_interval(np.random.default_rng(0).normal(size=(10, 600)), np.arange(10))
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.98


def test_one_person_gives_no_interval():
    assert np.isnan(bootstrap_interval(np.ones((4, 1)), np.zeros(4))).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_p_value_is_that_of_an_exact_permutation_test_over_people(seed):
    gains = np.random.default_rng(seed).normal(0.3, size=(10, 3))
    exact = stats.permutation_test([gains.sum(axis=1)], np.sum, permutation_type="samples")
    chance = chance_of_difference(gains.reshape(-1, 1), np.arange(10).repeat(3))
    assert chance[0] == pytest.approx(exact.pvalue, abs=0.02)


def test_equal_models_do_not_differ():
    assert chance_of_difference(np.zeros((9, 1)), np.arange(9)) == [1]
