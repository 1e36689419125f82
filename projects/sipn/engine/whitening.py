"""Fits the re-ID head's whitening to the people that training has just seen."""

from collections import deque
from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner

from mmps.errors import UserError
from mmps.toolbox.scalable_runner import unwrapped
from sipn.models.reid_head import RoIReIDHead
from sipn.ops.ranks import rows_of_all_ranks

_MOST_STEPS = 1000  # bounds the memory, and leaves out what a long epoch has since unlearned


@HOOKS.register_module()
class WhiteningHook(Hook):
    """Fits after each epoch, so that its checkpoint is a whole model, and every 1,000 steps."""

    priority = "ABOVE_NORMAL"  # before any hook that saves or scores the model

    def before_train(self, runner: Runner) -> None:
        self._resumed = runner.iter > 0
        self._heads = {
            name: part
            for name, part in unwrapped(runner.model).named_modules()
            if isinstance(part, RoIReIDHead) and part.whitening is not None
        }
        for head in self._heads.values():
            head.sightings = deque(maxlen=min(len(runner.train_dataloader), _MOST_STEPS))
        # An average of principal axes, whose signs are arbitrary, means nothing.
        for average in (hook.ema_model for hook in runner.hooks if isinstance(hook, EMAHook)):
            for name, head in self._heads.items():
                average.module.get_submodule(name).whitening = head.whitening
                for entry in head.state_dict():
                    if entry.startswith("whitening."):
                        average.avg_parameters.pop(f"{name}.{entry}", None)

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        epoch = len(runner.train_dataloader)
        is_due = any(self.every_n_train_iters(runner, steps) for steps in (epoch, _MOST_STEPS))
        for head in self._heads.values():
            assert head.whitening is not None
            if not head.sightings:
                raise UserError(
                    f"{type(head).__name__}.loss keeps no sightings for the whitening. Call "
                    "RoIReIDHead's loss in it, or set the head's colour_stripes=0 and whiten=False."
                )
            # A few steps since a resume know less than the fit that came with the checkpoint.
            is_short = self._resumed and len(head.sightings) != head.sightings.maxlen
            keeps = is_short and head.whitening.is_fitted
            if not keeps and (is_due or self.is_last_train_iter(runner)):
                seen = map(torch.cat, zip(*head.sightings, strict=True))
                head.whitening.fit(*rows_of_all_ranks(*seen))
