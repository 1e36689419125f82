"""What the ablations put in the PST's place. None is clearly better on detected boxes."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models.roi_heads import SingleRoIExtractor
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor, nn

from sipn.models.pst_extractor import PSTRoIExtractor
from sipn.models.reid_head import RoIReIDHead

_TURN, _LOOSENESS, _SHIFT = 0.35, 0.4, 0.3  # radians, a share of the size, and half-sizes


@MODELS.register_module()
class StackedRoIExtractor(SingleRoIExtractor):
    """Applies one of mmcv's RoI layers to every map, and concatenates the channels."""

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        with torch.autocast(rois.device.type, enabled=False):  # no bfloat16 backward on a CPU
            layers = zip(self.roi_layers, feats, strict=True)
            return torch.cat([layer(level.float(), rois) for layer, level in layers], dim=1)


@MODELS.register_module()
class PartPSTRoIExtractor(nn.Module):
    """Cuts a box into ``parts`` from head to foot, each with a PST of its own."""

    def __init__(self, parts: int, output_size: Sequence[int], **settings: Any) -> None:
        super().__init__()
        size = (output_size[0] // parts, output_size[1])
        self.parts = nn.ModuleList(PSTRoIExtractor(size, **settings) for _ in range(parts))
        self.featmap_strides = settings["featmap_strides"]
        self.num_inputs = len(self.featmap_strides)

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        image, x1, y1, x2, y2 = rois.unbind(1)
        edges = [y1.lerp(y2, n / len(self.parts)) for n in range(len(self.parts) + 1)]
        bands = [
            part(feats, torch.stack([image, x1, top, x2, bottom], dim=1))
            for part, top, bottom in zip(self.parts, edges, edges[1:], strict=False)
        ]
        return torch.cat(bands, dim=2)


@MODELS.register_module()
class TaughtPSTHead(RoIReIDHead):
    """Also teaches the PST to undo a known random warp of each true box."""

    def loss(self, feats: Sequence[Tensor], truths: list[InstanceData]) -> dict[str, Tensor]:
        rois = bbox2roi([truth.bboxes for truth in truths]).repeat(4, 1)
        warp = random_warps(rois[:, 3:] - rois[:, 1:3])
        undoing = self.roi_extractor.predicted_theta(feats, rois, seen_through=warp[:, :2]).float()
        error = F.smooth_l1_loss(undoing, warp.inverse()[:, :2], reduction="sum", beta=0.1)
        return super().loss(feats, truths) | {"loss_warp": error / max(len(rois), 1)}


def random_warps(sizes: Tensor) -> Tensor:
    """Return (n, 3, 3) turns, loosenings and shifts, in the frames of boxes of (width, height)."""
    turn, across, down, x, y = (2 * sizes.new_empty(5, len(sizes)).uniform_() - 1).unbind()
    cos, sin, aspect = (_TURN * turn).cos(), (_TURN * turn).sin(), sizes[:, 1] / sizes[:, 0]
    wide, tall = 1 + _LOOSENESS * across.abs(), 1 + _LOOSENESS * down.abs()
    rows = [
        [cos * wide, -sin * tall * aspect, _SHIFT * x],
        [sin * wide / aspect, cos * tall, _SHIFT * y],
        [0 * x, 0 * x, 1 + 0 * x],
    ]
    return torch.stack([torch.stack(row, dim=1) for row in rows], dim=1)
