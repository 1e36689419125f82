"""The arguments that choose how predictions are scored."""

import argparse
from typing import Any

from mmps.errors import UserError
from mmps_tools.config_arguments import need_person_search


def add_protocol_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("protocol (default: the config's)").add_argument
    add(
        "--protocol",
        help="the frames that a query is searched in: whole, cross-camera, apart, occlusion, "
        "low-resolution or a gallery size",
    )
    switch = argparse.BooleanOptionalAction
    add("--flat-iou", action=switch, help="a hit needs an IoU of 0.5, however small the person")
    add("--context", action=switch, help="rescore by context matching (CBGM)")
    add("--true-boxes", action=switch, help="true boxes take the place of detections")


def apply_protocol_arguments(cfg: Any, args: argparse.Namespace) -> None:
    changes = {name: getattr(args, name) for name in ("flat_iou", "context", "true_boxes")}
    if args.protocol is not None:
        changes |= {"gallery": args.protocol, "whole_if_fewer": False}
    if changes := {name: value for name, value in changes.items() if value is not None}:
        need_person_search(cfg, "Protocols are for person search. Give a SIPN config, or none.")
        from sipn.evaluation.protocols import protocol_of

        metric_settings(cfg).protocol = vars(protocol_of(cfg.test_evaluator)) | changes


def metric_settings(cfg: Any) -> Any:
    """Return the part of the test's evaluator that a command's flags change."""
    from sipn.evaluation.protocols import search_metric_of

    if (metric := search_metric_of(cfg.test_evaluator)) is None:
        raise UserError("This needs a PersonSearchMetric in the config's test_evaluator. Add one.")
    return metric
