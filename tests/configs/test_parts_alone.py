"""Our parts in mmdet's own models, configs and loops, with none of our others."""

import copy
import shutil

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from PIL import Image

from benchmarks.examples import PARTS
from mmps.errors import UserError
from mmps.toolbox.config import read_config
from sipn.datasets.prw import read_prw
from sipn.models.pst_extractor import PSTRoIExtractor
from tests.configs.small import packed, plain_runner, small, stock
from tests.docs.pages import block_with

PAGE = "docs/detectors.md"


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


def test_the_metric_scores_any_boxes_and_embeddings(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny, "data/PRW")
    truth = {scene.path.name: scene.people.boxes for scene in read_prw(tiny, "test")}

    def detect(path):
        return torch.tensor(truth[path.name]), torch.ones(len(truth[path.name]))

    def embed(path, boxes):  # the colours of a shirt and of trousers
        crops = [Image.open(path).crop(box).resize((3, 8)) for box in boxes.tolist()]
        colours = np.array([np.array(crop)[[2, 5], 1] for crop in crops]).reshape(-1, 6)
        return torch.nn.functional.normalize(torch.tensor(colours - 128.0))

    names = {"detect": detect, "embed": embed}
    exec(block_with(PAGE, "offline_evaluate").text, names)
    assert names["figures"]["det/recall"] == 100
    assert names["figures"]["search/mAP"] > 90


def test_the_pst_takes_its_place_in_one_of_mmdets_whole_configs(tmp_path):
    (tmp_path / "mine.py").write_text(block_with(PAGE, "custom_imports").text)
    cfg = Config.fromfile(tmp_path / "mine.py")
    assert cfg.train_dataloader.dataset.type == "CocoDataset"
    assert type(MODELS.build(cfg.model.roi_head).bbox_roi_extractor) is PSTRoIExtractor


def test_two_whole_configs_as_bases_point_to_the_way_out(tmp_path):
    (tmp_path / "mine.py").write_text(
        '_base_ = ["mmps::sipn_prw_cpu.py", "mmps::examples/retinanet.py"]'
    )
    with pytest.raises(UserError, match=r"Duplicate key.*stock_detector"):
        read_config(tmp_path / "mine.py")
