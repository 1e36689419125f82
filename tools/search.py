#!/usr/bin/env python3
"""Find a person in images and folders. Writes OUT_DIR/hits.json and OUT_DIR/hits.png."""

import argparse
import pkgutil
import sys
from pathlib import Path

from mmps_tools.cli import run

INFERENCERS = {"sipn": "sipn.search:PersonSearchInferencer", "salr": "salr.search:SALRInferencer"}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path, help="a model file or a checkpoint")
    add("query", type=Path, help="a frame, or a tight crop of the person")
    add(
        "--box", type=float, nargs=4, metavar=("X1", "Y1", "X2", "Y2"), help="the person, in pixels"
    )
    add("--gallery", type=Path, nargs="+", action="extend", required=True, metavar="SOURCE")
    add("--out-dir", type=Path, required=True)
    add("--top-k", type=int, default=10, help="how many hits to keep (default: 10)")
    add("--device", help="such as cpu or cuda:1 (default: CUDA where there is one)")
    args = parser.parse_args(argv)

    from mmps.model_file import read_model
    from mmps.search.inferencer import HITS_FILE, HITS_PICTURE

    method = read_model(args.model, *INFERENCERS).description["method"]
    search = pkgutil.resolve_name(INFERENCERS[method])(args.model, args.device)
    hits = search(args.query, args.gallery, args.box, args.top_k, args.out_dir)
    for rank, hit in enumerate(hits[:10], start=1):
        corners = " ".join(f"{value:.0f}" for value in hit.box)
        print(f"{rank:>2}. {hit.score:.3f}  {hit.source}  {corners}")
    print(
        "These are ranked by likeness. The person may be in none of them."
        if hits
        else "Nobody was found in the gallery."
    )
    print(f"Hits: {args.out_dir / HITS_FILE}\nPicture: {args.out_dir / HITS_PICTURE}")


if __name__ == "__main__":
    run(main, sys.argv[1:])
