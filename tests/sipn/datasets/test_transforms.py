import random

import numpy as np
import pytest
from mmdet.datasets import MultiImageMixDataset
from mmengine.dataset import BaseDataset, Compose
from PIL import Image, ImageOps

from benchmarks.examples import CONFIGS, DETECTORS
from mmps.errors import UserError
from mmps.toolbox.config import read_config

COLOURS = {2**62 + 1: (255, 0, 0), 0: (0, 255, 0), -1: (0, 0, 255)}


@pytest.fixture
def record(tmp_path):
    image, instances = Image.new("RGB", (200, 100)), []
    for place, (key, colour) in enumerate(COLOURS.items()):
        box = [10 + 65 * place, 20, 50 + 65 * place, 90]
        image.paste(colour, box)
        instances.append({"bbox": box, "bbox_label": key, "ignore_flag": 0})
    image.save(tmp_path / "a.png")
    return {"img_path": str(tmp_path / "a.png"), "instances": instances}


def run(record, *middle):
    steps = [{"type": "LoadScene"}, {"type": "LoadAnnotations"}, *middle]
    return Compose([*steps, {"type": "PackPersonSearchInputs"}])(dict(record))


@pytest.mark.parametrize(
    "transform",
    [
        {"type": "RandomFlip", "prob": 1.0},
        {"type": "RandomCrop", "crop_size": (100, 90)},
        {"type": "MinIoURandomCrop"},
        {"type": "RandomAffine", "max_translate_ratio": 0.3, "border_val": (0, 0, 0)},
    ],
    ids=lambda transform: transform["type"],
)
def test_each_key_stays_with_its_person(record, transform):
    np.random.seed(0)
    drop_slivers = {"type": "FilterAnnotations", "min_gt_bbox_wh": (20, 30)}
    checked = 0
    for packed in filter(None, (run(record, transform, drop_slivers) for _ in range(10))):
        truth = packed["data_samples"].gt_instances
        assert not truth.labels.any()
        for (x, y), key in zip(truth.bboxes.centers, truth.person_keys.tolist(), strict=True):
            assert tuple(packed["inputs"][:, int(y), int(x)].flip(0).tolist()) == COLOURS[key]
            checked += 1
    assert checked >= 10


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("mixing", ["Mosaic", "MixUp"])
def test_each_key_stays_with_its_person_when_frames_are_mixed(record, mixing, cached, tmp_path):
    # The same colours elsewhere, in another order, so that a label kept by position is wrong.
    ImageOps.mirror(Image.open(record["img_path"])).save(tmp_path / "b.png")
    mirrored = [
        {**one, "bbox": [200 - one["bbox"][2], 20, 200 - one["bbox"][0], 90]}
        for one in record["instances"][1:]
    ]
    loading = [{"type": "LoadScene"}, {"type": "LoadAnnotations"}]
    frames = BaseDataset(pipeline=loading, serialize_data=False, lazy_init=True)
    frames.data_list = [record, {"img_path": str(tmp_path / "b.png"), "instances": mirrored}]
    frames._fully_initialized = True
    steps = [
        {"type": "Cached" * cached + mixing, "img_scale": (200, 100), "pad_val": 0},
        {"type": "FilterAnnotations", "min_gt_bbox_wh": (6, 6), "keep_empty": False},
        {"type": "PackPersonSearchInputs"},
    ]
    mixed = MultiImageMixDataset(frames, steps)
    np.random.seed(0)
    random.seed(0)
    counts = []
    for packed in (mixed[index % 2] for index in range(20)):
        truth = packed["data_samples"].gt_instances
        for (x, y), key in zip(truth.bboxes.centers, truth.person_keys.tolist(), strict=True):
            pixel = packed["inputs"][:, int(y), int(x)].flip(0)
            assert pixel[COLOURS[key].index(255)] > 120  # MixUp shows each person at half strength
        counts.append(len(truth))
    assert max(counts) > len(COLOURS)


@pytest.mark.parametrize("name", DETECTORS)
def test_no_example_sees_a_crowd_but_each_sees_the_person_in_it(record, name):
    record["instances"] = [
        record["instances"][1],
        {"bbox": [-5, 0, 200, 100], "bbox_label": -1, "ignore_flag": 1},
    ]
    pipeline = Compose(read_config(CONFIGS[name]).train_dataloader.dataset.pipeline)
    np.random.seed(0)
    packed = pipeline(record)
    blue, green, red = packed["inputs"].amax(dim=(1, 2)).tolist()
    assert (red, green, blue) == (114, 255, 114)
    assert packed["data_samples"].gt_instances.person_keys.tolist() == [0]


def test_an_ignored_region_is_not_a_person(record):
    record["instances"][0]["ignore_flag"] = 1
    sample = run(record)["data_samples"]
    assert sample.gt_instances.person_keys.tolist() == [0, -1]
    assert len(sample.ignored_instances) == 1


def test_queries_are_resized_with_their_scene(record):
    record["query_boxes"] = np.array([[10.0, 20, 50, 90]])
    packed = run(record, {"type": "Resize", "scale": (100, 25)})
    assert packed["data_samples"].query_boxes.tolist() == [[5, 5, 25, 22.5]]


@pytest.mark.parametrize(
    "transform",
    [
        {"type": "RandomFlip", "prob": 1.0},
        {"type": "RandomCrop", "crop_size": (100, 50), "allow_negative_crop": True},
        {"type": "RandomCenterCropPad", "ratios": None, "border": None, "test_mode": True}
        | {"mean": [0, 0, 0], "std": [1, 1, 1], "to_rgb": True},
    ],
    ids=lambda transform: transform["type"],
)
def test_a_pipeline_that_would_leave_the_queries_behind_is_refused(record, transform):
    np.random.seed(0)
    record["img"] = np.zeros((100, 200, 3), np.float32)
    record["query_boxes"] = np.array([[10.0, 20, 50, 90]])
    steps = [{"type": "LoadScene"}, transform, {"type": "PackPersonSearchInputs"}]
    with pytest.raises(UserError, match="leave the query boxes behind"):
        Compose(steps)(record)


def test_an_image_unlike_its_annotated_size_gives_both_sizes(record):
    with pytest.raises(UserError, match="is 200x100, but is annotated as 100x200"):
        run(record | {"width": 100, "height": 200})
