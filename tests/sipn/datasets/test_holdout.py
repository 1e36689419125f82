import pytest

from mmps.errors import UserError
from sipn.datasets.holdout import split_footage, split_holdout
from sipn.datasets.prw import read_prw
from sipn.datasets.records import UNLABELLED, frames_of_people
from tests.sipn.evaluation.cases import scene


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


def test_a_share_and_seed_choose_the_frames_that_stored_models_left_out(scenes):
    held = [scene.frame // 25 for scene in split_holdout(scenes, 0.1, 1)[1]]
    assert held == [
        3,
        8,
        16,
        32,
        41,
        46,
        54,
        59,
        61,
        63,
        68,
        77,
        100,
        105,
        106,
        107,
        108,
        128,
        138,
        140,
        144,
        145,
        149,
        154,
        162,
        169,
        184,
        185,
        197,
    ]


def test_a_query_is_not_hidden_or_cut_by_the_frames_edge():
    def walk(person):
        near = ([45, 10, 85, 120], UNLABELLED)
        places = [[([x, 10, x + 40, 110], person)] for x in (0, 200, 300)]
        return [*places, [([50, 10, 90, 110], person), near]]

    frames = [scene(n, people) for n, people in enumerate(p for key in range(8) for p in walk(key))]
    _, taken = split_footage(frames, 0.3, 0, set())
    assert {box[0] for frame in taken for box in frame.queries.boxes} == {200, 300}
