"""Try the SIPN paper's claims: train each claim_*.py config, and score it on a holdout.

Runs that WORK already holds are not repeated, and several copies of this script can share it.
So give a new folder once the data or a config has changed.
Each model is also scored on true boxes: as they are, loosened, and in turned frames.
"""

import argparse
import json
import logging
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from PIL import Image

from mmps.files import write_json
from mmps.images import read_image
from mmps.search.query import cut_out
from salr.distances import GALLERY, KISSME, PROBE
from salr.features import PatchHistograms
from sipn.datasets.holdout import split_holdout
from sipn.datasets.prw import read_prw
from sipn.evaluation.metric import scored
from sipn.evaluation.predictions import Detections, Predictions
from sipn.evaluation.protocols import Protocol
from sipn.search.runtime import open_runtime

ROOT = Path(__file__).parents[1]
HOLDOUT = 0.3
#: Each config, and over how many seeds.
RUNS = dict.fromkeys(["pst", "roi_align", "roi_pool", "oim_positives", "pst_fast", "pst_taught"], 3)
RUNS |= dict.fromkeys(["pst_unbounded", "pst_parts", "detector_alone"], 1)
RUNS |= dict.fromkeys(["densenet121", "resnet34", "vgg16"], 1)
TURN, LOOSENESS = 20, 0.3  # degrees, and how far an edge may move out as a share of the box


def turned(image, boxes, degrees):
    """Turn a frame about its people. Each new box holds the ellipse that the old one held."""
    centres, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    pivot, cos, sin = centres.mean(axis=0), np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    image = Image.fromarray(image).rotate(degrees, Image.Resampling.BILINEAR, center=tuple(pivot))
    matrix = np.array([[cos, sin], [-sin, cos]])
    centres, halves = pivot + (centres - pivot) @ matrix.T, np.sqrt(halves**2 @ matrix.T**2)
    return np.array(image), np.hstack([centres - halves, centres + halves])


def on_true_boxes(model, scenes):
    network, rng, results = open_runtime(model, None, None), np.random.default_rng(0), {}
    for scene in (scene for scene in scenes if len(scene.people)):
        image, boxes = read_image(scene.path), scene.people.boxes
        sizes = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        loose = boxes + sizes * [-1, -1, 1, 1] * rng.uniform(0, LOOSENESS, boxes.shape)
        both = np.split(network.embed(image, np.vstack([boxes, loose])), 2)
        aslant = network.embed(*turned(image, boxes, rng.uniform(-TURN, TURN)))
        asked = [boxes.tolist().index(box) for box in scene.queries.boxes.tolist()]
        for name, embeddings in zip(("true", "loose", "turned"), (*both, aslant), strict=True):
            found = Detections(boxes, np.ones(len(boxes)), embeddings)
            results.setdefault(name, []).append((scene, found, embeddings[asked]))
    return {name: scored(each, Protocol("whole"))["search/mAP"] for name, each in results.items()}


def two_steps(predictions, training, scenes):
    """Score a detector's boxes by colour histograms and KISSME, as tables 1 to 3 do."""

    def features(scene, boxes):
        image = read_image(scene.path)
        crops = [cut_out(image, box) for box in boxes]
        return PatchHistograms(root=True)(crops)[0][:, None, None]

    known = [(scene, scene.people[scene.people.keys >= 0]) for scene in training]
    known = [(scene, people) for scene, people in known if len(people)]
    rows = np.concatenate([features(scene, people.boxes) for scene, people in known])
    who = np.unique(np.concatenate([people.keys for _, people in known]), return_inverse=True)[1]
    metric = KISSME(100).fit_reduction(rows, rows, 0)
    metric.fit_metric(metric.reduce(rows, PROBE), metric.reduce(rows, GALLERY), who, who)

    results, names = [], predictions.images.tolist()
    for scene in scenes:
        own = predictions.det_image == names.index(scene.name)
        boxes = np.vstack([predictions.det_box[own], scene.queries.boxes, [0, 0, 9, 9]])
        vectors = metric.embed(metric.reduce(features(scene, boxes), GALLERY))[:-1, 0]
        found, asked = np.split(vectors, [own.sum()])
        # With one more number each, a dot product ranks as the Euclidean distance does.
        found, asked = np.c_[found, -(found**2).sum(1) / 2], np.c_[asked, np.ones(len(asked))]
        results.append(
            (scene, Detections(boxes[: own.sum()], predictions.det_score[own], found), asked)
        )
    return scored(results, Protocol("whole"))


def run(name, seed, data, work):
    train = [sys.executable, ROOT / "tools/train.py", ROOT / f"configs/ablations/claim_{name}.py"]
    train += ["--data-root", data, "--holdout", str(HOLDOUT), "--work-dir", work]
    if not (work / "holdout_metrics.json").exists():
        options = ["--cfg-options", f"randomness.seed={seed}"]
        subprocess.run([*train, *options], check=True, stdout=subprocess.DEVNULL)
    figures = json.loads((work / "holdout_metrics.json").read_text())
    training, held = split_holdout(read_prw(data, "train"), HOLDOUT, 0)
    if name == "detector_alone":
        figures = two_steps(Predictions.load(work / "holdout_predictions.npz"), training, held)
    elif name.startswith(("pst", "roi")):
        figures |= on_true_boxes(work / "model.safetensors", held)
    write_json(work / "claims.json", figures)


def print_table(work):
    columns = ("search/mAP", "search/top1", "det/AP", "true", "loose", "turned")
    print(
        "| Config | mAP | Top-1 | Detection AP | True boxes | Loose | Turned |"
        + "\n"
        + "|---" * 7
        + "|"
    )
    for name in RUNS:
        seeds = defaultdict(list)
        for path in work.glob(f"{name}_seed*/claims.json"):
            for column, value in json.loads(path.read_text()).items():
                seeds[column].append(value)
        cells = [
            f"{np.mean(x):.1f}" + (f" ± {np.std(x, ddof=1):.1f}" if x[1:] else "") if x else ""
            for x in map(seeds.__getitem__, columns)
        ]
        print(f"| `{name}` | {' | '.join(cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="PRW-c6, or any folder in PRW's layout")
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="*", choices=RUNS, default=list(RUNS))
    args = parser.parse_args()
    logging.disable(logging.INFO)
    args.work.mkdir(parents=True, exist_ok=True)
    runs = [(seed, name) for seed in range(3) for name in args.only if seed < RUNS[name]]
    for seed, name in runs:
        work = args.work / f"{name}_seed{seed}"
        try:
            with FileLock(f"{work}.lock", timeout=0):
                if not (work / "claims.json").exists():
                    run(name, seed, args.data, work)
        except Timeout:
            continue
    print_table(args.work)


if __name__ == "__main__":
    main()
