#!/usr/bin/env python3
"""Draw a small person-search dataset in PRW's layout, for the config sipn_demo."""

import argparse
import sys
from pathlib import Path

from mmps_tools.cli import run


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("out", type=Path, metavar="FOLDER", help="a new or empty one")
    add("--seed", type=int, default=0, help="chooses the people and scenes (default: 0)")
    add("--train-frames", type=int, default=400, metavar="N", help="to train on (default: 400)")
    add("--test-frames", type=int, default=100, metavar="N", help="to test on (default: 100)")
    args = parser.parse_args(argv)

    from sipn.datasets.drawn import write_drawn_dataset

    write_drawn_dataset(args.out, args.seed, args.train_frames, args.test_frames)
    print(f"Drew {args.train_frames + args.test_frames} scenes into {args.out}")


if __name__ == "__main__":
    run(main, sys.argv[1:])
