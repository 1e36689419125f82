#!/usr/bin/env python3
"""Turn an index into a model-labelled dataset for sipn_custom.py, to train a faster model."""

import argparse
import sys
from pathlib import Path

from mmps_tools.cli import run


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "index",
        type=Path,
        metavar="INDEX",
        help="made by `mmps index`, with its footage still in place",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="D", help="the new dataset's folder"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the dataset that is in D")
    args = parser.parse_args(argv)

    from sipn.datasets.conversion import Shares, convert
    from sipn.datasets.summary import counts_table, dropped_lines
    from sipn.search.labelling import model_labels

    marked = model_labels(args.index)
    splits = convert(marked, args.out, Shares(), overwrite=args.overwrite)
    print(counts_table({"train": splits["train"]}), *dropped_lines(marked.dropped), sep="\n")
    print("It is model-labelled, so it has no test set: agreeing with a model is not accuracy.")
    print(f"Dataset: {args.out}")


if __name__ == "__main__":
    run(main, sys.argv[1:])
