"""Every example, through the commands that a user runs."""

import json

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.model import revert_sync_batchnorm

from benchmarks.examples import CONFIGS, DETECTORS, PARTS
from mmps.errors import UserError
from mmps.model_file import read_checkpoint, read_model
from mmps.toolbox.config import read_config, set_everywhere
from mmps_tools import test, train
from sipn.search import PersonSearchInferencer
from tests.configs.small import packed, plain_runner, run, small, stock
from tests.sipn.models.test_person_search import sample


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


@pytest.mark.parametrize("name", CONFIGS)
def test_an_example_names_no_download_but_hugging_faces(name):
    model = read_config(CONFIGS[name]).model
    assert "://" not in repr(model)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="it cannot skip a checkpoint's logs safely")
def test_a_checkpoint_of_mmengines_runner_with_cocos_classes_is_fine_tuned(tiny, tmp_path):
    cfg = small("retinanet")
    cfg.train_dataloader.dataset.data_root = str(tiny)
    plain_runner(cfg, tmp_path / "stock").train()
    checkpoint = tmp_path / "stock/epoch_1.pth"
    work = run(train, cfg, tmp_path, tiny, "--cfg-options", f"load_from={checkpoint}")
    name = "bbox_head.retina_cls.weight"
    before = read_checkpoint(checkpoint)["state_dict"][name]
    after = read_model(work / "model.safetensors").tensors[f"detector.{name}"]
    assert len(after) == 80 * 9
    assert 0 < (after - before).abs().max() < 1e-3


def test_a_stock_checkpoint_loads_where_a_pst_has_replaced_roi_align(tiny, tmp_path):
    weights = stock(small("faster_rcnn")).state_dict()
    torch.save({"state_dict": weights}, tmp_path / "stock.pth")
    cfg = small("pst_fpn")
    cfg.load_from = str(tmp_path / "stock.pth")
    trained = read_model(run(train, cfg, tmp_path, tiny) / "model.safetensors").tensors
    name = "roi_head.bbox_head.fc_cls.weight"
    torch.testing.assert_close(trained[f"detector.{name}"], weights[name], atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", DETECTORS)
def test_a_batch_with_nobody_gives_the_usual_losses_and_uses_every_parameter(name):
    model = revert_sync_batchnorm(MODELS.build(small(name).model))
    model.reid_head.oim_head.memory.reset(torch.tensor([10]))
    pixels = torch.randn(2, 3, 128, 128)
    samples = [[sample(keys), sample()] for keys in ([10], [])]
    for one in (*samples[0], *samples[1]):
        one.set_metainfo({"batch_input_shape": (128, 128)})
    usual, losses = (model.loss(pixels, batch) for batch in samples)
    model.parse_losses(losses)[0].backward()
    assert losses.keys() == usual.keys()
    grads = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    assert [name for name, grad in grads.items() if grad is None or not grad.isfinite().all()] == []


def test_only_class_0_is_a_person(tiny):
    cfg = small("faster_rcnn")
    set_everywhere(cfg, "num_classes", 3)
    cfg.model.detector.test_cfg.rcnn.max_per_img = 100
    model = MODELS.build(cfg.model).eval()
    with torch.no_grad():
        ours, theirs = (
            part.test_step(packed(cfg, tiny))[0].pred_instances for part in (model, model.detector)
        )
    assert 0 < len(ours) < len(theirs)
    assert torch.equal(ours.scores, theirs.scores[theirs.labels == 0])


@pytest.mark.parametrize(
    ("option", "meta", "message"),
    [
        ("num_classes=1", {}, r"does not fit the config's RetinaNet.*retina_cls.*num_classes=N"),
        ("num_classes=80", {"cfg": "backbone=dict(style='caffe')"}, "caffe-style ResNet"),
        ("model.detector.neck.num_outs=4", {}, r"neck\.fpn_convs\.4.* do not match"),
        ("load_from=None", {}, "A frozen detector needs trained weights"),
        ("model.reid_features=[backbone.stage1]", {}, r"backbone\.stage1.*backbone\.layer1"),
        ("model.reid_features=neck", {}, r"have strides \[8, 16, 32, "),
        ("model.reid_head.stripes=[(8,1),(8,1),(8,1)]", {}, r"have \[32, 64, 128\] channels"),
        ("model.person_score=1", {}, "between 0 and 1"),
    ],
)
def test_weights_or_settings_that_do_not_fit_are_an_error(option, meta, message, tiny, tmp_path):
    cfg = small("retinanet")
    torch.save({"state_dict": stock(cfg).state_dict(), "meta": meta}, tmp_path / "stock.pth")
    cfg.load_from, cfg.model.freeze_detector = str(tmp_path / "stock.pth"), True
    with pytest.raises(UserError, match=message):
        run(train, cfg, tmp_path, tiny, "--cfg-options", option)
