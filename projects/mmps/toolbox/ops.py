"""A stand-in for ``mmcv._ext``, the compiled part of mmcv, made of torchvision's ops.

The signatures are mmcv's: most write into an output tensor that the caller made.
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
    output.copy_(_kernels.roi_align(features, rois, scale, *size, *sampling))


def roi_align_backward(
    grad: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, output: Tensor, **settings: Any
) -> None:
    scale, size, sampling = _align_settings(**settings)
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
    pooled, cells = _kernels.roi_pool(features, rois, spatial_scale, pooled_height, pooled_width)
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
            grad.contiguous(), rois, argmax, spatial_scale, *size, *output.shape
        )
    )


def _refuse(op: str) -> NoReturn:
    raise UserError(
        f"The op {op} needs compiled mmcv, and this is mmcv-lite. "
        'Run: pip uninstall -y mmcv-lite && pip install openmim && mim install "mmcv==2.1.0"'
    )


def _absent_op(name: str) -> Callable[..., NoReturn]:
    # mmcv asks for every op as it loads, so the refusal has to wait for a call.
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _refuse(name)


def extension_module() -> ModuleType:
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("mmcv._ext", None))
    ops = (nms, roi_align_forward, roi_align_backward, roi_pool_forward, roi_pool_backward)
    vars(module).update({op.__name__: op for op in ops}, __getattr__=_absent_op)
    return module
