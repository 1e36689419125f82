import itertools
import math

import numpy as np
import pytest
import torch
from mmengine.config import Config
from PIL import Image
from torchvision.ops import box_iou

from examples import cut_crops, deepsort
from mmps.errors import UserError
from mmps.images import read_image
from sipn.search import PersonSearchInferencer
from sipn.tracking import build_tracker, track
from tests.conftest import CONFIGS
from tests.crop_folders import train_on_crops


@pytest.fixture(scope="module")
def crop_model(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crop_model")
    cut_crops.main([str(tiny), str(folder / "crops")])
    return train_on_crops(folder / "crops", folder, "train_cfg.max_epochs=15") / "model.safetensors"


@pytest.fixture(scope="module")
def video(drawn):
    """Someone stands, leaves and returns. Then a stranger stands in just the same place."""
    scene = read_image(drawn / "query.jpg")
    x1, y1, x2, y2 = np.loadtxt(drawn / "query_box.txt").astype(int)
    # Without the scenery, which a model of so little training may take for somebody.
    empty = np.full_like(scene, np.median(scene[y1:y2, [x1, x2]], axis=(0, 1)))
    first, stranger = empty.copy(), empty.copy()
    first[y1:y2, x1:x2] = scene[y1:y2, x1:x2]
    stranger[y1:y2, x1:x2] = np.roll(scene[y1:y2, x1:x2], 1, axis=2)
    return [empty, first, first, first, empty, first, first, empty, stranger]


def tracker_of(model_file, **options):
    cfg = Config.fromfile(CONFIGS / "examples/deepsort.py")
    cfg.merge_from_dict({"model.detector.model": model_file, **options})
    return build_tracker(cfg)


@pytest.mark.parametrize("on_crops", [False, True], ids=["one pass", "on crops"])
def test_the_example_knows_who_returns_and_who_is_new(
    model_file, video, tmp_path, on_crops, request
):
    for number, frame in enumerate(video, start=5):  # so that 10 sorts before 9 as text
        Image.fromarray(frame[..., ::-1]).save(tmp_path / f"{number}.png")
    reid = ["--reid", request.getfixturevalue("crop_model")] if on_crops else []
    deepsort.main(list(map(str, [model_file, tmp_path, "--out", tmp_path / "tracks.txt", *reid])))

    rows = np.loadtxt(tmp_path / "tracks.txt", delimiter=",")
    assert rows[:, :2].tolist() == [[2, 1], [3, 1], [4, 1], [6, 1], [7, 1], [9, 2]]
    ((x1, y1, x2, y2),) = PersonSearchInferencer(model_file).detect(video[1]).boxes
    np.testing.assert_allclose(rows[0, 2:6], [x1 + 1, y1 + 1, x2 - x1, y2 - y1], atol=0.1)


def test_with_no_appearance_model_whoever_returns_is_new(model_file, video):
    tracks = track(tracker_of(model_file, **{"model.tracker.reid": None}), video)
    assert [person for people in tracks for person in people.instances_id] == [0, 0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"mean": [120] * 3, "std": [58] * 3}, "normalised"),
        ({"pad_size_divisor": 100}, "resized"),
    ],
)
def test_frames_that_were_prepared_twice_are_refused(model_file, video, option, message):
    tracker = tracker_of(model_file, **{"model.data_preprocessor": option})
    with pytest.raises(UserError, match=message):
        list(track(tracker, video))


def test_the_threshold_follows_the_strangers_of_each_video(model_file, drawn, video):
    frames = [read_image(path) for path in sorted(drawn.glob("frames/c1s2_*"))[:8]]
    distances = []
    for found in map(PersonSearchInferencer(model_file).detect, frames):
        overlaps = box_iou(*[torch.tensor(found.boxes)] * 2)
        pairs = itertools.combinations(range(len(found)), 2)
        distances += [math.dist(*found.embeddings[[a, b]]) for a, b in pairs if not overlaps[a, b]]

    tracker = tracker_of(model_file, **{"model.tracker.false_match_rate": 0.2})
    list(track(tracker, frames))
    threshold = tracker.tracker.reid["match_score_thr"]
    assert threshold == pytest.approx(np.quantile(distances, 0.2), abs=1e-3)
    list(track(tracker, video[:2]))
    assert tracker.tracker.reid["match_score_thr"] == tracker.cfg.model.tracker.reid.match_score_thr
