#!/usr/bin/env python3
"""Draw a person-search dataset from a seed, in PRW's layout."""

import argparse
import sys
from pathlib import Path

from mmps_tools.cli import run


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--train-frames", type=int, default=400)
    parser.add_argument("--test-frames", type=int, default=100)
    args = parser.parse_args(argv)

    from sipn.datasets.drawn import write_drawn_dataset

    write_drawn_dataset(args.out, args.seed, args.train_frames, args.test_frames)
    print(f"Drew {args.train_frames + args.test_frames} scenes into {args.out}")


if __name__ == "__main__":
    run(main, sys.argv[1:])
