"""Mixed precision on any device. mmengine's ``AmpOptimWrapper`` refuses a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmengine.registry import OPTIM_WRAPPERS

from mmps.errors import UserError
from mmps.hardware import has_fast_bfloat16
from mmps.toolbox import mmcv_is_compiled


@OPTIM_WRAPPERS.register_module()
class CPUAmpOptimWrapper(OptimWrapper):
    """Runs the forward pass in bfloat16, whose range needs no scaling of the loss."""

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield


@OPTIM_WRAPPERS.register_module()
class AutoAmpOptimWrapper(OptimWrapper):
    """Uses bfloat16 on a CPU that has instructions for it, and float32 anywhere else."""

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        fast = has_fast_bfloat16() and not mmcv_is_compiled()
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16, enabled=fast):
            yield


def use_mixed_precision(cfg: Config, dtype: str | None) -> None:
    """Make ``cfg`` train in ``dtype``: by default float16 on CUDA, and bfloat16 on a CPU."""
    on_cuda = torch.cuda.is_available()
    if "optim_wrapper" not in cfg:
        raise UserError("This config trains no network. Leave out --amp.")
    if dtype == "float16" and not on_cuda:
        raise UserError("float16 needs CUDA. Use --amp-dtype bfloat16.")
    if not on_cuda and mmcv_is_compiled():
        raise UserError(
            "Compiled mmcv has no bfloat16 on a CPU. Leave out --amp, or use mmcv-lite."
        )
    if dtype == "bfloat16" and on_cuda and not torch.cuda.is_bf16_supported():
        raise UserError("This GPU has no bfloat16. Use --amp-dtype float16.")
    if on_cuda:
        cfg.optim_wrapper.update(type="AmpOptimWrapper", dtype=dtype or "float16")
    else:
        cfg.optim_wrapper.update(type=CPUAmpOptimWrapper.__name__)
        for setting in ("loss_scale", "dtype"):  # of a config that was written for CUDA
            cfg.optim_wrapper.pop(setting, None)
