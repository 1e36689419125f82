"""A run from start to end: train, export the model file, and score that file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from mmengine.runner import EpochBasedTrainLoop

from mmps.description import METADATA_KEY, encode_description
from mmps.errors import UserError
from mmps.files import atomic_path
from mmps.model_file import (
    StoredModel,
    read_checkpoint,
    read_model,
    write_model,
)
from mmps.toolbox.kept_config import config_copy, dump_config
from mmps.toolbox.processes import on_first_rank
from mmps.toolbox.runner import SafeRunner
from mmps.toolbox.stored_config import network_settings
from mmps.work_dir import MODEL_FILE, only_run, set_results_aside, write_metrics
from sipn.engine.person_table import memory_state


class ExportingRunner(SafeRunner, ABC):
    """Ends training with ``model.safetensors``, and testing with ``metrics.json``.

    All processes train and test. Rank 0 alone writes.
    """

    method: str
    _last_saved: Path | None = None
    _has_unsaved_steps = False
    _has_work_dir = False
    _load_from: str

    @abstractmethod
    def check_data(self) -> None:
        """Raise now whatever can be wrong with the data, not after hours of training."""

    def describe(self) -> dict[str, Any]:
        """Return what the model file needs beside the weights."""
        pipeline = self.cfg.test_dataloader.dataset.pipeline
        return {"method": self.method, "model": self.cfg.model, "pipeline": pipeline}

    def score_exported(self) -> None:
        """End the run. ``test`` now loads the model file."""
        self.test()

    def is_testing_holdout(self) -> bool:
        return False

    def about_figures(self) -> dict[str, Any]:
        """Return what ``metrics.json``, which is flat, cannot say of itself."""
        model = self._load_from and str(Path(self._load_from).absolute())
        return {"model": model, "adapted": False}

    def train(self) -> Any:
        if self.max_iters < 1:
            raise UserError("There is nothing to train. Set train_cfg.max_epochs to 1 or more.")
        self.check_data()
        self._description = self.describe()
        self._encoded_description = encode_description(self._description)
        network_settings(self._description, "The config")  # or its model file would not open

        self.needs_every_weight = False
        with self._alone():
            model = super().train()
            if self._has_unsaved_steps:  # CheckpointHook may be off, or not save the last
                by_epoch = isinstance(self.train_loop, EpochBasedTrainLoop)
                name = f"epoch_{self.epoch}.pth" if by_epoch else f"iter_{self.iter}.pth"
                self.save_checkpoint(self.work_dir, name, meta={"epoch": self.epoch})
            self._load_from, self._resume = str(self._export()), False
            self.score_exported()
        return model

    def test(self) -> dict[str, float]:
        self.needs_every_weight, self._has_loaded = True, False
        with self._alone():
            figures = super().test()
            on_first_rank(write_metrics)(
                self.work_dir, figures, self.about_figures(), self.is_testing_holdout(), self.logger
            )
        return figures

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        self._check_finite()
        kwargs["meta"] = {**(kwargs.get("meta") or {}), METADATA_KEY: self._encoded_description}
        super().save_checkpoint(out_dir, filename, *args, **kwargs)
        self._last_saved, self._has_unsaved_steps = Path(out_dir, filename), False

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        self._has_unsaved_steps |= fn_name == "before_train_iter"
        super().call_hook(fn_name, **kwargs)

    def make_way(self) -> None:
        if self._last_saved:
            return
        if not self.is_continuing():
            set_results_aside(self.work_dir, self.logger, config_copy(self.cfg, self.work_dir))
        dump_config(self.cfg, self.work_dir)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Hold the work folder. Training ends in a test, which finds it held."""

        def hold() -> None:
            stack.enter_context(only_run(self.work_dir))

        with ExitStack() as stack:
            if not self._has_work_dir:
                on_first_rank(hold)()
                self._has_work_dir = True
                stack.callback(setattr, self, "_has_work_dir", False)
            yield

    @on_first_rank
    def _check_finite(self) -> None:
        # An overflow in float16 spares the weights, but not BatchNorm's statistics.
        if not all(tensor.isfinite().all() for tensor in self.model.state_dict().values()):
            start = f", or check {self._load_from}" * self._has_loaded
            raise UserError(
                f"Training diverged: the weights are NaN. Lower the learning rate{start}."
            )

    @on_first_rank
    def _export(self) -> Path:
        # From the checkpoint, which under EMAHook holds the average that the model does not.
        source = self._last_saved or self._load_from
        weights, memory = read_checkpoint(source)["state_dict"], memory_state(self.model)
        tensors = {name: tensor for name, tensor in weights.items() if name not in memory}
        self.make_way()
        path = Path(self.work_dir, MODEL_FILE)
        if not self._is_exported(path, tensors):  # writing it again would lose its calibration
            with atomic_path(path) as partial:
                write_model(partial, StoredModel(tensors, self._description))
                set_results_aside(self.work_dir, self.logger, checkpoints=False)
        self.logger.info(f"Model: {path}")
        return path

    def _is_exported(self, path: Path, tensors: dict[str, torch.Tensor]) -> bool:
        with suppress(UserError):
            stored = read_model(path)
            description = {field: stored.description.get(field) for field in self._description}
            return (
                encode_description(description) == self._encoded_description
                and stored.tensors.keys() == tensors.keys()
                and all(torch.equal(stored.tensors[name], tensors[name]) for name in tensors)
            )
        return False
