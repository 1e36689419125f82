import numpy as np
import pytest
from sklearn.linear_model import Lasso

from mmps.errors import UserError
from salr.sdf import fit_polynomials, scale_distance

SCALES = np.arange(5, 101) / 100


def curves(count, seed=0):
    rng = np.random.default_rng(seed)
    distances = rng.uniform(0.5, 3.5, (count, 1)) + rng.normal(0, 0.1, (count, len(SCALES)))
    return scale_distance(distances, SCALES)


@pytest.mark.parametrize("penalty", [1e-3, 0.05, 1, 100])
@pytest.mark.parametrize("degree", [0, 2, 3, 4])
def test_the_batched_fit_equals_scikit_learns_lasso(degree, penalty):
    powers, data = np.vander(SCALES, degree + 1, increasing=True), curves(8, degree)
    # scikit-learn halves the squared error, and would not penalise an intercept of its own.
    lasso = Lasso(penalty / 2, fit_intercept=False, precompute=True, tol=1e-13, max_iter=10**7)
    expected = [lasso.fit(powers, curve).coef_.copy() for curve in data]
    np.testing.assert_allclose(fit_polynomials(data, SCALES, degree, penalty), expected, atol=1e-4)


def test_no_penalty_is_least_squares_at_the_highest_degree_and_any_batch_size():
    data = curves(900)
    expected = np.polynomial.polynomial.polyfit(SCALES, data.T, 5).T
    fitted = fit_polynomials(data.reshape(30, 30, -1), SCALES, 5, 0).reshape(900, -1)
    powers = np.vander(SCALES, 6, increasing=True)
    np.testing.assert_allclose(fitted @ powers.T, expected @ powers.T, atol=1e-3)


def test_an_sdf_is_exp_d_k_and_cannot_overflow():
    assert scale_distance(np.array([3.0, 2.0]), np.array([0.5, 1])) == pytest.approx(
        np.exp([1.5, 2])
    )
    fitted = fit_polynomials(scale_distance(np.full(96, 1e6), SCALES), SCALES, 3, 1e-3)
    assert np.isfinite(fitted.astype(np.float32)).all()


def test_more_coefficients_than_scales_are_refused():
    with pytest.raises(UserError, match="degree from 0 to 1"):
        fit_polynomials(np.ones(2), np.array([0.5, 1]), 2, 0)
