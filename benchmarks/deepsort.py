"""Track MOT15 sequences with mmdet's DeepSORT, with and without our head, scored by motmetrics.

Every tracker gets the same boxes, from the person-search model. Without an appearance model the
tracker matches by overlap with the frame before, and never finds a lost person again. Giving
everyone one appearance shows how much of the gain comes from the Kalman filter's gate alone.
"""

import argparse
from pathlib import Path

import motmetrics
import numpy as np
import torch
from mmengine.config import Config
from torchvision.ops import box_convert, box_iou

from mmps.images import find_images, read_image
from sipn.tracking import build_tracker, track

CONFIGS = Path(__file__).parents[1] / "configs/examples"
FIGURES = ["idf1", "mota", "recall", "precision", "num_switches"]


def tracker_of(config, model, options):
    cfg = Config.fromfile(CONFIGS / config)
    cfg.merge_from_dict({"model.detector.model": model, **options})
    return build_tracker(cfg)


def detections(tracker, frames):
    found = []
    with tracker.detector.network.register_forward_hook(lambda _, __, out: found.append(out)):
        list(track(tracker, map(read_image, frames)))
    return found


def replaying(tracker, found, alike=False):
    """Make the tracker's detector give ``found`` again, since detecting takes most of the time."""
    results = iter(found)

    def replay(batch):
        sample = next(results)[0].clone()
        if alike:
            sample.pred_instances = sample.pred_instances.clone()
            sample.pred_instances.embeddings = torch.zeros_like(sample.pred_instances.embeddings)
        return [sample]

    tracker.detector.network.test_step = replay
    return tracker


def events(tracks, truth_file):
    truth = motmetrics.io.loadtxt(truth_file, fmt="mot15-2D", min_confidence=1).reset_index()
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    for number, people in enumerate(tracks, start=1):
        here = truth[truth.FrameId == number]
        boxes = torch.tensor(here[["X", "Y", "Width", "Height"]].to_numpy(np.float32))
        # motmetrics' own IoU calls a function that NumPy 2 has dropped.
        iou = box_iou(box_convert(boxes, "xywh", "xyxy"), torch.tensor(people.bboxes)).numpy()
        accumulator.update(here.Id, people.instances_id, np.where(iou >= 0.5, 1 - iou, np.nan))
    return accumulator


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a person-search model file")
    parser.add_argument("sequences", type=Path, nargs="+", help="folders with img1/ and gt/gt.txt")
    parser.add_argument("--reid", type=Path, help="a model file that reid_crops.py trained")
    parser.add_argument("--thresholds", type=float, nargs="*", default=[], help="fixed ones")
    args = parser.parse_args()

    rows = {
        "no appearance model": ("deepsort.py", {"model.tracker.reid": None}),
        "everyone alike": ("deepsort.py", {}),
        "our head": ("deepsort.py", {}),
    }
    for threshold in args.thresholds:
        fixed = {"false_match_rate": 0, "reid": {"match_score_thr": threshold}}
        rows[f"our head, fixed at {threshold}"] = ("deepsort.py", {"model.tracker": fixed})
    if args.reid:
        rows["our head on crops"] = ("deepsort_crops.py", {"model.reid.model": args.reid})

    scored = {name: [] for name in rows}
    for sequence in args.sequences:
        frames = find_images(sequence / "img1")
        found = detections(tracker_of("deepsort.py", args.model, {}), frames)
        for name, (config, options) in rows.items():
            tracker = tracker_of(config, args.model, options)
            tracker = replaying(tracker, found, alike=name == "everyone alike")
            tracks = track(tracker, map(read_image, frames))
            scored[name].append(events(tracks, sequence / "gt/gt.txt"))

    metrics, names = motmetrics.metrics.create(), [sequence.name for sequence in args.sequences]
    for name, accumulators in scored.items():
        table = metrics.compute_many(
            accumulators, metrics=FIGURES, names=names, generate_overall=True
        )
        print(f"\n{name}\n{motmetrics.io.render_summary(table, formatters=metrics.formatters)}")


if __name__ == "__main__":
    main()
