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


@pytest.mark.parametrize("people", [2, 30, 300, 5000])
def test_strangers_rarely_match_in_galleries_smaller_and_larger_than_the_holdout(people):
    rng = np.random.default_rng(0)
    calibration = calibrate(*holdout(60, rng))
    gallery = holdout(people, rng)[1].det_embedding
    best = (unit(rng.normal(size=(400, 48))) @ gallery.T).max(axis=1)
    threshold = calibration.threshold(len(gallery))
    assert np.mean(best > threshold) <= 0.1
    assert threshold < np.quantile(best, 0.9) + 0.12  # a person scores about 0.86 with themselves


def test_the_threshold_rises_with_the_gallery_and_stays_below_one():
    calibration = calibrate(*holdout(20, np.random.default_rng(0)))
    thresholds = [calibration.threshold(10**power) for power in range(10)]
    assert thresholds[0] > 0 and (np.diff(thresholds) > 0).all() and thresholds[-1] < 1
    assert Calibration.from_json(calibration.to_json()) == calibration


def test_too_few_people_give_no_calibration():
    assert calibrate(*holdout(4, np.random.default_rng(0), frames_each=20)) is None


@pytest.mark.parametrize(
    ("sizes", "thresholds"), [([], []), ([2, 1], [0, 0]), ([1], [np.nan]), ([1, 2], [0]), (1, 1)]
)
def test_a_damaged_table_is_refused(sizes, thresholds):
    with pytest.raises(ValueError):
        Calibration.from_json({"sizes": sizes, "thresholds": thresholds, "people": 9})
