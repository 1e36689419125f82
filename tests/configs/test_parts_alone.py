"""Our parts in mmdet's own models, configs and loops, with none of our others."""

import copy

import numpy as np
import pytest
import torch
from mmdet.registry import DATASETS
from mmengine.evaluator import Evaluator
from PIL import Image

from benchmarks.examples import PARTS
from mmps.errors import UserError
from mmps.model_file import read_model
from mmps.toolbox.config import read_config
from mmps_tools import train
from sipn.datasets.dataset import scenes_of
from tests.configs.small import narrowed, packed, plain_runner, run, small, stock


@pytest.mark.parametrize("name", ["pst_fpn", "pst_c4"])
def test_a_new_pst_gives_the_detections_of_one_sample_roi_align(name, tiny):
    cfg = small(name)
    cfg.model.detector.test_cfg.rcnn.max_per_img = 200
    aligned = copy.deepcopy(cfg)
    extractor = aligned.model.detector.roi_head.bbox_roi_extractor
    layer = {"type": "RoIAlign", "output_size": extractor.pop("output_size"), "sampling_ratio": 1}
    extractor.update(type="SingleRoIExtractor", roi_layer=layer)
    theirs, ours = stock(aligned), stock(cfg)
    assert not ours.load_state_dict(theirs.state_dict(), strict=False).unexpected_keys

    with torch.no_grad():
        found = [model.test_step(packed(cfg, tiny))[0].pred_instances for model in (ours, theirs)]
    # Scores a rounding error apart may swap places, so pair each box with its twin.
    rows = [torch.column_stack([f.bboxes, f.labels, 1e3 * f.scores]).double() for f in found]
    assert len(rows[0]) == len(rows[1]) > 20
    assert torch.cdist(*rows).amin(dim=1).max() < 0.01


@pytest.mark.parametrize("name", PARTS)
def test_a_part_trains_in_a_plain_detector_under_mmengines_runner(name, tiny, tmp_path):
    cfg = small(name)
    cfg.train_dataloader.dataset.data_root = str(tiny)
    runner = plain_runner(cfg, tmp_path)
    model = runner.train()
    part = model.backbone if name == "densenet_fpn" else model.roi_head.bbox_roi_extractor
    assert type(model).__name__ == "FasterRCNN"
    moments = [runner.optim_wrapper.optimizer.state[p]["exp_avg"] for p in part.parameters()]
    assert moments
    assert all(moment.any() and moment.isfinite().all() for moment in moments)


def test_the_metric_scores_any_boxes_and_embeddings(tiny):
    def embed(image, boxes):  # the colours of a shirt and of trousers
        crops = [image.crop(tuple(box)).resize((3, 8), Image.Resampling.BOX) for box in boxes]
        colours = np.array([np.array(crop)[[2, 5], 1] for crop in crops]).reshape(-1, 6)
        return torch.nn.functional.normalize(torch.tensor(colours - 128.0))

    samples = []
    dataset = DATASETS.build({"type": "PRWDataset", "data_root": str(tiny), "split": "test"})
    for scene in scenes_of(dataset):
        image, boxes = Image.open(scene.path), torch.tensor(scene.people.boxes)
        found = {"bboxes": boxes, "scores": torch.ones(len(boxes))}
        samples.append(
            {
                "scene": scene,
                "pred_instances": found | {"embeddings": embed(image, boxes.tolist())},
                "query_embeddings": embed(image, scene.queries.boxes),
            }
        )
    figures = Evaluator({"type": "PersonSearchMetric"}).offline_evaluate(samples)
    assert figures["det/recall"] == 100
    assert figures["search/mAP"] > 90


OUTSIDE = """
_base_ = ["mmps::_base_/any_detector.py", "mmdet::_base_/models/retinanet_r50_fpn.py"]
model = dict(
    _delete_=True,
    type="PersonSearch",
    detector=_base_.model,
    reid_head=dict(
        type="RoIReIDHead",
        roi_extractor=dict(type="PSTRoIExtractor", output_size=(16, 8), featmap_strides=[8]),
        stripes=[(256, 8)],
        oim_head=dict(type="OIMHead", standardize=True, scale=10),
    ),
)
"""


def test_a_config_elsewhere_inherits_ours_and_mmdets(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OUTSIDE)
    cfg = narrowed(read_config(tmp_path / "mine.py"))
    work = run(train, cfg, tmp_path, tiny)
    assert read_model(work / "model.safetensors").description["model"]["detector"]["type"] == (
        "RetinaNet"
    )
    assert (work / "metrics.json").is_file()


def test_two_whole_configs_as_bases_point_to_the_way_out(tmp_path):
    (tmp_path / "mine.py").write_text(
        '_base_ = ["mmps::sipn_prw_cpu.py", "mmps::examples/retinanet.py"]'
    )
    with pytest.raises(UserError, match=r"Duplicate key.*stock_detector"):
        read_config(tmp_path / "mine.py")
