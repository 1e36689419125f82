import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Lasso

from mmps.errors import UserError
from mmps.model_file import read_model, write_model
from salr import storage
from salr.distances import Euclidean
from salr.estimator import SALR
from salr.features import PatchHistograms, ResNetStripes
from salr.forest import Forest
from salr.resizing import resize, scaled
from tests.salr.crops import drawn_crops, small_salr

SCALES = np.arange(5, 101, 5) / 100


def training(people=24):
    """Two probes and two gallery crops of each person, of mixed sizes."""
    crops = drawn_crops()[:people]
    names = [f"person {n}" for n in range(people) for _ in range(2)]
    return (
        [c for own in crops for c in own[:2]],
        [c for own in crops for c in own[2:]],
        names,
        names,
    )


def unseen():
    crops = drawn_crops()[24:]
    return [own[0] for own in crops], [resize(own[2], (13 + n, 6)) for n, own in enumerate(crops)]


def paper_salr(**settings):
    paper = {
        "features": [PatchHistograms()],
        "distance": Euclidean(100),
        "size": (64, 24),
        "scales": SCALES,
        "shrink_probe": False,
        "mirror": False,
        "degree": 3,
        "penalty": 0.01,
        "forest": Forest(trees=20),
        "forest_weight": 1,
        "folds": 1,
        "hub_power": 0,
    }
    return SALR(**paper | settings)


@pytest.fixture(scope="module", params=[small_salr, paper_salr])
def model(request):
    return request.param().fit(*training())


def test_tiny_crops_of_unseen_people_are_matched_far_above_chance(model):
    scores = model.scores(*unseen())
    ranks = (scores > scores.diagonal()[:, None]).sum(axis=1)
    assert (ranks < 3).mean() > 2 * 3 / 16  # twice chance


def test_a_tiny_probe_is_matched_to_a_sharp_gallery_too():
    sharp, tiny = unseen()
    scores = small_salr().fit(*training()).scores(tiny, sharp)
    assert (scores.argmax(axis=1) == np.arange(16)).mean() > 0.7


def test_the_papers_score_is_its_steps_taken_one_pair_at_a_time():
    model, (probes, gallery) = paper_salr().fit(*training()), unseen()
    (pca,) = model.distances_
    lasso = Lasso(0.005, fit_intercept=False, precompute=True, tol=1e-12, max_iter=10**7)

    def describe(crop, scale):
        return PatchHistograms()([resize(crop, scaled((64, 24), scale))])[0][0] @ pca.axes_

    for probe, crop in [(probes[0], gallery[0]), (probes[0], gallery[5]), (probes[3], gallery[9])]:
        sdf = [np.exp(np.linalg.norm(describe(probe, 1) - describe(crop, k)) * k) for k in SCALES]
        np.testing.assert_allclose(model.sdfs([probe], [crop])[0, 0, 0], sdf, rtol=2e-3)
        fitted = lasso.fit(
            np.vander(SCALES, 4, increasing=True), model.sdfs([probe], [crop]).ravel()
        )
        chance = model.forest_.predict(fitted.coef_[None])
        assert model.scores([probe], [crop])[0] == pytest.approx(chance, abs=1e-5)


def test_each_pair_is_scored_on_its_own(model):
    probes, gallery = unseen()
    together = model.scores(probes, model.prepare(gallery))
    alone = model.scores(probes[3:4], gallery[::-1][:5])
    np.testing.assert_allclose(alone[0], together[3, ::-1][:5], atol=1e-3)


def test_tied_forest_probabilities_are_ranked_by_distance():
    model = paper_salr(forest=Forest(trees=3, min_leaf=10_000)).fit(*training())  # all tie
    ranking = model.scores(*unseen()).argsort(axis=1)
    assert np.array_equal(ranking, model.scores(*unseen(), forest=False).argsort(axis=1))


def test_any_crop_gets_a_finite_score(model):
    probe = unseen()[0][0]
    odd = [resize(probe, size) for size in [(900, 300), (1, 1), (3, 200), (200, 1)]]
    odd += [np.zeros((20, 8, 3), np.uint8), np.full((20, 8), 255, np.uint8)]
    scores = model.scores(odd, odd)
    assert ((scores >= 0) & (scores <= 1)).all()


def test_large_distances_neither_overflow_nor_saturate():
    def magnified(crops):
        return [50_000 * PatchHistograms()(crops)[0]]

    sdfs = paper_salr(features=[magnified]).fit(*training()).sdfs(*unseen())
    assert len(np.unique(sdfs[..., -1])) == 16 * 16
    assert sdfs.max() < 1e6


def test_more_components_than_images_and_only_two_people_work():
    for make in (small_salr, paper_salr):
        model = make(distance=Euclidean(100), scales=[0.2, 0.4, 0.6, 1]).fit(*training(people=2))
        assert np.isfinite(model.scores(*unseen())).all()


def test_the_forest_sees_distances_learned_from_other_people():
    def matching_distance(folds):
        model, seen = small_salr(folds=folds), {}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Forest, "fit", lambda _, rows, same, seed: seen.update(rows=rows[same]))
            model.fit(*training())
        return seen["rows"][:, -2].mean()  # the plain distance

    assert matching_distance(4) > 1.1 * matching_distance(1)


def test_a_crop_that_resembles_the_training_probes_is_handicapped():
    probes = training()[0]
    prepared = small_salr().fit(*training()).prepare(probes[:16] + unseen()[0])
    assert prepared.handicaps[:16].mean() > prepared.handicaps[16:].mean()


def test_the_seed_decides_the_result_and_workers_and_the_cache_do_not():
    def scores(n_jobs, seed, cache=None):
        model = small_salr(forest=Forest(20, n_jobs=n_jobs), random_state=seed)
        return model.fit(*training(), cache=cache).scores(*unseen())

    cache = {}
    first = scores(1, 0, cache)
    assert np.array_equal(first, scores(3, 0, cache))
    assert not np.array_equal(first, scores(1, 1, cache))


@pytest.mark.parametrize(
    ("people", "message"),
    [
        (("aaaa", "aaaa"), "there are 1"),
        (("abcd", "efgh"), "there are 0"),
        (("ab", "abcd"), "for each"),
    ],
)
def test_one_identity_or_no_pair_across_cameras_is_an_error(people, message):
    with pytest.raises(UserError, match=message):
        small_salr().fit(*training(people=2)[:2], *people)


def test_easy_slips_are_refused_instead_of_scored(model):
    probes, gallery = unseen()
    for arguments, message in [
        ((probes[0], gallery), "a list of crops"),
        ((["a.jpg"], gallery), "a list of crops"),
        ((model.prepare(probes), gallery), "prepare_probes"),
        ((probes, []), "no crops"),
    ]:
        with pytest.raises(UserError, match=message):
            model.scores(*arguments)


@pytest.mark.parametrize(
    "settings",
    [{"weights": [0, 0]}, {"weights": [1]}, {"scales": 0.5}, {"forest": Forest(0)}, {"degree": 9}],
    ids=str,
)
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(UserError, match="Give"):
        small_salr(**settings).fit(*training(people=4))


def test_what_a_model_file_could_not_hold_is_refused_before_fitting():
    with pytest.raises(UserError, match="1,024 pixels"):
        small_salr(size=(2000, 48)).fit(*training(people=4))


def test_probes_past_the_limit_are_shrunk_to_it_where_no_size_is_set():
    probes, *rest = training(people=4)
    tall = [resize(crop, (2048, 64)) for crop in probes]
    assert small_salr(size=None, scales=[1], forest_weight=0).fit(tall, *rest).size_ == (1024, 32)


def test_a_clone_is_unfitted_and_fitting_changes_no_setting(model):
    with pytest.raises(NotFittedError):
        clone(model).scores(*unseen())
    assert not hasattr(model.forest, "roots_")


def test_a_saved_model_gives_the_same_scores(model, tmp_path):
    storage.save(model, tmp_path / "m.safetensors")
    loaded = storage.load(tmp_path / "m.safetensors")
    assert np.array_equal(loaded.scores(*unseen()), model.scores(*unseen()))


def test_a_saved_model_holds_its_network(tmp_path):
    network = ResNetStripes(stripes=(2,), pretrained=str(tmp_path / "w.pth"), size=(32, 16))
    torch.save(network.build().state_dict(), tmp_path / "w.pth")
    model = small_salr(features=[network]).fit(*training(people=6))
    storage.save(model, tmp_path / "m.safetensors")
    (tmp_path / "w.pth").unlink()
    loaded = storage.load(tmp_path / "m.safetensors")
    assert np.array_equal(loaded.scores(*unseen()), model.scores(*unseen()))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stored: stored.tensors.pop("distances.0.map_"), "bad.safetensors.*map_"),
        (lambda stored: stored.tensors["forest.children_"].zero_(), "hold a loop"),
        (
            lambda stored: stored.description["estimator"]["forest"].update(type="os.system"),
            "not a part",
        ),
        (lambda stored: stored.description.update(method="sipn"), "is a sipn model"),
    ],
)
def test_a_damaged_model_is_refused(model, tmp_path, damage, message):
    storage.save(model, tmp_path / "m.safetensors")
    stored = read_model(tmp_path / "m.safetensors")
    damage(stored)
    write_model(tmp_path / "bad.safetensors", stored)
    with pytest.raises(UserError, match=message):
        storage.load(tmp_path / "bad.safetensors")
