from dataclasses import replace

import numpy as np
import pytest

from mmps.errors import UserError
from sipn.evaluation.protocols import Protocol, make_trials
from tests.sipn.evaluation.cases import BOX, random_scenes, scene


def galleries(trials):
    return np.array([trials.gallery(query) for query in range(len(trials))])


@pytest.mark.parametrize("seed", range(5))
def test_a_sampled_gallery_holds_the_persons_frames_and_never_the_querys(seed):
    scenes = random_scenes(seed)
    small, large = (make_trials(scenes, Protocol(size)) for size in (5, 14))
    for own, key, few, many in zip(
        small.query_scene, small.query_key, galleries(small), galleries(large), strict=True
    ):
        holds = np.array([key in scene.people.keys for scene in small.scenes])
        holds[own] = False
        assert (few.sum(), many.sum()) == (max(5, holds.sum()), max(14, holds.sum()))
        assert few[holds].all()
        assert many[few].all()
        assert not many[own]


def test_sampling_follows_the_seed_and_favours_no_frame():
    scenes = [scene(n, [(BOX, int(n < 2))], [(BOX, 1)] * (n == 0)) for n in range(10)]
    drawn = np.vstack([galleries(make_trials(scenes, Protocol(3, seed=n))) for n in range(400)])
    assert drawn[:, 2:].mean(axis=0) == pytest.approx(np.full(8, 2 / 8), abs=0.08)
    assert (galleries(make_trials(scenes, Protocol(3, seed=7))) == drawn[7]).all()


@pytest.mark.parametrize(
    ("gallery", "change", "message"),
    [
        ("cross-camera", {"camera": "c6"}, "every test frame is from c6"),
        ("cross-camera", {"camera": None}, "needs each frame's camera"),
        ("apart", {"time": None}, "needs each frame's time"),
        ("apart", {"time": 3, "video": "v"}, "nothing to search for under the protocol apart"),
        (21, {}, "more than the 20 that there are"),
        ("occlusion", {}, "Only CUHK-SYSU"),
        ("whole", {"name": "same.jpg"}, "same file name"),
    ],
)
def test_a_protocol_that_the_data_cannot_bear_says_why(gallery, change, message):
    with pytest.raises(UserError, match=message):
        make_trials([replace(scene, **change) for scene in random_scenes(0)], Protocol(gallery))


def test_a_config_may_ask_for_the_whole_gallery_where_there_are_fewer_frames():
    trials = make_trials(random_scenes(0), Protocol(1000, whole_if_fewer=True))
    assert trials.protocol.gallery == "whole"


def test_a_protocol_is_read_as_it_is_typed():
    assert Protocol.from_config("Cross_Camera") == Protocol("cross-camera")
    assert Protocol.from_config({"gallery": "100"}) == Protocol(100)


@pytest.mark.parametrize("settings", ["hole", 0, "-5", 2.5, {"flat": True}, {"context": (3,)}])
def test_a_misspelt_protocol_is_refused(settings):
    with pytest.raises(UserError, match=r"Use|Give"):
        Protocol.from_config(settings)
