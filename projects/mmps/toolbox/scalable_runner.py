"""mmengine's Runner, mended where a run grows: more processes, larger batches, less memory."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from joblib import cpu_count
from mmengine.evaluator import Evaluator
from mmengine.model import is_model_wrapper, revert_sync_batchnorm
from mmengine.optim import OptimWrapper
from mmengine.runner import Runner
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from mmps.errors import UserError
from mmps.toolbox.options import STOCK_HOOKS
from mmps.toolbox.processes import launching


def unwrapped(model: Any) -> nn.Module:
    """Return the model inside DDP, whose weights have the names that files use."""
    return model.module if is_model_wrapper(model) else model


class ScalableRunner(Runner):
    """Use as a Runner. It takes the same settings."""

    _uncalled: frozenset[str] = frozenset()

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if not self.distributed:
            super().setup_env(env_cfg)
            return
        with launching(self.launcher, env_cfg.get("dist_cfg", {})) as settings:
            super().setup_env({**env_cfg, "dist_cfg": settings})

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if not self.distributed:
            return super().wrap_model(model_wrapper_cfg, model)
        # Any settings of the wrapper's make mmengine drop its own two defaults.
        settings = {
            "broadcast_buffers": False,
            "find_unused_parameters": self.cfg.get("find_unused_parameters", False),
        }
        if not torch.cuda.is_available():  # where SyncBN and device_ids are errors
            self.cfg.pop("sync_bn", None)
            model, settings["device_ids"] = revert_sync_batchnorm(model), None
        return super().wrap_model(settings | (model_wrapper_cfg or {}), model)

    def register_default_hooks(self, hooks: dict[str, Any] | None = None) -> None:
        # None switches a hook off, but mmengine asserts that it is one of its own.
        hooks = {name: hook for name, hook in (hooks or {}).items() if hook or name in STOCK_HOOKS}
        if self.rank:  # LoggerHook writes the test's figures to the same file from every rank
            hooks["logger"] = None
        super().register_default_hooks(hooks)

    @staticmethod
    def build_dataloader(dataloader: Any, *args: Any, **kwargs: Any) -> DataLoader:
        # A config's workers are for a large machine. More than the cores only get in the way.
        if isinstance(dataloader, dict) and dataloader.get("num_workers"):
            dataloader = {**dataloader, "num_workers": min(dataloader["num_workers"], cpu_count())}
        return Runner.build_dataloader(dataloader, *args, **kwargs)

    def build_evaluator(self, evaluator: Any) -> Evaluator:
        built = super().build_evaluator(evaluator)
        for metric in built.metrics:
            # This means through the process group. "cpu" means through pickles on a shared disk.
            metric.collect_device = "gpu"
        return built

    def scale_lr(self, optim_wrapper: OptimWrapper, auto_scale_lr: dict | None = None) -> None:
        super().scale_lr(optim_wrapper, auto_scale_lr)
        # mmengine counts the processes in a step's batch, but not the accumulated batches.
        batches = self.cfg.get("optim_wrapper", {}).get("accumulative_counts", 1)
        if batches > 1 and (auto_scale_lr or {}).get("enable"):
            self.logger.info(f"Scaling it again by {batches}, for the accumulated batches.")
            for group in optim_wrapper.optimizer.param_groups:
                group["lr"] *= batches

    def train(self) -> nn.Module:
        # mmengine's checkpointing is re-entrant, so a backbone, whose input needs no gradient,
        # gets none itself and silently stops learning.
        names = self.cfg.pop("activation_checkpointing", None) or []
        for name in [names] if isinstance(names, str) else names:
            try:
                part = unwrapped(self.model).get_submodule(name)
            except AttributeError as error:
                raise UserError(
                    f"activation_checkpointing names {name}, but {error}. "
                    "Name a part of the model, such as detector.backbone."
                ) from error
            self._uncalled |= {name}
            part.forward = functools.partial(self._recomputed, name, part.forward)
        return super().train()

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        if fn_name == "after_train_iter" and self._uncalled:
            raise UserError(
                f"activation_checkpointing names {min(self._uncalled)}, whose forward a training "
                "step never calls. Name a part inside it, such as detector.backbone."
            )
        super().call_hook(fn_name, **kwargs)

    def _recomputed(self, name: str, forward: Callable, *args: Any, **kwargs: Any) -> Any:
        self._uncalled -= {name}
        return checkpoint(forward, *args, use_reentrant=False, **kwargs)
