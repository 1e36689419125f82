#!/usr/bin/env python3
"""Find a person in videos, images and indexes. Writes hits.json and report.html in OUT_DIR."""

import argparse
import pkgutil
import sys
from pathlib import Path
from typing import Any

from mmps.errors import UserError
from mmps_tools.cli import add_adapt, run
from sipn.starter.names import is_starter

INFERENCERS = {"sipn": "sipn.search:PersonSearchInferencer", "salr": "salr.search:SALRInferencer"}
_PRINTED = 10


def main(argv: list[str]) -> None:
    args = _arguments(argv)

    from mmps.search import outputs
    from mmps.search.gallery import check_present
    from mmps.search.hits import printable, verdict
    from mmps.search.times import clock

    outputs.start_results(args.out_dir)
    queries = _queries(args.queries, args.box, args.at)
    if is_starter(args.model):  # a mistyped path should cost no download
        check_present(args.gallery)
    limits = {"sources": args.source, "start": args.start, "end": args.end}
    hits = _inferencer(args)(queries, args.gallery, None, args.top_k, args.out_dir, **limits)
    for rank, hit in enumerate(hits[:_PRINTED], start=1):
        corners = " ".join(f"{value:.0f}" for value in hit.box)
        columns = [f"{rank:>2}. {hit.score:.3f}", printable(hit.source), corners]
        if hit.time is not None:
            columns += [f"at {clock(hit.time)} ({clock(hit.start, 1)} to {clock(hit.end, 1)})"]
        print("  ".join(columns + ["match"] * bool(hit.match)))
    print(verdict(hits))
    print(f"Hits: {args.out_dir / outputs.HITS_FILE}")
    print(f"Picture: {args.out_dir / outputs.HITS_PICTURE}")
    print(f"Report: {args.out_dir / outputs.REPORT_FILE}")


def _arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "model",
        type=Path,
        metavar="MODEL",
        help="starter, a model file, a checkpoint or an .onnx file",
    )
    add(
        "queries",
        type=Path,
        nargs="+",
        metavar="QUERY",
        help="a frame, a tight crop or a video; several must show the same person",
    )
    add(
        "--at",
        action="append",
        default=[],
        metavar="TIME",
        help="the moment, as seconds or H:MM:SS; one for each QUERY that is a video",
    )
    add(
        "--box",
        type=float,
        nargs=4,
        action="append",
        default=[],
        metavar=("X1", "Y1", "X2", "Y2"),
        help="the person in each QUERY, in pixels; leave it out to choose from a list",
    )
    add(
        "--gallery",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="SOURCE_OR_INDEX",
        help="where to look: any mix of indexes, videos, images and folders",
    )
    add(
        "--out-dir",
        type=Path,
        required=True,
        help="the folder for hits.json, hits.png and report.html",
    )
    add("--top-k", type=int, default=10, help="how many hits to keep (default: 10)")
    add("--source", nargs="+", action="extend", help="search only these files, folders or patterns")
    add("--start", metavar="TIME", help="search each video only from this time")
    add("--end", metavar="TIME", help="search each video only up to this time")
    add("--rescore", type=Path, metavar="SALR_MODEL", help="reorder tiny hits with this model")
    add(
        "--rescore-height",
        type=float,
        default=64,
        metavar="PIXELS",
        help="rescore only boxes up to this tall (default: 64)",
    )
    add("--device", help="such as cpu or cuda:1 (default: CUDA where there is one)")
    add_adapt(parser)
    return parser.parse_intermixed_args(argv)


def _queries(paths: list[Path], boxes: list[list[float]], times: list[str]) -> list[Any]:
    from mmps.search.query import Query
    from mmps.video import is_video

    if len(boxes) > len(paths) or len(times) > sum(map(is_video, paths)):
        raise UserError("Give at most one --box for each query, and one --at for each query video.")
    box, time = iter(boxes), iter(times)
    return [
        Query(path, next(box, None), next(time, None) if is_video(path) else None) for path in paths
    ]


def _inferencer(args: argparse.Namespace) -> Any:
    """Open each model as the method that its stored config names. Only here do the two meet."""
    from mmps.search.rescoring import Rescorer
    from sipn.search.runtime import is_exported

    method = "sipn"
    options: dict[str, Any] = {} if args.adapt is None else {"adapt": args.adapt}
    if not (is_exported(args.model) or is_starter(args.model)):
        from mmps.model_file import read_description  # an exported model needs no torch

        method = read_description(args.model, *(["sipn"] if args.rescore else INFERENCERS))[
            "method"
        ]
    if options and method != "sipn":
        raise UserError("A SALR model does not adapt. Leave out --adapt and --no-adapt.")
    if args.rescore:
        second = pkgutil.resolve_name(INFERENCERS["salr"])(args.rescore)
        options["rescorer"] = Rescorer(second, args.rescore_height)
    return pkgutil.resolve_name(INFERENCERS[method])(args.model, args.device, **options)


if __name__ == "__main__":
    run(main, sys.argv[1:])
