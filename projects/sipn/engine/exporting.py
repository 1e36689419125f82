"""A run from start to end: train, export the model file, and score that file."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from mmengine.dist import master_only

from mmps.errors import UserError
from mmps.model_file import (
    METADATA_KEY,
    StoredModel,
    encode_description,
    read_checkpoint,
    write_model,
)
from mmps.toolbox.config import config_copy, dump_config
from mmps.toolbox.processes import on_first_rank
from mmps.toolbox.runner import SafeRunner
from mmps.work_dir import MODEL_FILE, set_results_aside, write_metrics
from sipn.engine.person_table import memory_state


class ExportingRunner(SafeRunner, ABC):
    """Ends training with ``model.safetensors``, and testing with ``metrics.json``.

    All processes train and test. Rank 0 alone writes.
    """

    method: str
    _last_saved: Path | None = None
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

    def train(self) -> Any:
        if self.max_iters < 1:
            raise UserError("There is nothing to train. Set train_cfg.max_epochs to 1 or more.")
        self.check_data()
        self._description = self.describe()
        self._encoded_description = encode_description(self._description)

        self.needs_every_weight = False
        model = super().train()
        if not (self._last_saved or self._resume):
            self.save_checkpoint(
                self.work_dir, f"epoch_{self.epoch}.pth", meta={"epoch": self.epoch}
            )
        self._load_from, self._resume = str(self._export()), False
        self.score_exported()
        return model

    def test(self) -> dict[str, float]:
        self.needs_every_weight, self._has_loaded = True, False
        figures = super().test()
        on_first_rank(write_metrics)(self.work_dir, figures, self.is_testing_holdout(), self.logger)
        return figures

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        finite = all(parameter.isfinite().all() for parameter in self.model.parameters())
        # An overflow in float16 spares the weights, but not BatchNorm's statistics.
        if not finite or any(buffer.isnan().any() for buffer in self.model.buffers()):
            raise UserError("Training diverged: the weights are NaN. Lower the learning rate.")
        self._claim_work_dir()
        kwargs["meta"] = {**(kwargs.get("meta") or {}), METADATA_KEY: self._encoded_description}
        super().save_checkpoint(out_dir, filename, *args, **kwargs)
        self._last_saved = Path(out_dir, filename)

    @master_only
    def _claim_work_dir(self) -> None:
        continuing = self._resume and Path(self._load_from).resolve() == self.latest_checkpoint()
        if self._last_saved:
            return
        if not continuing:
            set_results_aside(self.work_dir, self.logger, config_copy(self.cfg, self.work_dir))
        dump_config(self.cfg, self.work_dir)

    @on_first_rank
    def _export(self) -> Path:
        # From the checkpoint, which under EMAHook holds the average that the model does not.
        source = self._last_saved or self._load_from
        weights, memory = read_checkpoint(source)["state_dict"], memory_state(self.model)
        tensors = {name: tensor for name, tensor in weights.items() if name not in memory}
        self._claim_work_dir()
        path = Path(self.work_dir, MODEL_FILE)
        write_model(path, StoredModel(tensors, self._description))
        self.logger.info(f"Model: {path}")
        return path
