"""What a person-search run checks, describes and scores."""

import copy
import statistics
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.runner import TestLoop

from mmps.errors import UserError
from mmps.model_file import add_to_description, read_description
from mmps.toolbox.processes import on_first_rank
from mmps.work_dir import HOLDOUT_PREDICTIONS
from sipn.datasets.checks import check_has_images, check_no_leak
from sipn.datasets.dataset import scenes_of
from sipn.datasets.records import Scene
from sipn.datasets.splits import held_out
from sipn.engine.exporting import ExportingRunner
from sipn.evaluation.metric import PersonSearchMetric
from sipn.evaluation.predictions import NotFinite, Predictions
from sipn.evaluation.protocols import make_trials, protocol_of, search_metric_of
from sipn.search.calibration import MIN_PEOPLE, calibrate


@RUNNERS.register_module()
class PersonSearchRunner(ExportingRunner):
    """Ends training with ``model.safetensors``, and testing with ``metrics.json``.

    A ``holdout`` on the training dataset makes a tuning run: it validates and tests on the
    holdout, writes ``holdout_metrics.json``, and never opens the test set. A config that
    validates on a holdout of its dataset's own gets both files. Either holdout calibrates the
    model file.
    """

    method = "sipn"
    _val_loop: Any
    _test_loop: Any

    @classmethod
    def from_cfg(cls, cfg: Config) -> "PersonSearchRunner":
        cfg = copy.deepcopy(cfg)
        if held := held_out(cfg):
            cfg.test_dataloader.dataset = held
            cfg.val_dataloader = copy.deepcopy(cfg.test_dataloader)
            if not cfg.get("val_evaluator"):
                cfg.val_evaluator = copy.deepcopy(cfg.test_evaluator)
                (search_metric_of(cfg.val_evaluator) or {}).pop("out_file", None)
            cfg.val_cfg = cfg.get("val_cfg") or {}
        for part in ("val", "test"):
            if protocol_of(cfg.get(f"{part}_evaluator")).true_boxes:
                cfg[f"{part}_dataloader"].dataset.true_boxes = True
        return super().from_cfg(cfg)

    def check_data(self) -> None:
        splits = {"train": scenes_of(self.train_dataloader.dataset)}
        check_has_images(splits["train"])
        if self._val_loop is not None and not len(self.val_dataloader.dataset):
            self._val_loop = None
        if self._val_loop is not None:
            splits |= self._scored_split("val")
        if len(self.test_dataloader.dataset):
            splits |= self._scored_split("test")
        check_no_leak(splits)

    def describe(self) -> dict[str, Any]:
        scenes = scenes_of(self.train_dataloader.dataset)
        sized = [(scene.size, scene.people.boxes) for scene in scenes if scene.size]
        size = statistics.mode(size for size, _ in sized)
        shares = [(y2 - y1) / size[1] for size, boxes in sized for _, y1, _, y2 in boxes]
        return super().describe() | {
            "holdout": _holdout(self.cfg),
            "frame_size": size,
            "person_height": float(np.median(shares)) * size[1],
        }

    def score_exported(self) -> None:
        tuning = self.is_testing_holdout()
        if not tuning and self._val_loop is not None and _is_holdout(self.val_dataloader):
            # As a test, since the hooks of a validation would save more checkpoints.
            test_loop = self.test_loop
            self._test_loop = TestLoop(self, self.val_dataloader, self.val_evaluator)
            self._score_holdout()
            self._test_loop = test_loop
        if len(self.test_dataloader.dataset):
            (self._score_holdout if tuning else self.test)()

    def is_testing_holdout(self) -> bool:
        return _is_holdout(self.test_dataloader)

    def about_figures(self) -> dict[str, Any]:
        about = super().about_figures()
        for metric in self._search_metrics():
            about |= {"adapted": metric.was_adapted, "protocol": vars(metric.protocol)}
        return about

    def test(self) -> dict[str, float]:
        (scenes,) = self._scored_split("test").values()
        shown = (self.cfg.default_hooks.get("visualization") or {}).get("test_out_dir")
        if shown and Path(shown) in {scene.path.parent.resolve() for scene in scenes}:
            raise UserError(
                f"Pictures saved in {shown} would replace the test images. Choose another folder."
            )
        holdout = _holdout(self.cfg)
        stored = on_first_rank(read_description)(self._load_from) if holdout else {}
        if stored.get("trained", True) and stored.get("holdout") != holdout:
            raise UserError(
                f"{self._load_from} was not trained with this holdout, so it has seen these "
                "frames. Give the --holdout and holdout_seed that it was trained with."
            )
        try:
            return super().test()
        except NotFinite as error:
            raise UserError(f"{self._load_from} cannot be scored: {error}") from error

    def _search_metrics(self) -> list[PersonSearchMetric]:
        return [one for one in self.test_evaluator.metrics if isinstance(one, PersonSearchMetric)]

    def _score_holdout(self) -> None:
        ours = self._search_metrics()
        for metric in ours:
            metric.out_file = metric.out_file or str(Path(self.work_dir, HOLDOUT_PREDICTIONS))
        super().test()
        if ours:
            self._calibrate(str(ours[-1].out_file))

    @on_first_rank
    def _calibrate(self, predictions: str) -> None:
        """Store the holdout's "no match" thresholds in the model file."""
        scenes = scenes_of(self.test_dataloader.dataset)
        if calibration := calibrate(scenes, Predictions.load(predictions)):
            add_to_description(self._load_from, calibration=calibration.to_json())
            self.logger.info(f'Calibrated "no match" on {calibration.people} held-out people.')
        else:
            self.logger.info(
                f"The holdout has too few people to calibrate (it takes {MIN_PEOPLE}), "
                "so hits will be only a ranking."
            )

    def _scored_split(self, part: str) -> dict[str, list[Scene]]:
        """Return the ``val`` or ``test`` scenes by their split's name, if they can be scored."""
        loader = getattr(self, f"{part}_dataloader")
        scenes = scenes_of(loader.dataset)
        check_has_images(scenes)
        make_trials(scenes, protocol_of(self.cfg.get(f"{part}_evaluator")))
        return {"holdout" if _is_holdout(loader) else "test": scenes}


def _is_holdout(loader: Any) -> bool:
    return getattr(loader.dataset, "split", None) == "holdout"


def _holdout(cfg: Config) -> dict[str, float] | None:
    dataset = held_out(cfg)
    return dataset and {"share": dataset["holdout"], "seed": dataset.get("holdout_seed", 0)}
