import numpy as np
import pytest
from mmengine.dataset import Compose
from PIL import Image

from mmps.errors import UserError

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


def test_an_ignored_region_is_not_a_person(record):
    record["instances"][0]["ignore_flag"] = 1
    sample = run(record)["data_samples"]
    assert sample.gt_instances.person_keys.tolist() == [0, -1]
    assert len(sample.ignored_instances) == 1


def test_queries_are_resized_with_their_scene(record):
    record["query_boxes"] = np.array([[10.0, 20, 50, 90]])
    packed = run(record, {"type": "Resize", "scale": (100, 25)})
    assert packed["data_samples"].query_boxes.tolist() == [[5, 5, 25, 22.5]]


def test_an_image_unlike_its_annotated_size_gives_both_sizes(record):
    with pytest.raises(UserError, match="is 200x100, but is annotated as 100x200"):
        run(record | {"width": 100, "height": 200})
