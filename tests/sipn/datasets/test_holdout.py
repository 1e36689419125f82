import pytest

from mmps.errors import UserError
from sipn.datasets.holdout import split_holdout
from sipn.datasets.prw import read_prw
from sipn.datasets.records import frames_of_people


@pytest.fixture(scope="module")
def scenes(drawn):
    return read_prw(drawn, "train")


def names(scenes):
    return [scene.name for scene in scenes]


@pytest.mark.parametrize("seed", range(8))
def test_no_frame_and_no_queried_person_is_on_both_sides(scenes, seed):
    training, holdout = split_holdout(scenes, 0.3, seed)
    queried = {key for scene in holdout for key in scene.queries.keys.tolist()}
    assert sorted(names(training + holdout)) == names(scenes)
    assert 0.3 <= len(holdout) / len(scenes) < 0.4
    assert len(queried) >= 2
    assert not queried & frames_of_people(training).keys()
    assert all(len(frames_of_people(holdout)[key]) > 1 for key in queried)


def test_the_seed_alone_decides_the_split(scenes):
    first, again, other = (names(split_holdout(scenes, 0.3, seed)[1]) for seed in (0, 0, 1))
    assert first == again != other


def test_too_few_people_leave_the_holdout_out(scenes):
    assert split_holdout(scenes[:2], 0.3, 0) == (scenes[:2], [])


def test_a_share_must_be_a_share(scenes):
    with pytest.raises(UserError, match="holdout is 20"):
        split_holdout(scenes, 20, 0)
