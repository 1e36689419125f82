"""Draw where a trained PST samples, on drawn people who are boxed tightly, loosely and aslant."""

import argparse
from pathlib import Path

import numpy as np
import torch
from claims import turned
from matplotlib.figure import Figure

from sipn.datasets.drawing import draw_scene, make_looks
from sipn.ops.sampling import affine_points
from sipn.search.runtime import open_runtime

CASES = ("tight", "loose, left", "loose, above", "turned left", "turned right")


def case(number, look):
    picture, boxes = draw_scene([look], np.random.default_rng(number + 20))
    image = np.array(picture)[..., ::-1].copy()
    if CASES[number].startswith("turned"):
        return turned(image, boxes, 18 if CASES[number].endswith("left") else -18)
    if number:
        boxes[0, number - 1] -= 0.4 * (boxes[0, number + 1] - boxes[0, number - 1])
    return image, boxes


def warp_of(network, image, boxes):
    extractor, seen = network.model.reid_head.roi_extractor, []
    with extractor.register_forward_pre_hook(lambda _, inputs: seen.append(inputs)):
        network.embed(image, boxes)
    with torch.no_grad():
        return extractor.predicted_theta(*seen[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="TITLE=MODEL", help="trained on drawn scenes")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    figure = Figure((7, 2.1 * len(args.models)), layout="constrained")
    rows = figure.subplots(len(args.models), len(CASES), squeeze=False)
    looks = make_looks(len(CASES), np.random.default_rng(1))
    for row, (title, model) in zip(rows, (m.split("=", 1) for m in args.models), strict=True):
        network = open_runtime(model, "cpu", None)
        row[0].set_ylabel(title)
        for number, axes in enumerate(row):
            image, boxes = case(number, looks[number])
            points = affine_points(torch.tensor(boxes), warp_of(network, image, boxes), (8, 4))[0]
            x1, y1, x2, y2 = boxes[0]
            axes.imshow(image[..., ::-1], extent=(0, *image.shape[1::-1], 0))
            axes.plot([x1, x2, x2, x1, x1], [y1, y1, y2, y2, y1], color="white", linewidth=1)
            axes.scatter(*points, s=9, color="yellow", edgecolors="black", linewidths=0.4)
            x, y, reach = (x1 + x2) / 2, (y1 + y2) / 2, 0.6 * (y2 - y1)
            axes.set(xlim=(x - 0.7 * reach, x + 0.7 * reach), ylim=(y + reach, y - reach))
            axes.set(xticks=[], yticks=[], title=CASES[number])
    figure.savefig(args.out, dpi=90)


if __name__ == "__main__":
    main()
