import mmpretrain.models  # noqa: F401  (so that its parts are registered)
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from safetensors.torch import save_file

from mmps.errors import UserError
from mmps.toolbox.config import apply_options, nested_dicts, package_folder, read_config
from mmps.toolbox.stock import stock_detector
from mmps.toolbox.stored_config import checked_config
from tests.conftest import CONFIGS

CSPNEXT = {"type": "CSPNeXt", "deepen_factor": 0.1, "widen_factor": 0.125}


@pytest.mark.parametrize("pretrained", ["a/b", None])
def test_a_stock_detector_differs_only_in_where_its_weights_come_from(pretrained):
    name = "_base_/models/faster-rcnn_r50-caffe-c4.py"
    ours = stock_detector(name, pretrained)
    theirs = Config.fromfile(package_folder("mmdet") / ".mim/configs" / name).model
    sources = [
        [part.pop("init_cfg") for part in nested_dicts(m) if "init_cfg" in part]
        for m in (ours, theirs)
    ]
    assert sources[0] == [{"type": "StrictPretrained", "pretrained": pretrained}] * 2
    assert ours == theirs


def test_weights_reach_a_backbone_whose_config_has_none():
    cfg = apply_options(read_config(CONFIGS / "examples/rtmdet.py"), ["pretrained=w.pth"])
    assert cfg.model.detector.backbone.init_cfg.pretrained == "w.pth"
    assert stock_detector("yolox/yolox_s_8xb8-300e_coco.py", "a/b").backbone.init_cfg.pretrained


def test_an_unknown_config_is_named():
    with pytest.raises(UserError, match=r"mmdet has no config yolo/v99\.py"):
        stock_detector("yolo/v99.py", None)


def test_a_stock_backbone_keeps_every_pretrained_weight_or_raises(tmp_path):
    def initialised(source, **changes):
        start = {"type": "StrictPretrained", "pretrained": source and str(source)}
        backbone = MODELS.build(CSPNEXT | changes | {"init_cfg": start})
        backbone.init_weights()
        return backbone

    weights, file = MODELS.build(CSPNEXT).state_dict(), tmp_path / "w.safetensors"
    save_file(weights, file)
    torch.testing.assert_close(initialised(file).state_dict(), weights)
    save_file({f"backbone.{name}": weight for name, weight in weights.items()}, file)
    torch.testing.assert_close(initialised(file).state_dict(), weights)
    with pytest.raises(UserError, match="do not fit CSPNeXt"):
        initialised(file, widen_factor=0.25)
    with pytest.raises(UserError, match="There is no file"):
        initialised(tmp_path / "none.pth")
    with pytest.raises(UserError, match="nothing to freeze"):
        initialised(None, norm_eval=True)
    initialised(None)


def test_a_caffe_style_resnet_refuses_timms_weights():
    detector = stock_detector("fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py", "timm/resnet50.tv_in1k")
    with pytest.raises(UserError, match="caffe-style"):
        MODELS.build(detector.backbone | {"base_channels": 4}).init_weights()


def test_swin_starts_at_random_or_says_how_to_give_it_weights():
    name = "swin/retinanet_swin-t-p4-w7_fpn_1x_coco.py"
    MODELS.build(stock_detector(name, None).backbone | {"embed_dims": 6}).init_weights()
    with pytest.raises(UserError, match="type='Pretrained'"):
        stock_detector(name, "a/b")


@pytest.mark.parametrize(
    "name",
    [
        *("KnowledgeDistillationSingleStageDetector", "LAD", "GLIP", "BertModel"),
        *("mmpretrain.TIMMBackbone", "mmpretrain.HuggingFaceClassifier"),
        *("mmpretrain.ImageToImageRetriever", "mmpretrain.VQKD"),
    ],
)
def test_a_model_file_may_not_name_a_part_that_opens_files_as_it_is_built(name):
    assert MODELS.get(name)
    with pytest.raises(UserError, match="safe to build"):
        checked_config({"type": "PersonSearch", "detector": {"type": name}}, "file")
