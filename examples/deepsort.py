#!/usr/bin/env python3
"""Track the people in a folder of frames with mmdet's DeepSORT, into MOTChallenge's text format."""

import argparse
import sys
from pathlib import Path

from mmengine.config import Config

from mmps.errors import UserError
from mmps.files import atomic_path, writable_folder
from mmps.images import find_images, read_image
from mmps.shipped_configs import shipped_folder
from mmps_tools.cli import run
from sipn.tracking import build_tracker, track


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a person-search model file")
    parser.add_argument("frames", type=Path, help="a folder of frames, in the order of their names")
    parser.add_argument("--reid", type=Path, help="a model file that examples/reid_crops trained")
    parser.add_argument("--out", type=Path, required=True, help="such as tracks.txt")
    args = parser.parse_args(argv)
    if args.out.suffix != ".txt":
        raise UserError(f"--out {args.out} must end in .txt.")
    writable_folder(args.out.parent)
    frames = sorted(find_images(args.frames), key=lambda path: len(str(path)))  # 9 before 10
    if not frames:
        raise UserError(f"{args.frames} holds no images. Give a folder of frames.")

    name = "deepsort_crops.py" if args.reid else "deepsort.py"
    cfg = Config.fromfile(shipped_folder() / "examples" / name)
    cfg.model.detector.model = args.model
    if args.reid:
        cfg.model.reid.model = args.reid
    tracks = track(build_tracker(cfg), map(read_image, frames))
    with atomic_path(args.out) as partial, partial.open("w") as out:
        for number, people in enumerate(tracks, start=1):
            rows = zip(people.instances_id, people.bboxes, people.scores, strict=True)
            for person, (x1, y1, x2, y2), score in rows:  # MOTChallenge counts everything from 1
                box = f"{x1 + 1:.1f},{y1 + 1:.1f},{x2 - x1:.1f},{y2 - y1:.1f}"
                print(f"{number},{person + 1},{box},{score:.3f},-1,-1,-1", file=out)


if __name__ == "__main__":
    run(main, sys.argv[1:])
