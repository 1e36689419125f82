#!/usr/bin/env python3
"""Train a model, write WORK_DIR/model.safetensors, and score it into WORK_DIR/metrics.json."""

import sys

from mmps.errors import UserError
from mmps_tools.cli import run
from mmps_tools.config_arguments import add_launcher, config_from, config_parser, runner_of


def main(argv: list[str]) -> None:
    parser = config_parser(__doc__)
    add_launcher(parser)
    add = parser.add_argument
    add(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CKPT",
        help="continue from this checkpoint (default: the latest in WORK_DIR)",
    )
    add("--amp", action="store_true", help="mixed precision: float16 on CUDA, else bfloat16")
    add("--amp-dtype", choices=["float16", "bfloat16"], help="mixed precision, in this type")
    add("--auto-scale-lr", action="store_true", help="scale the learning rate to the batch size")
    args = parser.parse_args(argv)

    cfg = config_from(args)

    from mmps.work_dir import latest_checkpoint

    if args.resume not in (None, "auto"):
        cfg.resume_from = args.resume
    elif args.resume and latest_checkpoint(cfg.work_dir):
        cfg.pop("resume_from", None)  # which is only where the run began
    if args.resume or cfg.get("resume_from"):  # which alone resumes, as it did in mmdet 2
        cfg.resume = True
    if args.amp or args.amp_dtype:
        from mmps.toolbox.precision import use_mixed_precision

        use_mixed_precision(cfg, args.amp_dtype)
    if args.auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise UserError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config.")
        cfg.auto_scale_lr.enable = True
    with runner_of(cfg) as runner:
        runner.train()


if __name__ == "__main__":
    run(main, sys.argv[1:])
