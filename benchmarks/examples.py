"""Train each example on drawn scenes with tools/train.py, and check that it finds people.

The networks keep their full size. The input's size, the batch, the count of sampled boxes and the
schedule change. An example passes if it finds half of the people, and its mAP is five times that of
chance: true boxes with random embeddings. The exit status says whether all passed.
"""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from mmps.toolbox.config import nested_dicts, read_config, set_everywhere
from sipn.datasets.drawing import FRAME_SIZE
from sipn.datasets.drawn import write_drawn_dataset
from sipn.datasets.prw import read_prw
from sipn.evaluation.predictions import Predictions
from sipn.evaluation.scoring import score

ROOT = Path(__file__).parents[1]
DETECTORS = ("faster_rcnn", "cascade_rcnn", "retinanet", "fcos", "rtmdet", "detr")
PARTS = ("pst_fpn", "pst_c4", "densenet_fpn")
BACKBONES = ("vgg16", "resnet34", "resnet50", "convnext")
CONFIGS = {name: ROOT / f"configs/examples/{name}.py" for name in DETECTORS + PARTS}
CONFIGS |= {name: ROOT / f"configs/ablations/sipn_{name}.py" for name in BACKBONES}


def fit_to_frames(cfg, size):
    """Make the pipelines give frames of about ``size``, or a mosaic of four."""
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        times = 1
        for step in loader.dataset.pipeline:
            for key in step.keys() & {"scale", "img_scale", "crop_size", "size"}:
                side = max(size) * (times if key == "scale" else 1)
                step[key] = (side, side)
            times = 2 if "Mosaic" in step.type else times


def start_at_random(cfg):
    """Leave out pretrained weights, and train the layers that they would have kept frozen."""
    for part in nested_dicts(cfg.model):
        if "norm_eval" in part:  # mmdet's ResNet and ResLayer
            part.update(init_cfg=None, norm_eval=False, norm_cfg={"type": "BN"})
    for key, value in {"pretrained": None, "frozen_norm": False, "frozen_stages": -1}.items():
        set_everywhere(cfg, key, value)
    cfg.optim_wrapper.paramwise_cfg.custom_keys = {}


def configure(name, args):
    cfg = read_config(CONFIGS[name], import_parts=False)
    fit_to_frames(cfg, FRAME_SIZE)
    if args.random_start:
        start_at_random(cfg)
        cfg.optim_wrapper.optimizer.lr *= 1 if name == "rtmdet" else 3
    for part in nested_dicts(cfg.model):
        if part.get("type") == "RandomSampler":  # a drawn scene holds four people at most
            part["num"] = min(part["num"], 64)
    cfg.train_dataloader.update(batch_size=args.batch, num_workers=0)
    cfg.test_dataloader.num_workers = 0
    cfg.train_cfg.max_epochs = cfg.default_hooks.checkpoint.interval = args.epochs
    cfg.default_hooks.checkpoint.save_optimizer = False
    path = args.out / f"{name}.py"
    cfg.dump(path)
    return path


def train(config, args):
    """Return the figures and the seconds that they took, or None if training failed."""
    work, start = config.with_suffix(""), time.perf_counter()
    command = [sys.executable, ROOT / "tools/train.py", config, "--work-dir", work]
    command += ["--data-root", args.out / "data"]
    command += ["--cfg-options", *args.cfg_options] if args.cfg_options else []
    with config.with_suffix(".log").open("w") as log:
        if subprocess.run(command, stdout=log, stderr=log, check=False).returncode:
            return None
    return json.loads((work / "metrics.json").read_text()), time.perf_counter() - start


def chance(scenes):
    """Return the mAP of a perfect detector whose embeddings are random."""
    rng, images = np.random.default_rng(0), np.arange(len(scenes))

    def rows(groups):
        boxes = np.concatenate([group.boxes for group in groups])
        vectors = rng.normal(size=(len(boxes), 64))
        units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        return images.repeat([len(group) for group in groups]), boxes, units

    image, boxes, embeddings = rows([scene.people for scene in scenes])
    names = np.array([scene.name for scene in scenes])
    queries = rows([scene.queries for scene in scenes])
    found = Predictions(names, image, boxes, np.ones(len(boxes)), embeddings, *queries)
    return score(scenes, found)["search/mAP"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("out", type=Path, help="a folder for the scenes, logs and models")
    add("--only", nargs="+", choices=CONFIGS, default=list(CONFIGS))
    add("--jobs", type=int, default=1, help="how many examples to train at once")
    add("--epochs", type=int, default=8)
    add("--batch", type=int, default=4)
    add("--random-start", action="store_true", help="fetch no pretrained weights")
    add("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()

    write_drawn_dataset(args.out / "data")
    by_chance = chance(read_prw(args.out / "data", "test"))
    print(f"Chance is {by_chance:.1f} mAP.\n")
    print("| Example | mAP | Top-1 | Recall | AP | Seconds | Passed |\n" + "|---" * 7 + "|")
    configs, failures = [configure(name, args) for name in args.only], 0
    with ThreadPoolExecutor(args.jobs) as pool:
        results = pool.map(train, configs, [args] * len(configs))
        for config, result in zip(configs, results, strict=True):
            if result is None:
                cells, passed = [f"see {config.with_suffix('.log')}", *[""] * 4], False
            else:
                figures, seconds = result
                shown = ("search/mAP", "search/top1", "det/recall", "det/AP")
                cells = [*(f"{figures[name]:.1f}" for name in shown), f"{seconds:.0f}"]
                passed = figures["search/mAP"] > 5 * by_chance and figures["det/recall"] > 50
            failures += not passed
            print(
                "|", " | ".join([config.stem, *cells, "yes" if passed else "no"]), "|", flush=True
            )
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
