"""Every example, through the commands that a user runs."""

import copy
import json

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import revert_sync_batchnorm

from benchmarks.examples import DETECTORS, PARTS
from mmps.model_file import read_model
from mmps.toolbox.config import set_everywhere
from mmps_tools import test, train
from sipn.search import PersonSearchInferencer
from tests.configs.small import small


def run(command, cfg, folder, data, *more):
    cfg.dump(folder / "config.py")
    places = ["--data-root", data, "--work-dir", folder / command.__name__]
    command.main([str(argument) for argument in (folder / "config.py", *places, *more)])
    return folder / command.__name__


def stock(cfg):
    detector = revert_sync_batchnorm(MODELS.build(copy.deepcopy(cfg.model.detector)))
    detector.init_weights()
    return detector.eval()


def packed(cfg, data):
    frame = {"img_path": str(data / "query.jpg"), "instances": []}
    return pseudo_collate([Compose(cfg.test_dataloader.dataset.pipeline)(frame)])


@pytest.mark.parametrize("name", [*DETECTORS, *PARTS, "resnet34"])
def test_an_example_trains_exports_tests_and_searches(name, tiny, tmp_path):
    cfg = small(name)
    cfg.model.person_score = 1e-4  # so that the untrained detector's boxes count
    work = run(train, cfg, tmp_path, tiny)
    model = work / "model.safetensors"
    again = run(test, cfg, tmp_path, tiny, model, "--out", tmp_path / "p.npz")
    figures = [json.loads((folder / "metrics.json").read_text()) for folder in (work, again)]
    assert figures[0] == figures[1]

    scored = np.load(tmp_path / "p.npz")
    frame = tiny / "frames" / scored["images"][scored["query_image"][0]]
    embedding = PersonSearchInferencer(model).embed(frame, scored["query_box"][0])
    np.testing.assert_allclose(embedding, scored["query_embedding"][0], atol=1e-3)


@pytest.mark.parametrize("name", DETECTORS)
def test_a_frozen_stock_checkpoint_keeps_its_weights_and_its_boxes(name, tiny, tmp_path):
    cfg = small(name)
    set_everywhere(cfg, "num_classes", 1)  # of 80, an untrained detector may never name class 0
    detector = stock(cfg)
    torch.save({"state_dict": detector.state_dict(), "meta": {}}, tmp_path / "stock.pth")
    cfg.model.detector.backbone.init_cfg = {"type": "StrictPretrained", "pretrained": "not/needed"}
    options = [f"load_from={tmp_path / 'stock.pth'}", "model.freeze_detector=True"]
    work = run(train, cfg, tmp_path, tiny, "--cfg-options", *options)

    stored = read_model(work / "model.safetensors")
    for key, weight in detector.state_dict().items():
        assert torch.equal(stored.tensors[f"detector.{key}"], weight), key
    assert stored.tensors["reid_head.roi_extractor.theta_layer.weight"].any()  # it starts at 0

    model = revert_sync_batchnorm(MODELS.build(cfg.model)).eval()
    model.load_state_dict(stored.tensors, strict=False)
    with torch.no_grad():
        ours, theirs = (m.test_step(packed(cfg, tiny))[0].pred_instances for m in (model, detector))
    assert len(theirs) > 0
    inside = theirs.bboxes.clamp(min=0).minimum(torch.tensor([256, 192] * 2))
    torch.testing.assert_close(ours.bboxes, inside)
    torch.testing.assert_close(ours.scores, theirs.scores ** (0.5 if name == "fcos" else 1))
