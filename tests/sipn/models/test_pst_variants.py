import pytest
import torch
from mmdet.registry import MODELS
from torchvision.ops import roi_pool

from mmps.toolbox.config import apply_options, read_config
from sipn.models.pst_extractor import PSTRoIExtractor
from sipn.models.pst_variants import PartPSTRoIExtractor, StackedRoIExtractor, random_warps
from tests.conftest import CONFIGS
from tests.sipn.models.test_person_search import images, sample

ROIS = torch.tensor([[0.0, 8, 4, 40, 60], [0, 20, 16, 36, 48]])


def maps():
    return [torch.randn(1, 3, 16, 16), torch.randn(1, 2, 8, 8)]


def test_stacking_pools_every_map():
    extractor, feats = StackedRoIExtractor({"type": "RoIPool", "output_size": 2}, 5, [4, 8]), maps()
    expected = [roi_pool(feats[0], ROIS, 2, 1 / 4), roi_pool(feats[1], ROIS, 2, 1 / 8)]
    torch.testing.assert_close(extractor(feats, ROIS), torch.cat(expected, dim=1))


def test_parts_start_as_the_whole_box_does():
    settings = {"out_channels": 5, "featmap_strides": [4, 8], "stack_levels": True}
    parts, whole = PartPSTRoIExtractor(4, (8, 3), **settings), PSTRoIExtractor((8, 3), **settings)
    feats = maps()
    torch.testing.assert_close(parts(feats, ROIS), whole(feats, ROIS), atol=1e-5, rtol=0)


def test_a_random_warp_keeps_right_angles_in_pixels():
    sizes = torch.rand(50, 2) * 100 + 10
    across, down = (random_warps(sizes)[:, :2, :2] * sizes[..., None]).unbind(2)
    assert torch.cosine_similarity(across, down).abs().max() < 1e-5
    assert (across[:, 1] / across[:, 0]).abs().max() > 0.2


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("ablations/claim_*.py")), ids=lambda p: p.stem)
def test_each_claims_config_trains_every_weight(path):
    cfg = apply_options(read_config(path), ["pretrained=None", "frozen_norm=False"])
    model = MODELS.build(cfg.model)
    model.reid_head.oim_head.memory.reset(torch.tensor([10, 20]))
    model.parse_losses(model.loss(images(), [sample([10, 20])]))[0].backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())
