"""Train each example on drawn scenes with tools/train.py, and check that it finds people.

Without --narrow the networks keep their full size. The input's size, the batch, the count of
sampled boxes and the schedule change. An example passes if it finds half of the people, and its mAP
is five times that of chance: true boxes with random embeddings. The exit status says whether all
passed.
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

WIDTHS = {"in_channels", "out_channels", "feat_channels", "fc_out_channels"}
WIDTHS |= {"embed_dims", "feedforward_channels", "num_feats"}
FEW = {"num": 32, "nms_pre": 100, "max_per_img": 20, "num_queries": 20}
FEW |= {"num_layers": 1, "stacked_convs": 1}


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


def narrow(cfg):
    """Cut the widths, depths and counts of boxes down to what a CPU trains in a minute or two."""
    detector, factor = cfg.model.detector, 1
    backbone, roi_head = detector.backbone, detector.get("roi_head", {})
    if "shared_head" in roi_head:  # a ResLayer's width is fixed, so its input shrinks
        backbone.depth, roi_head.shared_head.depth, factor = 18, 18, 4
        roi_head.bbox_roi_extractor.output_size, roi_head.bbox_head.roi_feat_size = 4, 2
    elif backbone.type == "ResNet":
        backbone.base_channels, factor = 8, 8
    elif backbone.type == "SIPNDenseNet":
        backbone.growth_rate, factor = 4, 8
    elif backbone.type == "CSPNeXt":
        backbone.widen_factor, factor = 0.125, 3
    if detector.type == "FCOS":
        detector.bbox_head.norm_cfg = {"type": "GN", "num_groups": 4}
    for part in nested_dicts(cfg.model):
        for key in part.keys() & WIDTHS:
            wide = part[key]
            part[key] = wide // factor if isinstance(wide, int) else [n // factor for n in wide]
        part.update({key: FEW[key] for key in part.keys() & FEW})
    head = cfg.model.reid_head
    head.stripes = [(channels // factor, stripes) for channels, stripes in head.stripes]


def configure(name, args):
    cfg = read_config(CONFIGS[name], import_parts=False)
    fit_to_frames(cfg, FRAME_SIZE)
    if args.random_start or args.narrow:
        start_at_random(cfg)
        cfg.optim_wrapper.optimizer.lr *= 1 if name == "rtmdet" else 3
    if args.narrow:
        narrow(cfg)
        set_everywhere(cfg, "num_classes", 1)
        cfg.optim_wrapper.optimizer.lr = 3e-3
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
    add("--narrow", action="store_true", help="train small networks at random, for a CPU")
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
