"""Starts a ``PersonSearch`` from the checkpoint of a stock detector."""

import re
from collections.abc import Iterable
from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmps.errors import UserError
from mmps.model_file import read_outline, unmatched_weights
from mmps.toolbox.processes import on_first_rank
from mmps.toolbox.scalable_runner import unwrapped
from mmps.toolbox.stock_weights import check_resnet_style
from sipn.models.person_search import PersonSearch

_DETECTOR, _HEAD = "detector.", "reid_head."
# Either side may lack these. A PST in RoIAlign's place starts at the identity, as RoIAlign is.
_NO_BEARING_ON_BOXES = re.compile(
    r"^(reid_head|ema_|data_preprocessor)|theta_layer|mask_head|num_batches_tracked"
)


@HOOKS.register_module()
class StockWeightsHook(Hook):
    """Lets ``load_from`` name a detector alone, and never lets part of one stay random."""

    priority = "VERY_HIGH"  # before EMAHook reads the weights

    def before_run(self, runner: Runner) -> None:
        model, source = _searcher(runner), runner._load_from
        if model is None or not source:
            return
        checkpoint = on_first_rank(read_outline)(source)
        tensors = checkpoint["state_dict"]
        weights = {name.removeprefix(_DETECTOR): tensor for name, tensor in tensors.items()}
        # A deeper network holds every weight of a shallower one, so spare weights count too.
        spare = sorted(weights.keys() - model.detector.state_dict().keys())
        unmatched = [
            name
            for name in unmatched_weights(model.detector, weights) + spare
            if not _NO_BEARING_ON_BOXES.search(name)
        ]
        if _is_stock(tensors):
            check_resnet_style(checkpoint["meta"], model.detector.backbone, source)
        if not unmatched:
            model.detector.is_init = True  # so that no ImageNet weights are fetched in vain
        elif _is_stock(tensors) or model.freeze_detector:
            raise UserError(
                f"{source} does not fit the config's {type(model.detector).__name__}: "
                f"{len(unmatched)} weights, such as {unmatched[0]}, do not match. "
                "Name the config that it was trained with in stock_detector. If only the classes "
                "differ, pass --cfg-options num_classes=N."
            )

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if _searcher(runner) is not None and _is_stock(checkpoint["state_dict"]):
            checkpoint["state_dict"] = {
                name if name.startswith(_HEAD) else _DETECTOR + name: tensor
                for name, tensor in checkpoint["state_dict"].items()
            }

    def before_train(self, runner: Runner) -> None:
        model = _searcher(runner)
        if model is not None and model.freeze_detector and not runner._has_loaded:
            raise UserError(
                "A frozen detector needs trained weights. "
                "Pass --cfg-options load_from=CHECKPOINT, or leave out freeze_detector."
            )


def _searcher(runner: Runner) -> PersonSearch | None:
    model = unwrapped(runner.model)
    return model if isinstance(model, PersonSearch) else None


def _is_stock(names: Iterable[str]) -> bool:
    return not any(name.startswith(_DETECTOR) for name in names)
