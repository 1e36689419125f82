import subprocess
import sys

import pytest
import torch
from mmcv import ops
from mmengine.config import Config

from mmps.errors import UserError
from mmps.model_file import StoredModel, read_model, write_model
from mmps.toolbox.config import apply_options, read_config
from mmps.toolbox.stored_config import checked_config
from sipn.ops import affine_roi_sample
from tests.conftest import CONFIGS

stand_in_only = pytest.mark.skipif(hasattr(sys.modules["mmcv._ext"], "__file__"), reason="compiled")
ROIS = torch.tensor([[0.0, 2, 4, 20, 26], [1, 0, 0, 14, 30]])


def test_mmcvs_roi_align_runs_forward_and_backward():
    features = torch.randn(2, 3, 16, 12, requires_grad=True)
    theirs = ops.RoIAlign((4, 2), 0.5, sampling_ratio=1)(features, ROIS)
    ours = affine_roi_sample(features, ROIS, None, (4, 2), 0.5)
    torch.testing.assert_close(theirs, ours)
    grad = torch.randn_like(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, features, grad) for y in (ours, theirs)))


@stand_in_only
def test_mmcvs_roi_pool_takes_the_maximum_and_sends_it_the_gradient():
    features = torch.randn(1, 1, 8, 8, requires_grad=True)
    pooled = ops.RoIPool(1)(features, torch.tensor([[0.0, 0, 0, 7, 7]]))
    pooled.backward(torch.ones_like(pooled))
    assert pooled.item() == features.max()
    assert torch.equal(features.grad.bool(), features == features.max())


@pytest.mark.parametrize(("offset", "kept"), [(0, [1, 0]), (1, [1])])
def test_mmcvs_nms_honours_its_offset(offset, kept):
    boxes = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]])  # IoU 1/3, or 1/2 with the offset
    assert ops.nms(boxes, torch.tensor([0.5, 0.9]), 0.4, offset)[1].tolist() == kept


@stand_in_only
def test_any_other_op_says_how_to_get_it():
    with pytest.raises(UserError, match=r"softnms needs compiled mmcv.*conda create"):
        ops.soft_nms(ROIS[:, 1:], torch.ones(2))


def test_the_cores_import_no_toolbox():
    code = (
        "import sys, mmps, sipn; assert 'torch' not in sys.modules;"
        "import sipn.ops, sipn.evaluation.scoring, sipn.datasets.prw, salr.search;"
        "assert not {'mmengine', 'mmcv', 'mmdet'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_data_root_and_pretrained_options_reach_every_part():
    cfg = apply_options(
        read_config(CONFIGS / "sipn_prw_paper.py"), ["data_root=D", "pretrained=w.pth"]
    )
    assert cfg.train_dataloader.dataset.data_root == cfg.test_dataloader.dataset.data_root == "D"
    assert cfg.model.backbone.pretrained == cfg.model.roi_head.shared_head.pretrained == "w.pth"


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("sipn_*.py")), ids=lambda path: path.stem)
def test_every_shipped_model_survives_being_stored(path, tmp_path):
    model, file = Config.fromfile(path).model, tmp_path / "m.safetensors"
    write_model(file, StoredModel({}, {"model": model}))
    assert checked_config(read_model(file).description, "file").model == model


@pytest.mark.parametrize(
    "part",
    [
        {"type": "os.system"},
        {"type": "this"},
        {"type": "print('an NMS type is evaluated')"},
        {"type": "Resize", "_scope_": "this"},
        {"type": "CameraMotionCompensation"},
        {"type": ["FPN"]},
    ],
)
def test_a_stored_config_may_name_registered_parts_only(part):
    with pytest.raises(UserError, match="not a registered part"):
        checked_config({"type": "FPN", "parts": [({"inner": part},)]}, "file")
