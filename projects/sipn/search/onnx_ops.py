"""Steps of a model restated so that a trace of them holds for every size of image.

Sizes are tensors here, since a trace would freeze a Python number. A size is (width, height).
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

_ONE = 2048  # OpenCV's bilinear weights are in fixed point


def size_of(tensor: Tensor, width_axis: int = -1) -> Tensor:
    shape = torch._shape_as_tensor(tensor)
    return torch.stack([shape[width_axis], shape[width_axis - 1]])


def fitted_size(size: Tensor, scale: Sequence[int]) -> Tensor:
    """Return the size that mmcv's ``Resize`` gives with ``keep_ratio``."""
    size = size.double()
    factor = (
        size.new_tensor([max(scale), min(scale)]) / torch.stack([size.max(), size.min()])
    ).min()
    return (size * factor + 0.5).long()


def resize(image: Tensor, size: Tensor) -> Tensor:
    """Resize (H, W, 3) uint8 bilinearly, to OpenCV's very bits. The result is float.

    ONNX's own Resize is a level out on an eighth of the pixels, which moves some boxes.
    """
    old = size_of(image, 1)
    columns, rows = _taps(old[0], size[0]), _taps(old[1], size[1])
    total = torch.tensor(2, dtype=torch.int32)
    for row, row_weight in rows:
        lines = image.index_select(0, row)
        left, right = (lines.index_select(1, at).float() * share[:, None] for at, share in columns)
        # Over 24 bits, so not in float.
        product = ((left + right) / 16).int() * row_weight.int()[:, None, None]
        total = total + product.div(65536, rounding_mode="trunc")
    return (total / 4).floor()


def _taps(old: Tensor, new: Any) -> list[tuple[Tensor, Tensor]]:
    step = old[None].double() / new[None].double()  # two scalars would be divided in float
    position = ((torch.arange(new).double() + 0.5) * step - 0.5).float()
    low = position.floor()
    weight = ((position - low) * _ONE).round()
    return [
        (torch.minimum(at.clamp(min=0), old.float() - 1).long(), share)
        for at, share in [(low, _ONE - weight), (low + 1, weight)]
    ]


def sample(features: Tensor, points: Tensor, stride: int) -> Tensor:
    """Read (1, C, H, W) at (R, n, 2) pixels as ``affine_roi_sample`` does, giving (R, C, n)."""
    size, cells = size_of(features).float(), points / stride
    inside = ((cells >= -0.5) & (cells <= size + 0.5)).float().prod(dim=2)
    grid = (2 * cells / size - 1)[None]
    read = F.grid_sample(features, grid, padding_mode="border", align_corners=False)
    return read[0].transpose(0, 1) * inside[:, None]


def clipped(boxes: Tensor, size: Tensor) -> Tensor:
    return torch.minimum(boxes.clamp(min=0), size.float().repeat(2))


def best(scores: Tensor, count: int) -> Tensor:
    """Return the rows of the ``count`` highest scores, or of all if there are fewer."""
    available: Any = torch._shape_as_tensor(scores)[0]
    return scores.topk(available.clamp(max=count) if count > 0 else available)[1]


def survivors(boxes: Tensor, scores: Tensor, eligible: Tensor, iou: float) -> Tensor:
    """Return the rows that NMS keeps among the eligible, best first."""
    rows = eligible.nonzero()[:, 0]
    return rows[torchvision.ops.nms(boxes[rows], scores[rows], iou)]


def as_rois(*boxes: Tensor) -> Tensor:
    """Join boxes as the RoIs of one image, then add one, as some layers cannot take none."""
    return F.pad(torch.cat([*boxes, torch.tensor([[0.0, 0, 16, 32]])]), (1, 0))
