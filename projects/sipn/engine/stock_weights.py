"""Starts a ``PersonSearch`` from the checkpoint of a stock detector."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner

from mmps.errors import UserError
from mmps.model_file import read_checkpoint, unmatched_weights
from mmps.toolbox.stock_weights import check_resnet_style
from sipn.models.person_search import PersonSearch

_DETECTOR, _HEAD = "detector.", "reid_head."


@HOOKS.register_module()
class StockWeightsHook(Hook):
    """Lets ``load_from`` name a detector alone, and never lets part of one stay random."""

    _is_stock = False

    def before_run(self, runner: Runner) -> None:
        model = _searcher(runner)
        if model is None or not runner._load_from:
            return
        checkpoint = read_checkpoint(runner._load_from)
        self._is_stock = not any(name.startswith(_DETECTOR) for name in checkpoint["state_dict"])
        if self._is_stock:
            check_resnet_style(checkpoint["meta"], model.detector.backbone, runner._load_from)
            model.detector.is_init = True  # so that no ImageNet weights are fetched in vain

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        model = _searcher(runner)
        if model is None or not (self._is_stock or model.freeze_detector):
            return
        tensors = checkpoint["state_dict"]
        weights = {name.removeprefix(_DETECTOR): tensors[name] for name in tensors}
        if unmatched := unmatched_weights(model.detector, weights):
            raise UserError(
                f"{runner._load_from} does not fit the config's {type(model.detector).__name__}: "
                f"{len(unmatched)} weights, such as {unmatched[0]}, are missing or of another "
                "shape. Name the config that it was trained with in stock_detector. If only the "
                "classes differ, pass --cfg-options num_classes=N."
            )
        checkpoint["state_dict"] = {
            name if name.startswith(_HEAD) else _DETECTOR + name: tensor
            for name, tensor in weights.items()
        }

    def before_train(self, runner: Runner) -> None:
        model = _searcher(runner)
        if model is not None and model.freeze_detector and not runner._has_loaded:
            raise UserError(
                "A frozen detector needs trained weights. "
                "Pass --cfg-options load_from=CHECKPOINT, or leave out freeze_detector."
            )


def _searcher(runner: Runner) -> PersonSearch | None:
    model = runner.model.module if is_model_wrapper(runner.model) else runner.model
    return model if isinstance(model, PersonSearch) else None
