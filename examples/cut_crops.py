#!/usr/bin/env python3
"""Cut the labelled people of a folder in PRW's layout into OUT/train/PERSON/, OUT/test/PERSON/."""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from mmps.errors import UserError
from mmps.files import writable_folder
from mmps.images import read_image
from mmps_tools.cli import run
from sipn.datasets.prw import read_prw


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args(argv)
    if any(writable_folder(args.out).iterdir()):
        raise UserError(f"{args.out} already holds files. Choose a new or empty folder.")

    for split in ("train", "test"):
        for scene in read_prw(args.data, split):
            frame = Image.fromarray(read_image(scene.path)[..., ::-1])
            people = scene.people[scene.people.keys >= 0]
            for row, (box, key) in enumerate(zip(people.boxes, people.keys, strict=True)):
                folder = writable_folder(args.out / split / str(key))
                crop = frame.crop((*np.floor(box[:2]), *np.ceil(box[2:])))
                crop.save(folder / f"{scene.path.stem}_{row}.jpg", quality=95)


if __name__ == "__main__":
    run(main, sys.argv[1:])
