import numpy as np
import pytest

from mmps.errors import UserError
from salr.evaluation.cmc import cmc, figures
from salr.evaluation.trials import Crop, Protocol, Trials


def crops(people, each=1, heights=(128, 128)):
    return [
        Crop(np.zeros((height, height * 3 // 8, 3), np.uint8), f"{person:03d}", camera)
        for person in range(people)
        for camera, height in zip("ab", heights, strict=True)
        for _ in range(each)
    ]


def heights(images):
    return {len(image) for image in images}


def test_salr_trials_split_people_and_shrink_only_the_test_gallery():
    trials = list(Trials(crops(632), Protocol(100, gallery_range=(0.1, 0.25))))
    assert len({tuple(test.probe_people) for _, test in trials}) == 5
    for training, test in trials:
        assert (len(training.probes), len(test.gallery)) == (532, 100)
        assert not set(training.gallery_people) & set(test.probe_people)
        assert heights(training.probes + training.gallery + test.probes) == {128}
        assert heights(test.gallery) <= set(range(13, 33))
        assert len(heights(test.gallery)) > 15


def test_mlr_trials_shrink_the_queries_of_half_the_people():
    _, test = Trials(crops(632), Protocol(0.5, probe_choices=(1 / 2, 1 / 3, 1 / 4)))[0]
    assert (len(test.probes), heights(test.probes), heights(test.gallery)) == (
        316,
        {64, 43, 32},
        {128},
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"test_people": 100},
        {"test_people": 100, "trials": 1, "seed": 3},
        {"test_people": 0.5, "reserved": (100, 5)},
    ],
)
def test_a_holdout_touches_nobody_whom_a_trial_tests(settings):
    tested = {p for _, test in Trials(crops(632), Protocol(100)) for p in test.probe_people}
    for training, test in Trials(crops(632), Protocol(**settings, holdout=0.4)):
        assert set(training.probe_people + test.probe_people).isdisjoint(tested)
        assert len(training.probes) + len(test.probes) == 632 - len(tested)


def test_the_sharper_camera_probes_and_people_seen_once_are_counted():
    trials = Trials(crops(8, each=3, heights=(40, 90))[:-3], Protocol(3))
    training, test = trials[0]
    assert (trials.probe_camera, trials.left_out) == ("b", 1)
    assert [len(side) for side in (training.gallery, test.probes, test.gallery)] == [12, 9, 3]


@pytest.mark.parametrize("people", [crops(1), crops(50)[::2], crops(11)])
def test_too_few_people_across_cameras_is_an_error(people):
    with pytest.raises(UserError, match="too few to test 10"):
        Trials(people, Protocol(10))


def test_cmc_counts_ranks_and_gives_ties_their_chance():
    scores = np.array([[3.0, 2, 1, 0], [3, 2, 1, 0]])
    assert cmc(scores, ["a", "c"], list("abcd"))[:4].tolist() == [50, 50, 100, 100]
    assert cmc(np.ones((4, 4)), list("abcd"), list("abcd"))[:4] == pytest.approx([25, 50, 75, 100])


def test_figures_are_the_mean_and_deviation_over_trials():
    flat = figures({"salr": np.array([[10.0] * 20, [20.0] * 20])})
    assert (flat["salr/rank1"], flat["salr/rank20_std"]) == pytest.approx((15, 50**0.5))
