import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from sipn.adaptation.tracks import Footage, follow, join, stretches
from sipn.adaptation.whitening import adapt
from tests.sipn.adaptation.passers_by import LENGTH, in_turn, passers_by


@pytest.mark.parametrize("seed", range(3))
def test_tracks_are_the_people_and_nobody_is_in_a_frame_twice(seed):
    footage, who = passers_by(seed)
    footage = adapt(footage).of(footage)
    for tracks in (follow(footage), join(footage, follow(footage))):
        assert adjusted_rand_score(who, tracks) > 0.85
        assert len(set(zip(footage.frames, tracks, strict=True))) == len(who)


def test_someone_who_returns_is_joined_to_their_first_visit():
    looks = np.random.default_rng(5).normal(size=(30, LENGTH))
    (first, who), (second, again) = (passers_by(seed, looks=looks) for seed in (1, 2))
    footage, who = in_turn(first, second), np.concatenate([who, again])
    footage = adapt(footage).of(footage)
    assert adjusted_rand_score(who, follow(footage)) < 0.7
    assert adjusted_rand_score(who, join(footage, follow(footage))) > 0.9


def test_pictures_in_no_order_get_no_links_even_beside_a_video():
    video, photos = passers_by(1)[0], passers_by(2, people=100)[0]
    order = np.random.default_rng(0).permutation(len(photos.crowds))
    shuffled = in_turn(*(photos[photos.crowds[n]] for n in order))
    tracks = follow(in_turn(video, shuffled))
    lengths = np.bincount(tracks)[tracks]
    assert np.mean(lengths[:600] > 1) > 0.9
    assert (lengths[-1000:] == 1).all()


@pytest.mark.parametrize("seed", range(5))
def test_stretches_are_whole_frames_from_all_over_and_from_every_camera(seed):
    rng = np.random.default_rng(seed)
    frames = np.arange(40_000).repeat(rng.integers(0, 9, 40_000))
    cameras = np.searchsorted([20_000, 20_050, *range(30_000, 40_000, 250)], frames, "right")
    rows = stretches(frames, cameras, 12_000)
    assert 12_000 <= len(rows) <= 12_200
    assert np.isin(frames, frames[rows]).sum() == len(rows)
    assert set(cameras[rows]) == set(cameras)
    alone = frames[stretches(frames, 0 * cameras, 12_000)]
    assert (np.histogram(alone, 5, (0, 40_000))[0] > 1000).all()


def test_pictures_that_are_each_a_camera_are_still_taken_in_runs():
    frames = np.arange(40_000).repeat(3)
    assert np.mean(np.diff(np.unique(frames[stretches(frames, frames, 12_000)])) == 1) > 0.9


def test_frames_with_nobody_make_footage_of_nobody():
    footage = Footage.of([("gate", np.zeros((0, 4), np.float32))] * 3, 100)
    assert footage.embeddings.shape == (0, 4)
    assert not len(follow(footage)) and adapt(footage) is None
