"""Time a model's training step and inference beside the architecture of OIM and SeqNet.

That baseline is mmdet's stock ResNet-50 C4 Faster R-CNN, with 128 RoIs in training and 300
proposals in inference. It has no re-ID head, which flatters it. Both get the same batches, already
decoded and collated, and take turns.
"""

import argparse
import itertools
import statistics
import time
from pathlib import Path

import torch
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, init_default_scope
from mmengine.runner import Runner

import sipn.register  # noqa: F401
from mmps.hardware import has_fast_bfloat16
from mmps.model_file import read_model
from mmps.toolbox.config import read_config, set_everywhere
from mmps.toolbox.stock import stock_detector
from sipn.datasets.dataset import scenes_of
from sipn.engine.person_table import memories

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def baseline():
    detector = stock_detector("_base_/models/faster-rcnn_r50-caffe-c4.py", None)
    detector.roi_head.bbox_head.num_classes = 1
    detector.train_cfg.rcnn.sampler.num = 128
    detector.test_cfg.rpn.max_per_img = 300
    return MODELS.build(detector)


def ours(cfg, path, dataset):
    model = MODELS.build(cfg.model)
    model.load_state_dict(read_model(path).tensors, strict=False)
    keys = torch.cat([torch.from_numpy(scene.people.keys) for scene in scenes_of(dataset)])
    for memory in memories(model).values():
        memory.reset(keys)
    return model


def milliseconds(steps, batches):
    """Return each step's median time, after a pass over the batches that warms it up."""
    wait = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None
    times = [[] for _ in steps]
    for batch in batches * 2:
        for step, taken in zip(steps, times, strict=True):
            wait()
            start = time.perf_counter()
            step(batch)
            wait()
            taken.append(1000 * (time.perf_counter() - start))
    return [statistics.median(taken[len(batches) :]) for taken in times]


def trainer(model, amp):
    # At a rate of 0, so that the weights, and with them the work, stay as they are.
    settings = {"optimizer": {"type": "AdamW", "lr": 0}, "clip_grad": {"max_norm": 10}}
    if amp:
        settings["type"] = "AmpOptimWrapper" if DEVICE == "cuda" else "AutoAmpOptimWrapper"
    wrapper = build_optim_wrapper(model, settings)
    return lambda batch: model.train().train_step(batch, wrapper)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("model", type=Path, help="trained by that config")
    parser.add_argument("--data-root", required=True)
    parser.add_argument("--batches", type=int, default=20 if DEVICE == "cuda" else 3)
    args = parser.parse_args()
    cfg = read_config(args.config)
    set_everywhere(cfg, "data_root", args.data_root)
    set_everywhere(cfg, "num_workers", 0)
    init_default_scope("mmdet")
    loaders = [Runner.build_dataloader(cfg[f"{p}_dataloader"], seed=0) for p in ("train", "test")]
    training, testing = (list(itertools.islice(loader, args.batches)) for loader in loaders)
    models = [model.to(DEVICE) for model in (baseline(), ours(cfg, args.model, loaders[0].dataset))]

    with torch.no_grad():
        rows = {"A frame": milliseconds([model.eval().test_step for model in models], testing)}
    for amp in [False, True] if DEVICE == "cuda" or has_fast_bfloat16() else [False]:
        name = f"A training step of {loaders[0].batch_size} frames" + ", mixed precision" * amp
        rows[name] = milliseconds([trainer(model, amp) for model in models], training)
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU"
    height, width = testing[0]["inputs"][0].shape[1:]
    print(f"torch {torch.__version__}, {device}, {args.config.name}, {width}x{height}\n")
    print("| Case | Baseline, ms | Ours, ms | Ratio |\n|---|---|---|---|")
    for name, (theirs, own) in rows.items():
        print(f"| {name} | {theirs:.1f} | {own:.1f} | {theirs / own:.1f} |")


if __name__ == "__main__":
    main()
