from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sipn.datasets.records import People, Scene
from sipn.evaluation.predictions import Predictions
from sipn.search.calibration import Calibration, calibrate

BOX = np.array([[0.0, 0, 40, 100]])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def holdout(people, rng, frames_each=4):
    """Each frame holds one person, who is found and is a query."""
    keys = np.arange(people).repeat(frames_each)
    looks = rng.normal(size=(people, 48))[keys]
    embeddings = unit(looks + 0.4 * rng.normal(size=looks.shape))
    marked = [People(BOX, key[None]) for key in keys]
    scenes = [Scene(f"{n}.jpg", Path(), None, one, one) for n, one in enumerate(marked)]
    rows, boxes = np.arange(len(keys)), BOX.repeat(len(keys), axis=0)
    names = np.array([scene.name for scene in scenes])
    found = (rows, boxes, np.ones(len(keys)), embeddings)
    return scenes, Predictions(names, *found, rows, boxes, embeddings)


@pytest.fixture(scope="module")
def calibration():
    return calibrate(*holdout(60, np.random.default_rng(0)))


def matched(calibration, queries, gallery):
    table = queries @ gallery.T
    return np.mean([row.max() > calibration.threshold(len(row), row) for row in table])


@pytest.mark.parametrize("people", [2, 30, 300, 5000])
def test_only_those_present_match_in_galleries_smaller_and_larger_than_the_holdout(
    calibration, people
):
    rng = np.random.default_rng(1)
    gallery = holdout(people, rng)[1].det_embedding
    assert matched(calibration, unit(rng.normal(size=(300, 48))), gallery) <= 0.1
    assert matched(calibration, gallery[::4][:100], gallery[np.arange(len(gallery)) % 4 > 0]) > 0.95


def test_a_camera_that_makes_everybody_alike_raises_the_threshold(calibration):
    rng = np.random.default_rng(1)
    people = unit(unit(rng.normal(size=(600, 48))) + 0.4 * unit(rng.normal(size=48)))
    blind = matched(replace(calibration, ceiling=-1), people[:300], people[300:])
    assert matched(calibration, people[:300], people[300:]) < 0.7 * blind


def test_a_gallery_of_the_person_alone_is_no_crowd(calibration):
    assert calibration.threshold(500, np.full(500, 0.9)) == calibration.threshold(500, np.zeros(0))


def test_the_threshold_rises_with_the_gallery_and_stays_below_one(calibration):
    thresholds = [calibration.threshold(10**power, np.zeros(0)) for power in range(10)]
    assert (np.diff([0, *thresholds, 1]) > 0).all()
    assert Calibration.from_json(calibration.to_json()) == calibration


def test_too_few_people_give_no_calibration():
    assert calibrate(*holdout(4, np.random.default_rng(0), frames_each=20)) is None


@pytest.mark.parametrize(
    ("sizes", "thresholds"), [([], []), ([2, 1], [0, 0]), ([1], [np.nan]), ([1, 2], [0]), (1, 1)]
)
def test_a_damaged_table_is_refused(calibration, sizes, thresholds):
    with pytest.raises(ValueError):
        Calibration.from_json(calibration.to_json() | {"sizes": sizes, "thresholds": thresholds})
