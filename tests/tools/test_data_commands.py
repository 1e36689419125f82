import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torchvision
from PIL import Image
from safetensors.torch import save_file
from scipy.io import loadmat, savemat

from mmps.errors import UserError
from mmps_tools import check, convert, evaluate, train
from mmps_tools import test as tester
from sipn.datasets.prw import read_prw
from sipn.evaluation.predictions import Predictions
from sipn.evaluation.protocols import Protocol
from sipn.evaluation.scoring import score
from tests.conftest import CONFIGS, DEMO
from tests.sipn.datasets.cuhk_layout import write_cuhk
from tests.sipn.evaluation.cases import random_predictions
from tests.tools.test_commands import TOOLS, call, figures


@pytest.fixture(scope="module")
def annotations(drawn, tmp_path_factory):
    root = tmp_path_factory.mktemp("annotations") / "data"
    return shutil.copytree(drawn, root, ignore=shutil.ignore_patterns("frames"))


def saved(folder, root, name="p.npz", seed=0, **kind):
    predictions = random_predictions(read_prw(root, "test"), seed, **kind)
    predictions.save(folder / name)
    return predictions


def details(folder):
    return json.loads((folder / "metrics_details.json").read_text())


def test_evaluating_needs_no_image_and_no_torch_and_writes_every_view(annotations, tmp_path):
    expected = score(read_prw(annotations, "test"), saved(tmp_path, annotations))
    arguments = [DEMO, "p.npz", "--data-root", annotations, "--out", "metrics.json"]
    command = [sys.executable, "-X", "importtime", TOOLS / "evaluate.py", *arguments]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"numpy", "torch"} == {"numpy"}

    assert figures(tmp_path) == expected
    (model,), mean_ap = details(tmp_path)["models"], expected["search/mAP"]
    with (tmp_path / "metrics_queries.csv").open() as file:
        assert np.mean([float(row["AP"]) for row in csv.DictReader(file)]) == pytest.approx(
            mean_ap, abs=1e-3
        )
    low, high = model["intervals"]["search/mAP"]
    assert low < mean_ap < high
    bands = [(band["search/mAP"], band["queries"]) for band in model["heights"] if band["queries"]]
    assert len(bands) > 1
    assert np.average([m for m, _ in bands], weights=[n for _, n in bands]) == pytest.approx(
        mean_ap
    )
    sampled = score(
        read_prw(annotations, "test"), Predictions.load(tmp_path / "p.npz"), Protocol(10)
    )
    curve = {row["frames"]: row["search/mAP"] for row in model["galleries"]}
    assert curve == pytest.approx({10: sampled["search/mAP"], 39: mean_ap})
    assert all(Image.open(tmp_path / f"metrics_{plot}.png").width for plot in ("cmc", "gallery"))


@pytest.mark.parametrize(("noise", "verdict"), [(0.1, "more than noise"), (1, "within noise")])
def test_two_files_are_said_to_differ_only_if_they_do(
    annotations, tmp_path, capsys, noise, verdict
):
    saved(tmp_path, annotations, "a.npz")
    saved(tmp_path, annotations, "$b_^$.npz", seed=1, noise=noise)
    files = [tmp_path / "a.npz", tmp_path / "$b_^$.npz"]
    call(evaluate, DEMO, *files, "--data-root", annotations, "--out", tmp_path / "metrics.json")
    first, second = (model["figures"]["search/mAP"] for model in details(tmp_path)["models"])
    assert details(tmp_path)["difference"]["search/mAP"]["points"] == pytest.approx(second - first)
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("search/mAP")]
    assert rows[-1].endswith(verdict)


@pytest.mark.parametrize(
    ("config", "flags", "protocol"),
    [
        ("sipn_prw", [], Protocol("whole")),
        ("sipn_prw", ["--protocol", "apart", "--context"], Protocol("apart", context=(30, 4))),
        ("sipn_prw_paper", [], Protocol("whole", flat_iou=True)),
        ("sipn_prw_paper", ["--protocol", 20, "--no-flat-iou"], Protocol(20)),
    ],
)
def test_the_protocol_is_the_configs_unless_flags_change_it(
    annotations, tmp_path, config, flags, protocol
):
    expected = score(read_prw(annotations, "test"), saved(tmp_path, annotations), protocol)
    options = ["--data-root", annotations, "--out", tmp_path / "metrics.json", *flags]
    call(evaluate, CONFIGS / f"{config}.py", tmp_path / "p.npz", *options)
    assert figures(tmp_path) == expected


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("sipn_prw_paper", ["--protocol", 1000], "more than the 39"),
        ("sipn_prw", ["--protocol", "cross-camera"], "two cameras"),
        ("sipn_prw", ["--holdout", 0.3], "p.npz. The predictions leave out"),
        ("sipn_prw", ["--out", "p.npz"], "ends in .json"),
        ("sipn_cuhk_sysu", [], "CUHK-SYSU is expected in"),
        ("salr_viper", [], "Give a SIPN config"),
    ],
)
def test_an_evaluation_that_cannot_be_made_writes_nothing(
    annotations, tmp_path, monkeypatch, config, flags, message
):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, annotations)
    options = ["--data-root", annotations, "--out", "metrics.json", *flags]
    with pytest.raises(UserError, match=message):
        call(evaluate, CONFIGS / f"{config}.py", "p.npz", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["p.npz"]


def test_true_boxes_are_embedded_by_test_and_score_the_same_in_evaluate(
    model_file, drawn, tmp_path
):
    flags = ["--data-root", drawn, "--true-boxes", "--protocol", 20]
    call(tester, DEMO, model_file, *flags, "--work-dir", tmp_path, "--out", tmp_path / "p.npz")
    call(evaluate, DEMO, tmp_path / "p.npz", *flags, "--out", tmp_path / "again/metrics.json")
    assert figures(tmp_path) == figures(tmp_path / "again")
    assert figures(tmp_path)["det/AP"] == 100 and figures(tmp_path)["search/mAP"] > 80


def test_check_counts_the_dataset_and_draws_it(tiny, tmp_path, capsys):
    call(check, CONFIGS / "sipn_prw_paper.py", "--data-root", tiny, "--work-dir", tmp_path)
    rows = {line[:27].strip(): line[27:].split() for line in capsys.readouterr().out.splitlines()}
    boxes = np.vstack([loadmat(path)["box_new"] for path in tiny.glob("annotations/c1s1*")])
    assert rows["Frames"] == ["12", "6"]
    assert int(rows["People"][0]) == len(set(boxes[:, 0]) - {-2})
    assert int(rows["Sightings"][0]) == (boxes[:, 0] >= 0).sum()
    height = int(rows["At the training resolution"][1].split("x")[1])
    assert height == pytest.approx(np.median(boxes[:, 4]) * 600 / 192, abs=1)
    assert Image.open(tmp_path / "samples.png").height > 4 * 600


def leak_a_frame(root):
    shutil.copy(root / "frames/c1s1_000025.jpg", root / "frames/c1s2_000050.jpg")


def leak_a_person(root):
    person = float((root / "query_info.txt").read_text().split()[0])
    savemat(root / "annotations/c1s1_000025.jpg.mat", {"box_new": [[person, 5, 5, 20, 50]]})


@pytest.mark.parametrize("tool", [check, train], ids=["check", "train"])
@pytest.mark.parametrize(
    ("leak", "message"), [(leak_a_frame, "Frames in both"), (leak_a_person, "People queried in")]
)
def test_a_leak_fails_the_check_and_stops_training(tiny_copy, tmp_path, tool, leak, message):
    leak(tiny_copy)
    with pytest.raises(UserError, match=f"{message} .*: 1, such as .*c1s1_000025.jpg"):
        call(tool, DEMO, "--data-root", tiny_copy, "--work-dir", tmp_path / "work")
    assert not list(tmp_path.glob("work/*.pth"))


def test_training_asks_for_the_images(annotations, tmp_path):
    with pytest.raises(UserError, match="There is no image"):
        call(train, DEMO, "--data-root", annotations, "--work-dir", tmp_path)


@pytest.fixture(scope="module")
def layouts(drawn, tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("layouts")
    write_cuhk(tiny, root / "cuhk")
    lines = ["image,person_id,x1,y1,x2,y2"]
    for n, scene in enumerate(read_prw(drawn, "train")[:40]):
        lines.append(",".join(map(str, [scene.name, n // 2, *scene.people.boxes[0]])))
    (root / "a.csv").write_text("\n".join(lines))
    call(convert, "csv", root / "a.csv", "--images", drawn, "--out", root / "custom", "--test", 0.1)
    save_file(torchvision.models.densenet121().state_dict(), root / "w.safetensors")
    return root


@pytest.mark.parametrize(
    "name", ["cuhk_sysu", "cuhk_sysu_cpu", "cuhk_sysu_paper", "custom", "custom_cpu"]
)
def test_each_config_trains_on_its_layout(layouts, tmp_path, name):
    options = [f"pretrained={layouts / 'w.safetensors'}", "train_cfg.max_epochs=1"]
    options += ["train_dataloader.dataset.indices=2", "train_dataloader.num_workers=0"]
    for part in ["train", "test"] + ["val"] * name.startswith("custom"):
        options.append(f"{part}_dataloader.dataset.pipeline.{1 + (part == 'train')}.scale=(96,72)")
    if name.endswith("paper"):
        options.append("model.test_cfg.rpn.max_per_img=8")
    folders = ["--data-root", layouts / name.split("_")[0], "--work-dir", tmp_path]
    call(train, CONFIGS / f"sipn_{name}.py", *folders, "--cfg-options", *options)
    (log,) = tmp_path.glob("*/*.log")
    expected = "whole" if name.startswith("custom") else "gallery of 100"
    assert f"Protocol: {expected}{', flat IoU' * name.endswith('paper')}\n" in log.read_text()
    assert "search/mAP" in figures(tmp_path)
