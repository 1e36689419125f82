import numpy as np
import pytest

from sipn.search.linking import Linker


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def sightings_of(paths, fps, likeness=0.0, seconds=8):
    """Link people who are each at path(time), or hidden. Returns each one's set of sightings."""
    rng, linker = np.random.default_rng(0), Linker(fps)
    common, *own = unit(rng.normal(size=(len(paths) + 1, 128)))
    found = [set() for _ in paths]
    for time in np.arange(0, seconds, 1 / fps):
        here = rng.permutation([n for n, path in enumerate(paths) if path(time) is not None])
        boxes = np.array([[paths[n](time), 0, paths[n](time) + 40, 100] for n in here])
        looks = np.array([own[n] + 0.03 * rng.normal(size=128) for n in here]).reshape(-1, 128)
        looks = likeness**0.5 * common + (1 - likeness) ** 0.5 * unit(looks)
        for person, sighting in zip(
            here, linker.link(time, boxes.reshape(-1, 4), looks), strict=True
        ):
            found[person].add(int(sighting))
    return found


@pytest.mark.parametrize("fps", [0.5, 2, 25])
@pytest.mark.parametrize("likeness", [0, 0.8])
def test_people_who_cross_keep_their_own_sightings(fps, likeness):
    first, second = sightings_of([lambda t: 50 * t, lambda t: 400 - 50 * t], fps, likeness)
    assert len(first) == len(second) == 1
    assert first != second


@pytest.mark.parametrize(("hidden", "sightings"), [(1, 1), (5, 2)])
def test_a_short_absence_is_bridged_and_a_long_one_is_not(hidden, sightings):
    (found,) = sightings_of([lambda t: None if 2 < t < 2 + hidden else 50 * t], 4)
    assert len(found) == sightings


@pytest.mark.parametrize("likeness", [0, 0.8])
def test_a_stranger_in_the_same_place_is_a_new_sighting(likeness):
    paths = [lambda t: 0 if t < 6 else None, lambda t: 0 if t >= 6 else None, lambda t: 500]
    assert sorted(map(sorted, sightings_of(paths, 4, likeness))) == [[0], [1], [2]]


def test_a_camera_slower_than_the_sampling_is_followed():
    linker, box = Linker(4), np.array([[0, 0, 40, 100]])
    looks = unit(np.array([[1, 0.0], [1, 0.9]]))
    assert [linker.link(2 * n, box + 50 * n, looks[[n % 2]])[0] for n in range(4)] == [0] * 4


def test_twins_are_told_apart_by_where_they_are():
    linker, looks = Linker(4), np.ones((2, 8))
    boxes = np.array([[0, 0, 40, 100], [200, 0, 240, 100]])
    assert linker.link(0, boxes, looks).tolist() == [0, 1]
    assert linker.link(0.25, boxes[::-1] + 5, looks).tolist() == [1, 0]
