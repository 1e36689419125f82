from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from mmps.errors import UserError
from sipn.datasets.records import People, Scene
from sipn.evaluation.predictions import Predictions
from sipn.evaluation.scoring import score

BOX, ELSEWHERE = [10, 10, 50, 110], [200, 10, 240, 110]


def iou(a, b):
    width = max(0, min(a[2], b[2]) - max(a[0], b[0]))
    height = max(0, min(a[3], b[3]) - max(a[1], b[1]))
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return width * height / (areas - width * height)


def literal_search(scenes, p):
    """The protocol as written: every query against every detection of every other scene."""
    aps, tops, row = [], [], 0
    for own in scenes:
        for key in own.queries.keys:
            query, row = p.query_embedding[row], row + 1
            sims, truth, sightings = [], [], 0
            for index, scene in enumerate(scenes):
                if scene is own:
                    continue
                dets = np.flatnonzero((p.det_image == index) & (p.det_score >= 0.5))
                dets = sorted(dets, key=lambda d: -(p.det_embedding[d] @ query))
                labels = [0] * len(dets)
                if key in scene.people.keys:
                    sightings += 1
                    box = scene.people.boxes[list(scene.people.keys).index(key)]
                    w, h = box[2:] - box[:2]
                    for n, d in enumerate(dets):
                        if iou(box, p.det_box[d]) >= min(0.5, w * h / ((w + 10) * (h + 10))):
                            labels[n] = 1
                            break
                sims += [p.det_embedding[d] @ query for d in dets]
                truth += labels
            if sightings:
                hits = sum(truth)
                aps.append(average_precision_score(truth, sims) * hits / sightings if hits else 0)
                ranked = np.array(truth)[np.argsort(sims)[::-1]]
                tops.append([ranked[:k].any() for k in (1, 5, 10)])
    return 100 * np.mean(aps), 100 * np.mean(tops, axis=0)


def literal_detection(scenes, p):
    truth, scores = [], []
    for index, scene in enumerate(scenes):
        dets = np.flatnonzero((p.det_image == index) & (p.det_score >= 0.5))
        for d in dets:
            box = max(scene.people.boxes, key=lambda b: iou(b, p.det_box[d]), default=None)
            best = box is not None and max(dets, key=lambda e: iou(box, p.det_box[e])) == d
            truth.append(best and iou(box, p.det_box[d]) >= 0.5)
            scores.append(p.det_score[d])
    recall = sum(truth) / sum(len(scene.people) for scene in scenes)
    return 100 * recall, 100 * recall * average_precision_score(truth, scores)


def scene(index, people=(), queries=()):
    def pack(pairs):
        boxes = np.array([box for box, _ in pairs], dtype=float).reshape(-1, 4)
        return People(boxes, np.array([key for _, key in pairs], dtype=np.int64))

    return Scene(f"{index}.jpg", Path(), (640, 480), pack(people), pack(queries))


def predict(scenes, detections, query_embeddings):
    """``detections`` are (scene index, box, score, embedding)."""
    image, box, confidence, embedding = zip(*detections, strict=True) if detections else [()] * 4
    queries = np.array(query_embeddings, dtype=float)
    return Predictions(
        np.array([s.name for s in scenes]),
        np.array(image, dtype=int),
        np.array(box, dtype=float).reshape(-1, 4),
        np.array(confidence),
        np.array(embedding, dtype=float).reshape(-1, queries.shape[1]),
        np.arange(len(scenes)).repeat([len(s.queries) for s in scenes]),
        np.concatenate([s.queries.boxes for s in scenes]),
        queries,
    )


def random_case(seed, ties):
    rng = np.random.default_rng(seed)
    looks = rng.normal(size=(7, 4))

    def embed(key):
        vector = looks[key] + rng.normal(size=4)
        return vector.round() if ties else vector

    scenes, detections, queries = [], [], []
    for index in range(14):
        people = []
        for key in rng.integers(-1, 6, rng.integers(0, 5)):  # some ids twice in a frame
            corner, size = rng.uniform(0, 90, 2), rng.uniform(5, 60, 2)
            people.append((np.r_[corner, corner + size], key))
            for _ in range(rng.integers(0, 4)):
                box = people[-1][0] + rng.normal(size=4) * np.tile(size, 2) * 0.1
                detections.append((index, box, rng.uniform(0.3, 1), embed(key)))
        asked = [person for person in people if person[1] >= 0][:2]
        queries += [embed(key) for _, key in asked]
        scenes.append(scene(index, people, asked))
    return scenes, predict(scenes, detections, queries)


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_figures_equal_the_literal_protocol(seed, ties):
    scenes, predictions = random_case(seed, ties)
    figures = score(scenes, predictions)
    mean_ap, tops = literal_search(scenes, predictions)
    assert figures["search/mAP"] == pytest.approx(mean_ap)
    detection = (figures["det/recall"], figures["det/AP"])
    assert detection == pytest.approx(literal_detection(scenes, predictions))
    if not ties:
        assert [figures[f"search/top{k}"] for k in (1, 5, 10)] == pytest.approx(tops)


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_the_file_changes_nothing(seed):
    scenes, predictions = random_case(seed, ties=True)
    rng = np.random.default_rng(seed)
    shuffled = {}
    for prefix, count in [("det", predictions.det_image), ("query", predictions.query_image)]:
        order = rng.permutation(len(count))
        shuffled |= {k: v[order] for k, v in vars(predictions).items() if k.startswith(prefix)}
    assert score(scenes[::-1], replace(predictions, **shuffled)) == pytest.approx(
        score(scenes, predictions)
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


def test_incomplete_or_broken_predictions_are_refused(three_sightings):
    predictions = predict(three_sightings, everyone([1], [0]), [[1]])
    for change, message in [
        ({"images": np.array(["0.jpg", "1.jpg", "9.jpg"])}, "leave out 1 of 3 test images"),
        ({"query_image": np.array([1])}, "leave out a query in 0.jpg"),
        ({"query_embedding": np.array([[np.nan]])}, "NaN"),
    ]:
        with pytest.raises(UserError, match=message):
            score(three_sightings, replace(predictions, **change))
