"""Keeps the OIM table in step with the training set's people."""

from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner

from mmps.errors import UserError
from mmps.toolbox.scalable_runner import unwrapped
from sipn.ops import OIMMemory


def memories(model: torch.nn.Module) -> dict[str, OIMMemory]:
    parts = unwrapped(model).named_modules()
    return {name: part for name, part in parts if isinstance(part, OIMMemory)}


def memory_state(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return the entries of the model's state that only training needs."""
    return {
        f"{name}.{entry}": tensor
        for name, memory in memories(model).items()
        for entry, tensor in memory.state_dict().items()
    }


@HOOKS.register_module()
class PersonTableHook(Hook):
    """Sizes the table from the training set, and compares it with a loading checkpoint's."""

    priority = "HIGHEST"
    _trained = False

    def before_run(self, runner: Runner) -> None:
        # A runner that only tests never builds its training set, and needs no table.
        self._training = not (self._trained or isinstance(runner._train_loop, dict | None))
        if self._training:
            keys = _keys_of(runner.train_dataloader.dataset)
            if not (keys >= 0).any():
                raise UserError(
                    "Nobody in the training set has an id. Re-ID needs labelled people."
                )
            for memory in memories(runner.model).values():
                memory.reset(keys)

    def before_train(self, runner: Runner) -> None:
        # An average of queues is no queue, so the averaged model holds the memory itself.
        for average in (hook.ema_model for hook in runner.hooks if isinstance(hook, EMAHook)):
            for name, memory in memories(runner.model).items():
                owner, _, attribute = name.rpartition(".")
                setattr(average.module.get_submodule(owner), attribute, memory)
            for entry in memory_state(runner.model):
                average.avg_parameters.pop(entry, None)

    def after_train(self, runner: Runner) -> None:
        self._trained = True

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        stored, own = checkpoint["state_dict"], memory_state(runner.model)
        fits = all(
            name in stored
            and stored[name].shape == tensor.shape
            and (not name.endswith(".keys") or torch.equal(stored[name].cpu(), tensor.cpu()))
            for name, tensor in own.items()
        )
        if fits:
            return
        if runner._resume:
            raise UserError(
                f"{runner._load_from} was trained on other people, or with another OIM size, so "
                "it cannot resume. Give the same data and holdout, or start from its weights "
                "with --cfg-options load_from=CHECKPOINT."
            )
        if self._training:
            runner.logger.info("The weights are kept, and the OIM table is reset for these people.")
        stored.update(own)


def _keys_of(dataset: Any) -> torch.Tensor:
    """Return the people in a dataset's scenes, or the labels of its crops."""
    records = map(dataset.get_data_info, range(len(dataset)))
    keys = [each["scene"].people.keys if "scene" in each else each["gt_label"] for each in records]
    return torch.from_numpy(np.hstack(keys))
