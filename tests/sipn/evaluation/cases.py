"""Scenes and predictions, made by hand or at random."""

from pathlib import Path

import numpy as np

from sipn.datasets.records import People, Scene
from sipn.evaluation.predictions import Predictions

BOX, ELSEWHERE = [10, 10, 50, 110], [200, 10, 240, 110]


def pack(pairs):
    boxes = np.array([box for box, _ in pairs], dtype=float).reshape(-1, 4)
    return People(boxes, np.array([key for _, key in pairs], dtype=np.int64))


def scene(index, people=(), queries=(), **more):
    return Scene(f"{index}.jpg", Path(), (640, 480), pack(people), pack(queries), **more)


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


def random_predictions(scenes, seed, ties=False, noise=1.0):
    """Miss some people and find others several times, with embeddings that say a little."""
    rng, looks = np.random.default_rng(seed), {}

    def embed(key):
        vector = looks.setdefault(key, rng.normal(size=4)) + noise * rng.normal(size=4)
        return vector.round() if ties else vector

    detections = []
    for index, frame in enumerate(scenes):
        for part in (frame.people, frame.ignored):
            for box, key in zip(part.boxes, part.keys, strict=True):
                for _ in range(rng.integers(0, 4)):
                    moved = box + rng.normal(size=4) * np.tile(box[2:] - box[:2], 2) * 0.1
                    confidence = round(rng.uniform(0.3, 1), 1 if ties else 9)
                    detections.append((index, moved, confidence, embed(key)))
    return predict(scenes, detections, [embed(key) for s in scenes for key in s.queries.keys])


def random_scenes(seed):
    """Three videos from two cameras, with unlabelled people, ids marked twice and crowds."""
    rng, scenes = np.random.default_rng(seed), []

    def boxes(keys):
        corners = rng.uniform(0, 90, (len(keys), 2))
        return list(zip(np.c_[corners, corners + rng.uniform(5, 60, corners.shape)], keys))  # noqa: B905

    for index in range(21):
        people = boxes(rng.integers(-1, 7, rng.integers(0, 5)))
        asked = [person for person in people if person[1] >= 0][:2]
        place = {"camera": "aab"[index % 3], "video": "xyz"[index % 3], "time": index // 3 * 5.0}
        scenes.append(scene(index, people, asked, ignored=pack(boxes([-1] * (index % 2))), **place))
    return scenes
