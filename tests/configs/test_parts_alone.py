"""Our parts in mmdet's own models, configs and loops, with none of our others."""

import copy
import re

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from PIL import Image

from benchmarks.examples import PARTS, ROOT, fit_to_frames
from mmps.errors import UserError
from mmps.model_file import read_model
from mmps.toolbox.config import read_config, set_everywhere
from mmps_tools import train
from sipn.datasets.prw import read_prw
from sipn.models.pst_extractor import PSTRoIExtractor
from sipn.search import PersonSearchInferencer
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
    truth = {scene.path: scene.people.boxes for scene in read_prw(tiny, "test")}

    def detect(path):
        return torch.tensor(truth[path]), torch.ones(len(truth[path]))

    def embed(path, boxes):  # the colours of a shirt and of trousers
        crops = [Image.open(path).crop(box).resize((3, 8)) for box in boxes.tolist()]
        colours = np.array([np.array(crop)[[2, 5], 1] for crop in crops]).reshape(-1, 6)
        return torch.nn.functional.normalize(torch.tensor(colours - 128.0))

    names = {"data_root": str(tiny), "detect": detect, "embed": embed}
    exec(documented("offline_evaluate"), names)
    assert names["figures"]["det/recall"] == 100
    assert names["figures"]["search/mAP"] > 90


def documented(word):
    """Return the example on the page about detectors that holds ``word``."""
    page = (ROOT / "docs/detectors.md").read_text()
    (code,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.S) if word in code]
    return code


def test_the_pst_takes_its_place_in_one_of_mmdets_whole_configs(tmp_path):
    (tmp_path / "mine.py").write_text(documented("custom_imports"))
    cfg = Config.fromfile(tmp_path / "mine.py")
    assert cfg.train_dataloader.dataset.type == "CocoDataset"
    assert type(MODELS.build(cfg.model.roi_head).bbox_roi_extractor) is PSTRoIExtractor


def test_a_detector_that_we_ship_no_example_for_searches(tiny, tmp_path):
    (tmp_path / "mine.py").write_text(documented("yolox"))
    cfg = read_config(tmp_path / "mine.py")
    fit_to_frames(cfg, (128, 96))
    cfg.train_dataloader.dataset.indices = 4
    set_everywhere(cfg, "num_workers", 0)
    work = run(train, cfg, tmp_path, tiny, "--cfg-options", "train_cfg.max_epochs=1")
    searcher = PersonSearchInferencer(work / "model.safetensors")
    assert searcher.embed(tiny / "query.jpg", [10, 10, 40, 90]).shape == (256,)


def test_a_config_elsewhere_inherits_ours_and_mmdets(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(documented("_base_.model"))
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
