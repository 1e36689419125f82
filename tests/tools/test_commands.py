import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file

import mmps_tools.search
import mmps_tools.test
import mmps_tools.train
from mmps.errors import UserError
from sipn.datasets.prw import read_prw
from sipn.evaluation.predictions import Predictions
from sipn.evaluation.scoring import score
from sipn.search import PersonSearchInferencer
from tests.conftest import CONFIGS, DEMO

TOOLS = CONFIGS.parent / "tools"


def call(tool, *arguments):
    tool.main([str(argument) for argument in arguments])


def figures(work):
    return json.loads((work / "metrics.json").read_text())


def test_training_learns_to_find_people_it_has_not_seen(trained):
    names = ["search/mAP", "search/top1", "search/top5", "search/top10", "det/recall", "det/AP"]
    assert list(figures(trained)) == names
    assert min(figures(trained).values()) > 80


def test_flags_reach_our_metric_in_a_list_of_several(model_file, tiny, tmp_path):
    metrics = [{"type": "DumpResults", "out_file_path": str(tmp_path / "all.pkl")}]
    metrics.append({"type": "PersonSearchMetric", "protocol": {"context": True}})
    (config := tmp_path / "two.py").write_text(f"_base_ = '{DEMO}'\ntest_evaluator = {metrics}")
    flags = ["--flat-iou", "--no-adapt", "--out", tmp_path / "p.npz"]
    call(mmps_tools.test, config, model_file, "--data-root", tiny, "--work-dir", tmp_path, *flags)
    protocol = json.loads((tmp_path / "metrics_about.json").read_text())["protocol"]
    assert protocol["flat_iou"] and protocol["context"]
    assert (tmp_path / "p.npz").exists() and (tmp_path / "all.pkl").exists()


def test_the_exported_model_scores_the_same_and_its_predictions_do_too(trained, drawn, tmp_path):
    out, shown = tmp_path / "new" / "p.npz", tmp_path / "shown"
    options = ["--data-root", drawn, "--work-dir", tmp_path, "--out", out, "--show-dir", shown]
    call(mmps_tools.test, DEMO, trained / "model.safetensors", *options)

    assert figures(tmp_path) == figures(trained)
    scenes, predictions = read_prw(drawn, "test"), Predictions(**np.load(out))
    assert predictions.images.tolist() == [scene.name for scene in scenes]
    assert score(scenes, predictions) == figures(trained)
    assert len(list(shown.iterdir())) == len(scenes)
    found = PersonSearchInferencer(trained / "model.safetensors").detect(scenes[0].path)
    scored = (predictions.det_image == 0) & (predictions.det_score >= 0.5)
    np.testing.assert_allclose(found.embeddings, predictions.det_embedding[scored], atol=1e-5)


def test_no_adapt_and_a_work_dir_option_hold_over_the_defaults(
    model_file, tiny, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sipn.evaluation.metric.adapted", lambda results: results)
    options = ["--no-adapt", "--cfg-options", "test_evaluator.adapt=True", "work_dir=own"]
    call(mmps_tools.test, DEMO, model_file, "--data-root", tiny, *options)
    assert not json.loads(Path("own/metrics_about.json").read_text())["adapted"]


def test_search_writes_its_hits_and_says_where(model_file, drawn, tmp_path, capsys):
    gallery = sorted(drawn.glob("frames/c1s2_*"))
    options = ["--gallery", *gallery, "--out-dir", tmp_path, "--top-k", 3]
    options += ["--box", *(drawn / "query_box.txt").read_text().split()]
    call(mmps_tools.search, model_file, drawn / "query.jpg", *options)
    assert len(json.loads((tmp_path / "hits.json").read_text())) == 3
    assert str(tmp_path / "hits.png") in capsys.readouterr().out


@pytest.mark.parametrize("name", ["sipn_prw", "sipn_prw_cpu", "sipn_prw_paper"])
def test_each_shipped_config_trains_exports_and_searches(name, tiny, tmp_path):
    save_file(torchvision.models.densenet121().state_dict(), tmp_path / "w.safetensors")
    config = tmp_path / "short.py"
    config.write_text(f"""
_base_ = {str(CONFIGS / f"{name}.py")!r}
_resize = dict(type="Resize", scale=(128, 96), keep_ratio=True)
_base_.train_dataloader.dataset.pipeline[2] = _resize
_base_.test_dataloader.dataset.pipeline[1] = _resize
train_dataloader = dict(dataset=dict(indices=2))
train_cfg = dict(max_epochs=1)
""")
    options = ["--work-dir", tmp_path / "work", "--auto-scale-lr", "--data-root", tiny]
    pretrained = f"pretrained={tmp_path / 'w.safetensors'}"
    call(mmps_tools.train, config, *options, "--cfg-options", pretrained)

    assert "search/mAP" in figures(tmp_path / "work")
    search = PersonSearchInferencer(tmp_path / "work" / "model.safetensors")
    embedding = search.embed(tiny / "query.jpg", [10, 10, 50, 110])
    assert np.linalg.norm(embedding) == pytest.approx(1)


@pytest.mark.parametrize(
    "command",
    [[sys.executable, TOOLS / "train.py"], [Path(sys.executable).with_name("mmps"), "train"]],
    ids=["script", "mmps"],
)
def test_with_no_data_training_says_where_prw_goes(command, tmp_path):
    result = subprocess.run(
        [*command, CONFIGS / "sipn_prw.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert result.stderr.startswith("error: PRW is expected in data/PRW")
    assert "query_info.txt" in result.stderr
    assert len((result.stdout + result.stderr).splitlines()) < 12


def test_a_model_is_tested_as_it_was_trained_whatever_the_config_says(trained, drawn, tmp_path):
    arguments = [CONFIGS / "sipn_prw_cpu.py", trained / "model.safetensors", "--data-root", drawn]
    call(mmps_tools.test, *arguments, "--work-dir", tmp_path)
    assert figures(tmp_path) == figures(trained)
    change = ["--cfg-options", "model.detector.test_cfg.rcnn.max_per_img=1"]
    call(mmps_tools.test, *arguments, "--work-dir", tmp_path, *change)
    assert figures(tmp_path)["det/recall"] < 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--holdout", 0.3], "has seen these frames"),
        (["--show-dir", "frames"], "would replace the test images"),
        (["--cfg-options", "model.reid_head.oim_head.embed_dim=8"], "does not fit"),
    ],
)
def test_a_test_that_would_mislead_or_destroy_is_refused(
    model_file, drawn, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(drawn)
    with pytest.raises(UserError, match=message):
        call(
            mmps_tools.test, DEMO, model_file, "--data-root", ".", "--work-dir", tmp_path, *options
        )


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        (mmps_tools.train, ["none.py"], "no config none.py"),
        (mmps_tools.train, [DEMO, "--amp-dtype", "float16"], "needs CUDA"),
        (mmps_tools.train, [DEMO, "--launcher", "pytorch"], "that torchrun"),
        (mmps_tools.train, [DEMO, "--cfg-options", "epochs"], "key=value"),
        (mmps_tools.train, [DEMO, "--work-dir", DEMO / "work"], "Cannot write"),
        (mmps_tools.test, [DEMO, "m.pth", "--show"], "needs a screen"),
        (mmps_tools.test, [DEMO, "m.pth", "--out", "m.pth"], "must end in .npz"),
        (mmps_tools.test, [DEMO, "m.pth", "--tta"], "Leave out --tta"),
        (mmps_tools.train, [CONFIGS / "_base_/prw.py"], "sets no model"),
        (mmps_tools.train, [DEMO, "--cfg-options", "train_cfg.max_epoch=2"], "'max_epoch'"),
        (mmps_tools.train, [DEMO, "--cfg-options", "train_cfg.max_epochs.x=2"], "does not fit"),
        (mmps_tools.train, [DEMO, "--cfg-options", "data_root=2024"], "expected in 2024"),
    ],
)
def test_what_cannot_work_is_refused_at_once(tool, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(sys, "platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(UserError, match=message):
        call(tool, *arguments)
