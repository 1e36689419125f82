"""A run from start to end: train, export the model file, and score that file."""

import copy
import statistics
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import RUNNERS
from mmengine.config import Config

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
from sipn.datasets.checks import check_has_images, check_no_leak
from sipn.datasets.dataset import scenes_of
from sipn.datasets.records import Scene
from sipn.datasets.splits import held_out
from sipn.engine.person_table import memory_state
from sipn.evaluation.protocols import make_trials, protocol_of


@RUNNERS.register_module()
class PersonSearchRunner(SafeRunner):
    """Ends training with ``model.safetensors``, and testing with ``metrics.json``.

    A ``holdout`` on the training dataset makes a tuning run: it validates and tests on the
    holdout, writes ``holdout_metrics.json``, and never opens the test set.
    """

    method = "sipn"
    _last_saved: Path | None = None
    _val_loop: Any

    @classmethod
    def from_cfg(cls, cfg: Config) -> "PersonSearchRunner":
        if cfg.get("launcher", "none") != "none":
            raise UserError("Person search runs in one process. Leave out --launcher.")
        cfg = copy.deepcopy(cfg)
        if held := held_out(cfg):
            cfg.test_dataloader.dataset = held
            cfg.val_dataloader = copy.deepcopy(cfg.test_dataloader)
            cfg.val_evaluator = cfg.get("val_evaluator") or {**cfg.test_evaluator, "out_file": None}
            cfg.val_cfg = cfg.get("val_cfg") or {}
        for part in ("val", "test"):
            if protocol_of(cfg.get(f"{part}_evaluator")).true_boxes:
                cfg[f"{part}_dataloader"].dataset.true_boxes = True
        return super().from_cfg(cfg)

    def train(self) -> Any:
        # Whatever can be wrong with the data is found now, not after hours of training.
        if self.max_iters < 1:
            raise UserError("There is nothing to train. Set train_cfg.max_epochs to 1 or more.")
        splits = {"train": scenes_of(self.train_dataloader.dataset)}
        check_has_images(splits["train"])
        if self._val_loop is not None and not len(self.val_dataloader.dataset):
            self._val_loop = None
        if self._val_loop is not None:
            splits |= self._scored_split("val")
        if scorable := len(self.test_dataloader.dataset) > 0:
            splits |= self._scored_split("test")
        check_no_leak(splits)
        self._description = self._describe(splits["train"])
        self._encoded_description = encode_description(self._description)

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
        ((split, scenes),) = self._scored_split("test").items()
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
        write_metrics(self.work_dir, figures, split == "holdout", self.logger)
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

    def _scored_split(self, part: str) -> dict[str, list[Scene]]:
        """Return the ``val`` or ``test`` scenes by their split's name, if they can be scored."""
        dataset = getattr(self, f"{part}_dataloader").dataset
        scenes = scenes_of(dataset)
        check_has_images(scenes)
        make_trials(scenes, protocol_of(self.cfg.get(f"{part}_evaluator")))
        return {"holdout" if getattr(dataset, "split", None) == "holdout" else "test": scenes}

    def _describe(self, scenes: list[Scene]) -> dict[str, Any]:
        sized = [(scene.size, scene.people.boxes) for scene in scenes if scene.size]
        size = statistics.mode(size for size, _ in sized)
        shares = [(y2 - y1) / size[1] for size, boxes in sized for _, y1, _, y2 in boxes]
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
    dataset = held_out(cfg)
    return dataset and {"share": dataset["holdout"], "seed": dataset.get("holdout_seed", 0)}
