"""A stand-in for ``mmcv._ext``, the compiled part of mmcv, made of torchvision's ops.

The signatures are mmcv's: most write into an output tensor that the caller made. All work in
single precision, since half precision misplaces boxes and some kernels lack it.
"""

import importlib.machinery
import importlib.util
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor

from mmps.errors import UserError

_kernels = torch.ops.torchvision


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, *argmax: Tensor, **settings: Any
) -> None:
    scale, size, sampling = _align_settings(**settings)
    output.copy_(_kernels.roi_align(features.float(), rois.float(), scale, *size, *sampling))


def roi_align_backward(
    grad: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, output: Tensor, **settings: Any
) -> None:
    scale, size, sampling = _align_settings(**settings)
    grad, rois = grad.float(), rois.float()
    output.copy_(_kernels._roi_align_backward(grad, rois, scale, *size, *output.shape, *sampling))


def _align_settings(
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> tuple[float, tuple[int, int], tuple[int, bool]]:
    if pool_mode != 1:
        _refuse("RoIAlign with pool_mode='max'")
    return spatial_scale, (aligned_height, aligned_width), (sampling_ratio, aligned)


def roi_pool_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    size = (pooled_height, pooled_width)
    pooled, cells = _kernels.roi_pool(features.float(), rois.float(), spatial_scale, *size)
    output.copy_(pooled)
    argmax.copy_(cells)


def roi_pool_backward(
    grad: Tensor,
    rois: Tensor,
    argmax: Tensor,
    output: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    size = (pooled_height, pooled_width)
    output.copy_(
        _kernels._roi_pool_backward(
            grad.float().contiguous(), rois.float(), argmax, spatial_scale, *size, *output.shape
        )
    )


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    output.copy_(_focal_loss(logits.float(), labels, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    with torch.enable_grad():
        logits = logits.detach().float().requires_grad_()
        loss = _focal_loss(logits, labels, weight, gamma, alpha).sum()
    output.copy_(torch.autograd.grad(loss, logits)[0])


def _focal_loss(
    logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    # The label after the last class is the background.
    targets = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    loss = torchvision.ops.sigmoid_focal_loss(logits, targets.float(), alpha, gamma)
    return loss * weight[labels, None] if len(weight) else loss


def _refuse(op: str) -> NoReturn:
    raise UserError(
        f"The op {op} needs compiled mmcv, and this is mmcv-lite. Choose a model without it, "
        "or install mmps on the classic stack of docs/installing.md, which starts with: "
        "conda create -n mmps -c conda-forge python=3.10 mmcv=2.1.0 mmdet mmengine torchvision"
    )


def _absent_op(name: str) -> Callable[..., NoReturn]:
    # mmcv asks for every op as it loads, so the refusal has to wait for a call.
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _refuse(name)


def extension_module() -> ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("mmcv._ext", None))
    ops = (
        nms,
        *(roi_align_forward, roi_align_backward, roi_pool_forward, roi_pool_backward),
        *(sigmoid_focal_loss_forward, sigmoid_focal_loss_backward),
    )
    vars(module).update({op.__name__: op for op in ops}, __getattr__=_absent_op)
    return module
