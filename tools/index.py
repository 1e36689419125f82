#!/usr/bin/env python3
"""Find everyone in videos and images, and store them in an index for search.

Run it again to add sources, to continue after an interruption, or to catch up with changed files.
"""

import argparse
import sys
from pathlib import Path

from mmps.errors import UserError
from mmps_tools.cli import add_adapt, run
from sipn.starter.names import is_starter


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "model",
        type=Path,
        nargs="?",
        metavar="MODEL",
        help="starter, a model file, a checkpoint or an .onnx file",
    )
    add("sources", type=Path, nargs="*", metavar="SOURCE", help="videos, images and folders")
    add("--out", type=Path, required=True, metavar="INDEX", help="one file, such as footage.db")
    add("--fps", type=float, help="frames to take from each second of video (default: 4)")
    add(
        "--runtime",
        choices=("torch", "onnx"),
        help="what runs the model (default: onnx for an .onnx file, else torch)",
    )
    add("--device", help="such as cpu or cuda:1 (default: CUDA where there is one)")
    add("--drop", nargs="+", metavar="PATH", help="erase these files or folders from the index")
    add("--list", action="store_true", help="show what the index holds")
    add_adapt(parser)
    args = parser.parse_intermixed_args(argv)
    if not (args.sources or args.drop or args.list):
        parser.error("give a MODEL and a SOURCE, or --drop, or --list")
    if args.adapt is not None and not args.sources:
        parser.error(
            "--adapt and --no-adapt need the MODEL and a SOURCE, which may be indexed already"
        )
    if args.sources and args.drop:
        raise UserError("Add sources in one run, and --drop in another.")

    from mmps.search.gallery import check_present
    from sipn.search import PersonSearchInferencer, drop_sources

    if args.drop:
        print(f"Dropped {_count(len(drop_sources(args.out, args.drop)), 'file')}.")
    if args.sources:
        if is_starter(args.model):  # a mistyped path should cost no download
            check_present(args.sources)
        search = PersonSearchInferencer(args.model, args.device, args.runtime, adapt=args.adapt)
        try:
            done = search.index(args.sources, args.out, args.fps)
        except KeyboardInterrupt:
            print("The same command continues from here.", file=sys.stderr)
            raise
        print(
            f"Indexed {_count(done.indexed, 'file')}, and found {_count(done.boxes, 'person box')} "
            f"in {_count(done.frames, 'frame')}."
            + f" {done.unchanged:,} needed no work." * bool(done.unchanged)
            + f" {done.skipped:,} could not be read." * bool(done.skipped)
            + " The index is adapted to its footage." * done.adapted
        )
    if args.list:
        _list(args.out)
    print(f"Index: {args.out}")


def _list(index: Path) -> None:
    from mmps.search.hits import printable
    from mmps.search.times import clock
    from sipn.search.index_file import reading

    with reading(index) as file:
        counts, sources = file.counts(), file.sources()
    for source in sources:
        boxes, sightings = counts.get(source.id or 0, (0, 0))
        notes = [_count(sightings, "sighting")]
        if source.is_video:
            notes += [_count(boxes, "box"), f"{clock(source.time or 0, 0)} at {source.fps:g} fps"]
        notes += ["unfinished"] * (not source.complete)
        notes += {True: [], False: ["changed"], None: ["not here"]}[source.is_intact()]
        print(f"{printable(source.path)}: {', '.join(notes)}")


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}" + ("es" if thing.endswith("x") else "s") * (number != 1)


if __name__ == "__main__":
    run(main, sys.argv[1:])
