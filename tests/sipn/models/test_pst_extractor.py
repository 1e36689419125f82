import torch
from mmdet.models import SingleRoIExtractor
from torchvision.ops import roi_align

from sipn.models.pst_extractor import PSTRoIExtractor

STRIDES = [4, 8, 16, 32]
ROIS = torch.tensor(
    [[0.0, 5, 9, 290, 300], [1, 30, 40, 60, 120], [0, 10, 10, 130, 200], [1, 1, 2, 30, 50]]
)


def pyramid():
    return [torch.randn(2, 3, 320 // stride, 320 // stride) for stride in STRIDES]


def test_a_new_extractor_equals_the_stock_one_on_a_pyramid():
    feats, layer = pyramid(), {"type": "RoIAlign", "output_size": 7, "sampling_ratio": 1}
    torch.testing.assert_close(
        PSTRoIExtractor(7, 3, STRIDES)(feats, ROIS),
        SingleRoIExtractor(layer, 3, STRIDES)(feats, ROIS),
        atol=1e-4,
        rtol=0,
    )


def test_stacked_levels_are_each_sampled_at_their_own_stride():
    feats = pyramid()
    expected = [
        roi_align(f, ROIS, (4, 2), 1 / s, 1, True) for f, s in zip(feats, STRIDES, strict=True)
    ]
    stacked = PSTRoIExtractor((4, 2), 12, STRIDES, stack_levels=True)(feats, ROIS)
    torch.testing.assert_close(stacked, torch.cat(expected, dim=1), atol=1e-4, rtol=0)


def test_each_roi_gets_its_own_given_theta():
    feats, extractor = pyramid(), PSTRoIExtractor((4, 2), 3, STRIDES)
    theta = torch.eye(2, 3).repeat(4, 1, 1)
    theta[0, 0, 0] = -1  # a mirror
    expected = extractor(feats, ROIS).detach()
    expected[0] = expected[0].flip(-1)
    torch.testing.assert_close(extractor(feats, ROIS, theta=theta), expected, atol=1e-4, rtol=0)
