"""A run from start to end: train, export the model file, and score that file."""

import copy
import statistics
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import RUNNERS
from mmengine.config import Config, ConfigDict

from mmps.errors import UserError
from mmps.model_file import (
    METADATA_KEY,
    StoredModel,
    encode_description,
    read_checkpoint,
    read_model,
    write_model,
)
from mmps.toolbox.runner import SafeRunner
from mmps.work_dir import MODEL_FILE, set_results_aside, write_metrics
from sipn.datasets.dataset import scenes_of
from sipn.engine.person_table import memory_state
from sipn.evaluation.scoring import check_queries


@RUNNERS.register_module()
class PersonSearchRunner(SafeRunner):
    """Ends training with ``model.safetensors``, and testing with ``metrics.json``.

    A ``holdout`` on the training dataset makes a tuning run: it validates and tests on the
    holdout, writes ``holdout_metrics.json``, and never opens the test set.
    """

    method = "sipn"
    _last_saved: Path | None = None

    @classmethod
    def from_cfg(cls, cfg: Config) -> "PersonSearchRunner":
        if cfg.get("launcher", "none") != "none":
            raise UserError("Person search runs in one process. Leave out --launcher.")
        cfg = copy.deepcopy(cfg)
        if training := _dataset_with_holdout(cfg):
            pipeline = cfg.test_dataloader.dataset.pipeline
            held = {**training, "split": "holdout", "pipeline": pipeline, "test_mode": True}
            cfg.test_dataloader.dataset = held
            cfg.val_dataloader = copy.deepcopy(cfg.test_dataloader)
            cfg.val_evaluator = cfg.get("val_evaluator") or {"type": "PersonSearchMetric"}
            cfg.val_cfg = cfg.get("val_cfg") or {}
        return super().from_cfg(cfg)

    def train(self) -> Any:
        # Whatever can be wrong with the data is found now, not after hours of training.
        if self.max_iters < 1:
            raise UserError("There is nothing to train. Set train_cfg.max_epochs to 1 or more.")
        self._description = self._describe()
        self._encoded_description = encode_description(self._description)
        scorable = len(self.test_dataloader.dataset) > 0
        if scorable:
            check_queries(scenes_of(self.test_dataloader.dataset))
        else:
            self._val_loop = None

        self.needs_every_weight = False
        model = super().train()
        if not (self._last_saved or self._resume):
            self.save_checkpoint(
                self.work_dir, f"epoch_{self.epoch}.pth", meta={"epoch": self.epoch}
            )
        exported = self._export()
        if scorable:
            self._load_from, self._resume, self._has_loaded = str(exported), False, False
            self.test()
        return model

    def test(self) -> dict[str, float]:
        scenes = scenes_of(self.test_dataloader.dataset)
        check_queries(scenes)
        shown = self.cfg.default_hooks.get("visualization", {}).get("test_out_dir")
        if shown and Path(shown) in {scene.path.parent.resolve() for scene in scenes}:
            raise UserError(
                f"Pictures saved in {shown} would replace the test images. Choose another folder."
            )
        holdout = _holdout(self.cfg)
        if holdout and read_model(self._load_from).description.get("holdout") != holdout:
            raise UserError(
                f"{self._load_from} was not trained with this holdout, so it has seen these "
                "frames. Give the --holdout and holdout_seed that it was trained with."
            )
        self.needs_every_weight = True
        figures = super().test()
        write_metrics(self.work_dir, figures, bool(holdout), self.logger)
        return figures

    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise UserError("Training diverged: the weights are NaN. Lower the learning rate.")
        self._claim_work_dir()
        kwargs["meta"] = {**(kwargs.get("meta") or {}), METADATA_KEY: self._encoded_description}
        super().save_checkpoint(out_dir, filename, *args, **kwargs)
        self._last_saved = Path(out_dir, filename)

    def _claim_work_dir(self) -> None:
        continuing = self._resume and Path(self._load_from).resolve() == self.latest_checkpoint()
        if not (self._last_saved or continuing):
            set_results_aside(self.work_dir, self.logger)

    def _describe(self) -> dict[str, Any]:
        scenes = scenes_of(self.train_dataloader.dataset)
        size = statistics.mode(scene.size for scene in scenes)
        shares = [
            (y2 - y1) / scene.size[1] for scene in scenes for _, y1, _, y2 in scene.people.boxes
        ]
        return {
            "method": self.method,
            "model": self.cfg.model,
            "pipeline": self.cfg.test_dataloader.dataset.pipeline,
            "holdout": _holdout(self.cfg),
            "frame_size": size,
            "person_height": float(np.median(shares)) * size[1],
        }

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


def _holdout(cfg: Config) -> dict[str, float] | None:
    dataset = _dataset_with_holdout(cfg)
    return dataset and {"share": dataset.holdout, "seed": dataset.get("holdout_seed", 0)}


def _dataset_with_holdout(cfg: Config) -> ConfigDict | None:
    dataset = (cfg.get("train_dataloader") or {}).get("dataset")
    while dataset and "dataset" in dataset:  # RepeatDataset and its kin
        dataset = dataset.dataset
    return dataset if dataset and dataset.get("holdout") else None
