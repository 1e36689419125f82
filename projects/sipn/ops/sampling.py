"""Affine sampling of boxes from a feature map: the paper's equations 1 and 3.

Points are (x, y) in continuous coordinates, where cell ``i`` spans ``[i, i + 1)``. Boxes are
corners. ``theta`` (R, 2, 3) acts in the box's own frame, where the box spans [-1, 1].
"""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable


def theta_from_offsets(offsets: Tensor, max_warp: float | None = None) -> Tensor:
    """Turn a layer's six outputs, (..., 6), into theta, (..., 2, 3). Zeros give the identity.

    With ``max_warp``, no entry moves further than that from the identity.
    """
    if max_warp is not None:
        offsets = max_warp * offsets.tanh()
    return offsets.unflatten(-1, (2, 3)) + torch.eye(2, 3, device=offsets.device)


def affine_points(boxes: Tensor, theta: Tensor | None, size: tuple[int, int]) -> Tensor:
    """Return where each output cell samples, as (R, 2, h * w) in the units of ``boxes``.

    ``None`` is the identity, which gives RoIAlign's bin centres.
    """
    # Half precision is a whole pixel out on a 1920-pixel frame.
    boxes = boxes.to(torch.promote_types(boxes.dtype, torch.float32))
    grid = _regular_grid(*size, boxes.dtype, boxes.device)
    with torch.autocast(boxes.device.type, enabled=False):
        warped = grid[:2] if theta is None else theta.to(boxes.dtype) @ grid
    start, end = boxes[..., None].chunk(2, dim=1)
    return torch.addcmul(start, end - start, warped + 1, value=0.5)


def affine_roi_sample(
    features: Tensor,
    rois: Tensor,
    theta: Tensor | None,
    size: tuple[int, int],
    spatial_scale: float = 1.0,
) -> Tensor:
    """Sample warped boxes bilinearly from ``features`` (N, C, H, W), giving (R, C, h, w).

    ``rois`` is (R, 5): an image index, then a box in pixels. At the identity this is aligned
    RoIAlign with one sample per bin, border rule included: a point up to half a cell outside
    the map reads the nearest edge, and one further out reads zero.

    The result is channels-last. A channels-last map is read in place, which is fastest.
    """
    points = affine_points(rois[:, 1:], theta, size)
    return _BilinearSample.apply(features, rois[:, :1].int(), points, size, spatial_scale)


@functools.cache
@torch.inference_mode(False)  # a cached tensor must also serve training
def _regular_grid(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the bin centres of [-1, 1] x [-1, 1] as rows x, y and 1."""
    centres = [
        (torch.arange(n, dtype=dtype, device=device) * 2 + 1) / n - 1 for n in (height, width)
    ]
    y, x = torch.cartesian_prod(*centres).T
    return torch.stack([x, y, torch.ones_like(x)])


@functools.lru_cache(256)
def _map_constants(height: int, width: int, device: torch.device) -> tuple[Tensor, ...]:
    """Return a map's last cell, the last that can be a point's upper left, and the four taps."""
    last = torch.tensor([[width - 1], [height - 1]], dtype=torch.int32, device=device)
    right, down = int(width > 1), width * (height > 1)
    return last.float(), (last - 1).clamp(min=0), last.new_tensor([0, right, down, down + right])


class _BilinearSample(torch.autograd.Function):
    """Each sample is a weighted bag of four rows of the map, so nothing is copied per RoI."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        image: Tensor,
        points: Tensor,
        size: tuple[int, int],
        scale: float,
    ) -> Tensor:
        _, channels, height, width = features.shape
        last, last_low, steps = _map_constants(height, width, points.device)
        position = (points * scale).sub_(0.5)
        clamped = position.nan_to_num().clamp_min_(0).clamp_max_(last)
        overshoot = position.sub_(clamped).abs_()
        inside = overshoot.amax(dim=1) <= 1
        low = clamped.int().clamp_max_(last_low)
        left, top = low.unbind(1)
        first = torch.add(top, image, alpha=height).mul_(width).add_(left)
        cells = first.view(-1, 1) + steps

        x, y = clamped.sub_(low).unbind(1)
        lower = y * inside
        upper = inside.to(lower.dtype).sub_(lower)
        upper_right, lower_right = upper * x, lower * x
        corners = [upper.sub_(upper_right), upper_right, lower.sub_(lower_right), lower_right]
        weights = torch.stack(corners, dim=-1).view(-1, 4).to(features.dtype)

        table = features.detach().permute(0, 2, 3, 1)
        ctx.map_shape, ctx.scale, ctx.used = features.shape, scale, None
        if not table.is_contiguous() and 4 * cells.numel() < table.shape[:3].numel():
            # Transposing all of a large map for a few boxes would cost more than sampling it.
            used, cells = cells.unique(return_inverse=True)
            ctx.used = (used // (height * width), used // width % height, used % width)
            table = table[ctx.used]
        table = table.contiguous().view(-1, channels)

        ctx.save_for_backward(table, cells, weights, x, y, overshoot, inside)
        samples = F.embedding_bag(cells, table, per_sample_weights=weights, mode="sum")
        return samples.view(len(image), *size, channels).permute(0, 3, 1, 2)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        table, cells, weights, x, y, overshoot, inside = ctx.saved_tensors
        grad, cells = grad.permute(0, 2, 3, 1).contiguous().flatten(0, 2), cells.view(-1)
        features_grad = points_grad = None
        if ctx.needs_input_grad[0]:
            # Equation 4. The transpose of a bag is a bag, and the forward kernel is several
            # times faster than torch's own backward.
            order = cells.argsort(stable=True)
            counts = cells.bincount(minlength=len(table))
            table_grad = F.embedding_bag(
                order >> 2,
                grad,
                offsets=counts.cumsum(0) - counts,
                per_sample_weights=weights.take(order),
                mode="sum",
            )
            if ctx.used is None:
                _, channels, height, width = ctx.map_shape
                features_grad = table_grad.view(-1, height, width, channels).permute(0, 3, 1, 2)
            else:
                features_grad = grad.new_zeros(ctx.map_shape)
                features_grad.permute(0, 2, 3, 1)[ctx.used] = table_grad
        if ctx.needs_input_grad[2]:
            # Equations 5 and 6, from the dot product of each tap with its sample's gradient.
            taps = torch.arange(len(cells), dtype=cells.dtype, device=cells.device)
            if grad.is_cuda and grad.dtype == torch.bfloat16:  # which only the newest torch takes
                grad, table = grad.float(), table.float()
            dots = torch.ops.aten._embedding_bag_per_sample_weights_backward(
                grad, table, cells, taps[::4].contiguous(), taps >> 2, 0
            )
            a, b, c, d = dots.to(x.dtype).view(*x.shape, 4).unbind(-1)
            slopes = torch.stack([(b - a).lerp_(d - c, y), (c - a).lerp_(d - b, x)], dim=1)
            free = (overshoot == 0).logical_and_(inside[:, None])
            points_grad = slopes.mul_(free).mul_(ctx.scale)
        return features_grad, None, points_grad, None, None
