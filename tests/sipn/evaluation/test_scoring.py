from dataclasses import replace

import numpy as np
import pytest

from mmps.errors import UserError
from sipn.evaluation import matching, scoring
from sipn.evaluation.protocols import Protocol, make_trials
from sipn.evaluation.scoring import score
from tests.sipn.evaluation import literal
from tests.sipn.evaluation.cases import (
    BOX,
    ELSEWHERE,
    pack,
    predict,
    random_predictions,
    random_scenes,
    scene,
)

GALLERIES = {
    "whole": lambda own, box, scene: scene is not own,
    "cross-camera": lambda own, box, scene: scene.camera != own.camera,
    "apart": lambda own, box, scene: scene.video != own.video or abs(scene.time - own.time) > 10,
}


def as_sampled(scenes, size):
    """Which frames were drawn is taken from the trials. test_protocols.py checks the drawing."""
    trials = make_trials(scenes, Protocol(size))
    drawn = {
        tuple(box): {trials.scenes[n].name for n in np.flatnonzero(trials.gallery(query))}
        for query, box in enumerate(trials.query_box)
    }
    return lambda own, box, scene: scene.name in drawn.get(tuple(box), ())


@pytest.mark.parametrize("rules", [{}, {"flat_iou": True}, {"context": (4, 3)}], ids=str)
@pytest.mark.parametrize("gallery", [*GALLERIES, 12])
@pytest.mark.parametrize("seed", range(6))
def test_figures_equal_the_literal_protocol(seed, gallery, rules):
    scenes = random_scenes(seed)
    predictions = random_predictions(scenes, seed, ties=seed % 2)
    asked = literal.searches(scenes, GALLERIES.get(gallery) or as_sampled(scenes, gallery))
    expected = literal.search_figures(scenes, predictions, asked, **rules)
    expected |= literal.detection_figures(scenes, predictions)
    assert score(scenes, predictions, Protocol(gallery, **rules)) == pytest.approx(expected)


def test_working_in_small_blocks_changes_nothing(monkeypatch):
    scenes = random_scenes(0)
    predictions = random_predictions(scenes, 0)
    expected = score(scenes, predictions)
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 7)
    monkeypatch.setattr(scoring, "_SIMILARITIES_AT_ONCE", 200)
    monkeypatch.setattr(scoring, "_EMBEDDINGS_AT_ONCE", 9)
    assert score(scenes, predictions) == expected


@pytest.mark.parametrize("protocol", [Protocol(), Protocol(12), Protocol(context=(4, 3))], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_the_order_of_the_file_changes_nothing(seed, protocol):
    scenes = random_scenes(seed)
    predictions, rng = random_predictions(scenes, seed, ties=True), np.random.default_rng(seed)
    shuffled = {}
    for prefix, count in [("det", predictions.det_image), ("query", predictions.query_image)]:
        order = rng.permutation(len(count))
        shuffled |= {k: v[order] for k, v in vars(predictions).items() if k.startswith(prefix)}
    assert score(scenes[::-1], replace(predictions, **shuffled), protocol) == pytest.approx(
        score(scenes, predictions, protocol)
    )


@pytest.fixture
def three_sightings():
    return [scene(i, [(BOX, 1), (ELSEWHERE, 2 + i)], [(BOX, 1)] * (i == 0)) for i in range(3)]


def everyone(person, other):
    return [(i, box, 0.9, e) for i in range(3) for box, e in [(BOX, person), (ELSEWHERE, other)]]


def test_perfect_predictions_score_100(three_sightings):
    predictions = predict(three_sightings, everyone([1], [0]), [[1]])
    assert set(score(three_sightings, predictions).values()) == {100}


def test_no_detections_score_0(three_sightings):
    assert set(score(three_sightings, predict(three_sightings, [], [[1]])).values()) == {0}


def test_tied_similarities_score_chance(three_sightings):
    figures = score(three_sightings, predict(three_sightings, everyone([1], [1]), [[1]]))
    assert figures["search/mAP"] == figures["search/top1"] == 50


def test_several_detections_on_one_person_are_one_hit(three_sightings):
    detections = [(1, BOX, 0.9, [0.9]), (1, BOX, 0.8, [0.8]), (2, BOX, 0.9, [0.7])]
    figures = score(three_sightings, predict(three_sightings, detections, [[1]]))
    assert figures["search/mAP"] == pytest.approx(100 * (1 + 2 / 3) / 2)
    assert figures["det/recall"] == pytest.approx(100 * 2 / 6)


def test_an_undetected_person_counts_and_one_seen_once_is_left_out(caplog):
    both = [(BOX, 1), (ELSEWHERE, 2)]
    scenes = [scene(0, both, both), scene(1, both), scene(2, [(BOX, 3)], [(BOX, 3)])]
    figures = score(scenes, predict(scenes, [(1, BOX, 0.9, [1])], [[1]] * 3))
    assert figures["search/mAP"] == 50
    assert "Left out 1 of 3 queries" in caplog.text


def test_an_id_marked_twice_in_a_frame_is_found_once():
    scenes = [scene(0, [(BOX, 1)], [(BOX, 1)]), scene(1, [(BOX, 1), (ELSEWHERE, 1)])]
    detections = [(1, ELSEWHERE, 0.9, [0.9]), (1, BOX, 0.9, [0.8])]
    assert score(scenes, predict(scenes, detections, [[1]]))["search/mAP"] == 50


def test_a_small_person_needs_less_overlap_unless_the_iou_is_flat():
    small, near = [0, 0, 10, 20], [4, 0, 14, 20]  # IoU 3/7, against a threshold of 1/3
    scenes = [scene(0, [(small, 1)], [(small, 1)]), scene(1, [(small, 1)])]
    predictions = predict(scenes, [(1, near, 0.9, [1])], [[1]])
    assert score(scenes, predictions)["search/mAP"] == 100
    assert score(scenes, predictions, Protocol(flat_iou=True))["search/mAP"] == 0


def test_a_companion_lifts_the_right_one_of_two_look_alikes():
    pair = [(BOX, 1), (ELSEWHERE, 2)]
    scenes = [scene(0, pair, pair[:1]), scene(1, pair), scene(2, [(BOX, 3)])]
    detections = [(0, BOX, 0.9, [1, 0]), (0, ELSEWHERE, 0.8, [0, 1]), (2, BOX, 0.9, [0.7, 0])]
    detections += [(1, BOX, 0.9, [0.6, 0]), (1, ELSEWHERE, 0.9, [0, 0.9])]
    predictions = predict(scenes, detections, [[1, 0]])
    assert score(scenes, predictions)["search/top1"] == 0
    assert score(scenes, predictions, Protocol(context=True))["search/top1"] == 100


def test_a_detection_in_a_crowd_is_neither_right_nor_wrong():
    crowd = pack([([0, 0, 300, 200], -1)])
    scenes = [scene(0, [(BOX, 1)], [(BOX, 1)]), scene(1, [(BOX, 1)], ignored=crowd)]
    detections = [(0, BOX, 0.6, [1]), (1, BOX, 0.6, [0.5]), (1, ELSEWHERE, 0.9, [1])]
    assert set(score(scenes, predict(scenes, detections, [[1]])).values()) == {100}


def test_the_true_box_protocol_takes_only_true_boxes(three_sightings):
    detections, protocol = everyone([1], [0]), Protocol(true_boxes=True)
    figures = score(three_sightings, predict(three_sightings, detections, [[1]]), protocol)
    assert figures["search/mAP"] == 100
    with pytest.raises(UserError, match="--true-boxes"):
        score(three_sightings, predict(three_sightings, detections[1:], [[1]]), protocol)


@pytest.mark.parametrize("name", ["data/frames/{}.jpg", "C:\\frames\\{}.JPG", "{}"])
def test_images_may_be_named_by_path_or_without_a_suffix(three_sightings, name):
    predictions = predict(three_sightings, everyone([1], [0]), [[1]])
    renamed = replace(predictions, images=np.array([name.format(n) for n in range(4)]))
    assert set(score(three_sightings, renamed).values()) == {100}


def test_predictions_for_part_of_the_test_set_are_refused(three_sightings):
    predictions = predict(three_sightings, everyone([1], [0]), [[1]])
    for change, message in [
        ({"images": np.array(["0.jpg", "1.jpg", "9.jpg"])}, "leave out 1 of 3 test images"),
        ({"images": np.array(["0.jpg", "1.jpg", "2.jpg", "2.jpg"])}, "an image twice"),
        ({"query_image": np.array([1])}, "leave out a query in 0.jpg"),
    ]:
        with pytest.raises(UserError, match=message):
            score(three_sightings, replace(predictions, **change))


def test_whole_paths_tell_apart_the_frames_of_two_videos(three_sightings):
    scenes = [replace(s, name=f"images/{n}/1.jpg") for n, s in enumerate(three_sightings)]
    predictions = predict(scenes, everyone([1], [0]), [[1]])
    renamed = replace(predictions, images=np.char.add("/data/", predictions.images))
    assert set(score(scenes, renamed).values()) == {100}
