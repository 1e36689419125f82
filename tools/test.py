#!/usr/bin/env python3
"""Score a model on a config's test set, into WORK_DIR/metrics.json."""

import argparse
import os
import sys
from pathlib import Path

from mmps.errors import UserError
from mmps.files import writable_folder
from mmps_tools.cli import add_adapt, run
from mmps_tools.config_arguments import (
    add_launcher,
    config_from,
    config_parser,
    data_config_from,
    need_person_search,
    runner_of,
)
from mmps_tools.protocol_arguments import (
    add_protocol_arguments,
    apply_protocol_arguments,
    metric_settings,
)
from sipn.starter.names import is_starter


def main(argv: list[str]) -> None:
    parser = config_parser(__doc__)
    add_launcher(parser)
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="the word starter, a model file or a checkpoint")
    add_adapt(parser)
    add("--out", type=Path, metavar="NPZ", help="save the predictions, for `mmps evaluate`")
    add("--show-dir", type=Path, help="save each test image here, with its boxes")
    add("--show", action="store_true", help="show each test image in a window")
    add(
        "--wait-time",
        type=float,
        default=2,
        metavar="SECONDS",
        help="how long to show each (default: 2)",
    )
    add("--tta", action="store_true", help=argparse.SUPPRESS)
    add_protocol_arguments(parser)
    args = parser.parse_args(argv)

    screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if args.show and sys.platform == "linux" and not screen:
        raise UserError("--show needs a screen, and there is none. Use --show-dir.")
    if (args.show or args.show_dir) and args.launcher != "none":
        raise UserError("Only rank 0 would draw its images. Use --show-dir in one process.")
    if args.tta:
        raise UserError("There is no test-time augmentation to turn on. Leave out --tta.")
    if args.out and args.out.suffix != ".npz":
        raise UserError(f"--out {args.out} must end in .npz, such as predictions.npz.")
    model, suffix = args.model, {None: "", True: "_adapted", False: "_unadapted"}[args.adapt]
    if is_starter(model) or suffix:
        need_person_search(data_config_from(args), "The starter and --adapt need a SIPN config.")
        # The config's usual folder holds the figures of the model that it trained.
        name = "starter_" * is_starter(model) + args.config.stem + suffix
        args.cfg_options.insert(0, f"work_dir=work_dirs/{name}")
    if is_starter(model):
        from sipn.starter.assembly import starter_file

        model = starter_file(model)
    cfg = config_from(args, model)
    apply_protocol_arguments(cfg, args)

    from mmps.model_file import read_description

    if args.adapt is not None:
        metric_settings(cfg).adapt = args.adapt
    elif read_description(model).get("adapts"):
        metric_settings(cfg).setdefault("adapt", True)
    cfg.load_from, cfg.resume = str(model), False
    if args.out:
        writable_folder(args.out.parent)
        metric_settings(cfg).out_file = str(args.out)
    if args.show or args.show_dir:
        if not cfg.get("default_hooks", {}).get("visualization"):
            raise UserError("This config draws no test images. Leave out --show and --show-dir.")
        folder = str(writable_folder(args.show_dir).resolve()) if args.show_dir else None
        cfg.default_hooks.visualization.update(
            draw=True, show=args.show, wait_time=args.wait_time, test_out_dir=folder
        )
    with runner_of(cfg) as runner:
        runner.test()


if __name__ == "__main__":
    run(main, sys.argv[1:])
