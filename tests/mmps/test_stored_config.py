"""Nothing in a model file runs. Each payload would only make a file or folder called `ran`."""

import ast
import importlib.util
import os
import re
from pathlib import Path

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.model import BaseModule

import salr.register  # noqa: F401
from mmps.errors import UserError
from mmps.model_file import read_model, write_model
from mmps.toolbox.config import package_folder, read_config
from mmps.toolbox.safe_parts import SAFE_MODULES
from mmps.toolbox.stored_config import checked_config, network_settings
from mmps_tools import export, index, search, test
from sipn.search import PersonSearchInferencer
from sipn.tracking import TrainedDetector
from tests.fixtures.make import CONFIG
from tests.mmps.test_model_file import Payload

ROOT = Path(__file__).parents[2]
KEPT = ROOT / "tests/fixtures/format_1"
SCENES, QUERY = KEPT / "scenes", KEPT / "scenes/query.jpg"
STOCK = """atss/atss_r50_fpn_1x_coco centernet/centernet_r18_8xb16-crop512-140e_coco
    dino/dino-4scale_r50_8xb2-12e_coco gfl/gfl_r50_fpn_1x_coco yolox/yolox_s_8xb8-300e_coco
    sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco ssd/ssd300_coco fpg/retinanet_r50_fpg_crop640_50e_coco
    swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco"""
OPENERS = {
    "python": PersonSearchInferencer,
    "deepsort": TrainedDetector,
    "search": lambda m: search.main([m, str(QUERY), "--gallery", str(QUERY), "--out-dir", "o"]),
    "index": lambda m: index.main([m, str(QUERY), "--out", "a.db"]),
    "export": lambda m: export.main([m]),
    "test": lambda m: test.main([str(CONFIG), m, "--data-root", str(SCENES)]),
}


@pytest.fixture(autouse=True)
def nothing_ran(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not (tmp_path / "ran").exists()


def with_detector(**settings):
    stored = read_model(KEPT / "sipn.safetensors")
    stored.description["model"]["detector"].update(settings)
    write_model("m.safetensors", stored)
    return "m.safetensors"


@pytest.mark.parametrize("opener", OPENERS)
def test_no_way_of_opening_a_model_runs_what_it_holds(opener):
    if opener == "export":
        pytest.importorskip("onnxruntime")
    torch.save({"state_dict": {}, "meta": Payload("ran")}, "m.pth")
    with pytest.raises(UserError, match=r"m\.pth.*could run code"):
        OPENERS[opener]("m.pth")
    with pytest.raises(UserError, match=r"m\.safetensors.*safe to build"):
        OPENERS[opener](with_detector(neck={"type": "os.mkdir", "path": "ran"}))


@pytest.mark.parametrize(
    "neck",
    [
        [["type", "os.mkdir"], ["path", "ran"]],
        {"type": "FPN", "x', open('ran', 'w'), 'y": 1},
        {"type": "FPN", "text": "{{$NOTHING:x}}"},
    ],
    ids=["pairs", "a key that is Python", "a text that mmengine expands"],
)
def test_a_name_cannot_be_smuggled_past_the_check(neck):
    with pytest.raises(UserError, match=r"m\.safetensors is damaged"):
        OPENERS["test"](with_detector(neck=neck))


@pytest.mark.parametrize("opener", ["python", "test"])
def test_a_part_that_looks_up_an_argument_finds_only_safe_parts(opener, monkeypatch):
    class Looker(BaseModule):
        def __init__(self, kind, **settings):
            MODELS.build({"type": kind, **settings})

    monkeypatch.setitem(MODELS.module_dict, "Looker", Looker)
    MODELS.build({"type": "Looker", "kind": "os.mkdir", "path": "from a config"})
    assert os.listdir() == ["from a config"]  # noqa: PTH208
    with pytest.raises(UserError, match=r"m\.safetensors.*os\.mkdir is not in"):
        OPENERS[opener](with_detector(neck={"type": "Looker", "kind": "os.mkdir", "path": "ran"}))


def test_stock_parts_are_given_no_weights_to_fetch_or_unpickle():
    sources = {"pretrained": "m.pth", "init_cfg": {"type": "Pretrained", "checkpoint": "m.pth"}}
    checked = checked_config({"type": "ResNet", **sources}, "file")
    assert checked == {"type": "ResNet", "pretrained": None, "init_cfg": None}


def test_a_part_is_refused_for_not_being_listed(monkeypatch):
    added = type("Added", (BaseModule,), {"__module__": "mmdet.models.detectors.added"})
    monkeypatch.setitem(MODELS.module_dict, "Added", added)
    monkeypatch.setitem(MODELS.module_dict, "Own", type("Own", (MODELS.get("LAD"),), {}))
    for name in (
        "Added",
        "Own",
        "LoadImageFromNDArray",
        "mmpretrain.VQAGenerationHead",
        "mmpretrain.torchvision/Resize",
    ):
        with pytest.raises(UserError, match="safe to build"):
            checked_config({"type": name}, "file")


def test_the_stock_image_loader_is_refused_with_the_name_of_ours():
    with pytest.raises(UserError, match="with LoadScene"):
        checked_config({"type": "LoadImageFromFile"}, "file")


def test_no_listed_module_opens_imports_or_evaluates_anything():
    risky = re.compile(
        r"(eval|exec|open|__import__|import_module|get_model|.*\.(fromfile|download|system|load)"
        r"|.*(from_pretrained|create_model|load_checkpoint|load_url))"
    )
    found = set()
    for name in (name for name in SAFE_MODULES if not name.startswith("torch.")):
        origin = Path(importlib.util.find_spec(name).origin)
        for path in origin.parent.rglob("*.py") if origin.stem == "__init__" else [origin]:
            if not re.search(r"(?<![.\w])(eval|exec|open)\(|load|_model\(|from_?(pre|file)|import_",
                             text := path.read_text(encoding="utf-8")):  # fmt: skip
                continue
            for function in ast.walk(ast.parse(text)):
                # Opening a model never calls init_weights with a source of weights.
                if isinstance(function, ast.FunctionDef) and function.name != "init_weights":
                    calls = (ast.unparse(n.func) for n in ast.walk(function) if type(n) is ast.Call)
                    found |= {(function.name, call) for call in calls if risky.fullmatch(call)}
    assert found == {("batched_nms", "eval")}  # of a `type`, which is checked


def test_every_shipped_config_and_ordinary_stock_detectors_may_be_stored():
    paths = [*ROOT.glob("configs/sipn*.py"), *ROOT.glob("configs/[ae]*/*.py")]
    for path in (p for p in paths if not p.stem.startswith(("salr", "deepsort", "_"))):
        cfg = read_config(path)
        described = {"model": cfg.model, "pipeline": cfg.test_dataloader.dataset.pipeline}
        assert network_settings(described, path).model.type == cfg.model.type
    for name in STOCK.split():
        model = Config.fromfile(package_folder("mmdet") / f".mim/configs/{name}.py").model
        assert checked_config(model, name).type == model.type
