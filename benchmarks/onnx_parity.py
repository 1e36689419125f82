"""Compare a model in ONNX Runtime and in torch, on a folder's images at several sizes."""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np

from mmps.images import find_images, read_image
from sipn.search.runtime import open_runtime

SIZES = [(720, 576), (1920, 1080), (333, 517), (160, 120)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=25, help="images at each size")
    args = parser.parse_args()
    runtimes = [open_runtime(args.model, "cpu", name) for name in ("torch", "onnx")]
    paths = find_images(args.images)
    print(
        "| Size | People | Frames with another count | Box, px | Score | Embedding | torch, ms "
        "| ONNX, ms |\n|---|---|---|---|---|---|---|---|"
    )
    for size in SIZES:
        people, unequal, errors, times = 0, 0, np.zeros(3), []
        for path in paths[:: max(len(paths) // args.count, 1)][: args.count]:
            image, found = cv2.resize(read_image(path), size), []
            for runtime in runtimes:
                start = time.perf_counter()
                found.append(runtime(image)[0])
                times.append(time.perf_counter() - start)
            ours, theirs = found
            people, unequal = people + len(ours), unequal + (len(ours) != len(theirs))
            if len(ours) == len(theirs) > 0:
                # People whose scores tie may come in either order.
                partner = np.abs(ours.boxes[:, None] - theirs.boxes).sum(axis=2).argmin(axis=1)
                pairs = zip(vars(ours).values(), vars(theirs).values(), strict=True)
                errors = np.maximum(errors, [np.abs(a - b[partner]).max() for a, b in pairs])
        speeds = 1000 * np.median(np.reshape(times, (-1, 2)), axis=0)
        cells = [*(f"{error:.0e}" for error in errors), *(f"{speed:.0f}" for speed in speeds)]
        print(f"| {size[0]}x{size[1]} | {people} | {unequal} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
