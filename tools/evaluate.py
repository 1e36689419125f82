#!/usr/bin/env python3
"""Score any model's saved predictions, or compare two models'. It needs no model and no images."""

import argparse
import sys
from pathlib import Path

from mmps.errors import UserError
from mmps.files import replacing, writable_folder
from mmps_tools.cli import run
from mmps_tools.config_arguments import add_data_arguments, data_config_from, need_person_search
from mmps_tools.protocol_arguments import add_protocol_arguments, apply_protocol_arguments


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_arguments(parser)
    add = parser.add_argument
    add(
        "predictions",
        type=Path,
        metavar="PREDICTIONS",
        help="an .npz file, as `mmps test --out` writes it",
    )
    add("other", type=Path, nargs="?", metavar="OTHER", help="a second model's, to compare with")
    add(
        "--out",
        type=Path,
        required=True,
        metavar="JSON",
        help="the file of figures; tables and plots are written beside it",
    )
    add_protocol_arguments(parser)
    args = parser.parse_intermixed_args(argv)

    from sipn.datasets.records import Dropped
    from sipn.datasets.splits import held_out, read_configured, report_dropped
    from sipn.evaluation import report
    from sipn.evaluation.predictions import Predictions
    from sipn.evaluation.protocols import make_trials, protocol_of

    if args.out.suffix.lower() != ".json" or args.out.is_dir():
        raise UserError(f"--out {args.out} must be a file that ends in .json.")
    cfg = data_config_from(args)
    need_person_search(cfg, "This scores person search. Give a SIPN config.")
    apply_protocol_arguments(cfg, args)
    protocol, dropped = protocol_of(cfg.test_evaluator), Dropped()
    writable_folder(args.out.parent)
    scenes = read_configured(held_out(cfg) or cfg.test_dataloader.dataset, dropped)
    report_dropped(dropped, "the scored frames")
    trials = make_trials(scenes, protocol)

    paths = [path for path in (args.predictions, args.other) if path]
    scored = report.Report(trials, ((str(path), Predictions.load(path)) for path in paths))
    with replacing(args.out.parent, args.out.name) as staged:
        written = scored.write(staged / args.out.name)
    print(scored, "", *(f"Wrote {args.out.with_name(path.name)}" for path in written), sep="\n")


if __name__ == "__main__":
    run(main, sys.argv[1:])
