import random
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from sipn.adaptation.tracks import unit
from sipn.adaptation.whitening import adapt
from sipn.datasets.records import People, Scene
from sipn.evaluation.metric import PersonSearchMetric
from sipn.evaluation.predictions import Detections
from sipn.search.adapting import shared
from sipn.search.likeness import Likeness
from tests.sipn.adaptation.passers_by import LENGTH, in_turn, passers_by


def mean_ap(queries, sought, gallery, who):
    pairs = zip(queries[::9] @ gallery.T, sought[::9], strict=True)
    return 100 * np.mean([average_precision_score(who == one, row) for row, one in pairs])


@pytest.mark.parametrize("seed", range(3))
def test_what_is_learned_finds_people_whom_it_has_not_seen(seed):
    adaptation, (later, who) = adapt(passers_by(seed)[0]), passers_by(seed + 10)
    before, after = (
        mean_ap(each.embeddings, who, each.embeddings, who)
        for each in (later, adaptation.of(later))
    )
    assert before < 92 and after > 98


def test_a_cameras_tint_is_taken_away():
    looks = np.random.default_rng(5).normal(size=(60, LENGTH))
    north, who = passers_by(1, looks=looks, camera="north")
    south, again = passers_by(2, looks=looks, camera="south", tint=1.5)
    adaptation = adapt(in_turn(north, south))

    def across(cameras):
        both = adaptation(in_turn(north, south).embeddings, cameras)
        return mean_ap(both[: len(who)], who, both, np.concatenate([who, again]))

    assert across(in_turn(north, south).cameras) > across(["unknown"] * 2 * len(who)) + 10


def test_a_guard_who_is_most_of_a_cameras_footage_is_not_taken_for_its_tint():
    street, _ = passers_by(1, camera="street")
    rng = np.random.default_rng(5)
    looks = np.tile(rng.normal(size=(2, LENGTH)), (60, 1))  # two who take turns, and overlap
    desk, _ = passers_by(2, looks=looks, stay=6, camera="desk")
    footage = in_turn(street, desk)
    adaptation = adapt(footage)
    whole = desk.embeddings.mean(axis=0) - footage.embeddings.mean(axis=0)
    taken = adaptation.centres["desk"] - adaptation.centre
    assert np.linalg.norm(taken) < 0.3 * np.linalg.norm(whole)


@pytest.mark.parametrize(
    ("options", "lack"),
    [
        ({"every": 12}, "share a frame 0 times"),
        ({"people": 10}, "seen again in the next frame"),
        ({"people": 4, "stay": 100, "every": 1}, "it takes 12"),
        ({"people": 40, "every": 1}, "51 of its frames"),
    ],
)
def test_too_little_footage_is_named_and_left_alone(options, lack, caplog):
    assert adapt(passers_by(0, **options)[0]) is None
    assert lack in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_a_search_scores_as_the_literal_matrices_do(seed):
    footage = in_turn(*(passers_by(seed + n, camera=f"c{n}", tint=n)[0] for n in range(2)))
    learned = adapt(footage)
    matrix = np.eye(LENGTH) + learned.directions.T @ np.diag(learned.gains - 1) @ learned.directions

    def literal(embedding, camera):
        return unit(matrix @ (embedding - learned.centres.get(camera, learned.centre)))

    queries, cameras = footage.embeddings[[3, -3]], np.array(["c0", "elsewhere"], object)
    gallery = np.array(list(map(literal, footage.embeddings, footage.cameras)))
    expected = (np.array(list(map(literal, queries, cameras))) @ gallery.T).mean(axis=0)
    scores = Likeness(queries, cameras, learned)(footage.embeddings, footage.cameras)
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_two_indexes_share_the_firsts_whitening_and_keep_their_cameras():
    north, south = (adapt(passers_by(n, camera=f"c{n}", tint=n)[0]) for n in range(2))
    both = shared(north, south)
    assert both.gains is north.gains and both.centres["c1"] is south.centres["c1"]
    assert both.centres.keys() == {"c0", "c1"}


def test_the_metric_adapts_its_queries_and_gallery_whatever_their_order():
    footage, who = passers_by(0)
    results = []
    for frame, rows in enumerate(footage.crowds):
        embeddings = footage.embeddings[rows]
        boxes = np.array([[0, 0, 20, 50]]) + 30.0 * np.arange(len(embeddings))[:, None]
        people, name = People(boxes, who[rows]), f"{frame}.jpg"
        scene = Scene(name, Path(name), None, people, people[[0]], frame=frame)
        results.append((scene, Detections(boxes, np.ones(len(boxes)), embeddings), embeddings[:1]))
    random.Random(0).shuffle(results)
    before, after = (
        PersonSearchMetric(adapt=flag).compute_metrics(results)["search/mAP"]
        for flag in (False, True)
    )
    assert before < 92 and after > 98
