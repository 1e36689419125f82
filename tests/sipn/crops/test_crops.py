import json

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner
from sklearn.metrics import average_precision_score

import mmps_tools.test
import mmps_tools.train
from mmps.errors import UserError
from mmps.toolbox.config import apply_options
from sipn.crops.metric import CropRetrievalMetric
from tests.crop_folders import CROPS, train_on_crops, write_crops


@pytest.fixture
def crops(tmp_path):
    return write_crops(tmp_path / "crops")


def figures_in(work):
    return json.loads((work / "metrics.json").read_text())


def test_the_example_learns_and_its_model_file_gives_the_same_figures(crops, tmp_path):
    idle = ["optim_wrapper.optimizer.lr=0", "train_cfg.max_epochs=1"]
    before = figures_in(train_on_crops(crops, tmp_path / "idle", *idle))
    after = figures_in(train_on_crops(crops, tmp_path / "work", "train_cfg.max_epochs=12"))
    assert after["reid/mAP"] > before["reid/mAP"] + 20

    model, places = tmp_path / "work/model.safetensors", ["--data-root", crops, "--work-dir"]
    mmps_tools.test.main(list(map(str, [CROPS, model, *places, tmp_path])))
    assert figures_in(tmp_path) == after


STOCK = """
_base_ = "mmpretrain::resnet/resnet18_8xb32_in1k.py"
custom_imports = dict(imports=["sipn.crops"])
custom_hooks = [dict(type="mmdet.PersonTableHook")]
model = dict(head=dict(_delete_=True, type="OIMCropHead", in_channels=64))
val_evaluator = test_evaluator = dict(_delete_=True, type="CropRetrievalMetric")
"""


def test_the_head_trains_in_a_stock_config_under_the_stock_runner(crops, tmp_path):
    (tmp_path / "stock.py").write_text(STOCK)
    cfg = Config.fromfile(tmp_path / "stock.py", format_python_code=False)
    ours = apply_options(Config.fromfile(CROPS), [f"data_root={crops}"])
    cfg.train_dataloader, cfg.val_dataloader = ours.train_dataloader, ours.test_dataloader
    cfg.model.backbone.update(stem_channels=8, base_channels=8)
    cfg.train_cfg.max_epochs, cfg.work_dir = 1, str(tmp_path)
    runner = Runner.from_cfg(cfg)
    model = runner.train().cpu()
    assert runner.message_hub.get_scalar("val/reid/mAP").current() > 0
    assert model.head.oim_head.memory.lookup_table.any(dim=1).tolist() == [True] * 18
    embeddings = model(torch.randn(2, 3, 128, 64), mode="tensor")
    torch.testing.assert_close(embeddings.norm(dim=1), torch.ones(2))


def test_the_metric_agrees_with_scikit_learn_and_skips_people_with_nobody_to_find():
    rng = np.random.default_rng(0)
    embeddings, people = rng.normal(size=(33, 4)), np.r_[np.arange(30) % 6, 9, -1, -1]
    precisions, firsts = [], []
    for query in range(30):
        others = np.arange(33) != query
        same, scores = people[others] == people[query], embeddings[others] @ embeddings[query]
        precisions.append(average_precision_score(same, scores))
        firsts.append(same[scores.argmax()])
    figures = CropRetrievalMetric().compute_metrics(list(zip(embeddings, people, strict=True)))
    assert figures["mAP"] == pytest.approx(100 * np.mean(precisions))
    assert figures["top1"] == pytest.approx(100 * np.mean(firsts))


@pytest.mark.parametrize(
    ("removed", "options", "message"),
    [
        ("train/*/*", [], "expected in train/PERSON/"),
        ("test/*/[123].png", [], "Nobody in the test set has two crops"),
        ("nothing", ["model.head.in_channels=7"], "gets 154 channels"),
    ],
)
def test_what_cannot_train_is_refused(crops, tmp_path, removed, options, message):
    for path in crops.glob(removed):
        path.unlink()
    with pytest.raises(UserError, match=message):
        train_on_crops(crops, tmp_path, *options)
    assert not list(tmp_path.glob("*.pth"))


def test_a_holdout_is_refused_where_it_would_change_nothing(tmp_path):
    with pytest.raises(UserError, match="no holdout"):
        mmps_tools.train.main([str(CROPS), "--holdout", "0.3", "--work-dir", str(tmp_path)])
