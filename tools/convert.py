#!/usr/bin/env python3
"""Turn your own annotations into a dataset for sipn_custom: cleaned, thinned and split."""

import argparse
import sys
from pathlib import Path

from mmps.errors import UserError
from mmps_tools.cli import run


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "format",
        choices=["mot", "coco", "csv", "cvat"],
        type=str.lower,
        help="the annotations' format",
    )
    add(
        "sources", type=Path, nargs="+", metavar="SOURCE", help="annotation files; for mot, folders"
    )
    add("--out", type=Path, required=True, metavar="D", help="the new dataset's folder")
    add("--overwrite", action="store_true", help="replace the dataset that is in D")
    add(
        "--images",
        type=Path,
        metavar="DIR",
        help="where the images or videos are (default: in or below the annotations' folder)",
    )
    add(
        "--category",
        action="append",
        metavar="NAME",
        help="a label that means a person (default: person, pedestrian, people, human)",
    )
    add("--ids", choices=["shared", "per-video"], help="whether an id holds across videos")
    add("--fps", type=float, help="the frame rate of numbered images whose source gives no rate")
    add(
        "--first-frame",
        type=int,
        metavar="N",
        help="the number that the annotations give a video's first frame (default: 0; for mot, 1)",
    )
    add("--test", type=float, default=0.2, metavar="SHARE", help="to test on (default: 0.2)")
    add(
        "--holdout",
        type=float,
        default=0.1,
        metavar="SHARE",
        help="to tune and calibrate on (default: 0.1)",
    )
    add("--seed", type=int, default=0, help="chooses the split (default: 0)")
    add("--keep-all", action="store_true", help="do not thin near-identical frames")
    args = parser.parse_args(argv)

    from sipn.datasets.conversion import Shares, convert, read_sources
    from sipn.datasets.sources.annotations import PERSON_CATEGORIES, Options
    from sipn.datasets.summary import counts_table, dropped_lines

    if args.fps is not None and not 0 < args.fps < 1e6:
        raise UserError(f"--fps is {args.fps:g}. Give the frames in a second, such as 25.")
    shares = Shares(args.test, args.holdout, args.seed)
    categories = args.category or PERSON_CATEGORIES
    options = Options(args.images, categories, args.ids, args.fps, args.first_frame)
    marked = read_sources(args.format, args.sources, options)
    with marked.named_in_errors():
        splits = convert(marked, args.out, shares, not args.keep_all, args.overwrite)

    print(counts_table(splits), *dropped_lines(marked.dropped), sep="\n")
    if marked.missing:
        print(f"The first with no image is {next(iter(marked.missing.values()))}.")
    if args.holdout and not splits["holdout"]:
        print("Too few people for a holdout: it is left out.")
    print(f"Dataset: {args.out}")


if __name__ == "__main__":
    run(main, sys.argv[1:])
