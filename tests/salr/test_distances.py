import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA

from salr.distances import GALLERY, KISSME, PROBE, CosineKISSME, Euclidean, pair_covariances

RNG = np.random.default_rng(0)


def literal_covariances(probes, gallery, probe_people, gallery_people):
    gaps = {True: [], False: []}
    for crop, person in zip(probes, probe_people, strict=True):
        for other, other_person in zip(gallery, gallery_people, strict=True):
            views = [crop.reshape(-1, crop.shape[-1]), other.reshape(-1, crop.shape[-1])]
            gaps[person == other_person] += [p - g for p in views[0] for g in views[1]]
    return [np.mean([np.outer(gap, gap) for gap in gaps[same]], axis=0) for same in (True, False)]


def distances(distance, probes, gallery):
    sides = [distance.embed(distance.reduce(x, side)) for side, x in enumerate((probes, gallery))]
    return cdist(sides[PROBE][:, 0], sides[GALLERY][:, 0])


def fit(distance, probes, gallery):
    people = np.arange(len(probes))
    distance.fit_reduction(probes, gallery, 0)
    reduced = distance.reduce(probes, PROBE), distance.reduce(gallery, GALLERY)
    return distance.fit_metric(*reduced, people, people)


@pytest.fixture
def pairs():
    people = RNG.normal(size=(60, 1, 1, 5)) * [5, 4, 3, 0.6, 0.5]
    return [people + RNG.normal(size=people.shape) * [1, 0.2, 2, 0.1, 0.3] for _ in range(2)]


def test_covariances_equal_a_sum_over_every_pair_with_several_crops_each():
    data = RNG.normal(size=(5, 1, 2, 3)), RNG.normal(size=(6, 3, 2, 3))
    people = np.array([0, 0, 1, 2, 4]), np.array([1, 0, 1, 1, 3, 2])
    np.testing.assert_allclose(
        pair_covariances(*data, *people), literal_covariances(*data, *people)
    )


def test_euclidean_is_l2_after_scikit_learns_pca(pairs):
    flat = [side[:, 0, 0] for side in pairs]
    pca = PCA(3).fit(np.concatenate(flat))
    expected = cdist(*map(pca.transform, flat))
    np.testing.assert_allclose(distances(fit(Euclidean(3), *pairs), *pairs), expected, atol=1e-3)


def test_small_axes_survive_beside_large_ones():
    spreads = np.r_[1000, np.ones(9), np.full(50, 0.01)]
    sides = [RNG.normal(size=(200, 1, 1, 60)) * spreads for _ in range(2)]
    turn = np.linalg.qr(RNG.normal(size=(60, 60)))[0]
    axes = Euclidean(10).fit_reduction(*(side @ turn for side in sides), 0).axes_
    assert np.linalg.norm(turn[:10] @ axes, axis=1).min() > 0.99


def test_kissme_is_the_difference_of_two_inverse_covariances(pairs):
    same, different = literal_covariances(*pairs, range(60), range(60))
    matrix = np.linalg.inv(same) - np.linalg.inv(different)
    expected = cdist(pairs[0][:, 0, 0], pairs[1][:, 0, 0], "mahalanobis", VI=matrix)
    np.testing.assert_allclose(distances(fit(KISSME(5, 0), *pairs), *pairs), expected, atol=1e-2)


def test_the_cosine_distance_ignores_a_cameras_constant_cast(pairs):
    cast = [pairs[0], pairs[1] + 7]
    expected = distances(fit(CosineKISSME(5), *pairs), *pairs)
    np.testing.assert_allclose(distances(fit(CosineKISSME(5), *cast), *cast), expected, atol=1e-3)
