"""How often is "no match" right? Calibrate on a holdout's predictions, and try the test queries.

WORK is the folder of a run with --holdout. PREDICTIONS is what `test.py --out` gives for that
model on the test set. Absent: the gallery is every test frame that does not hold the person.
Present: it is every frame but the query's, and the person counts as found if the top hit is a
match and is on them.
"""

import argparse
from pathlib import Path

import numpy as np

from mmps.model_file import read_description
from sipn.boxes import box_iou
from sipn.datasets.holdout import split_holdout
from sipn.datasets.prw import read_prw
from sipn.datasets.records import frames_of_people
from sipn.evaluation import matching
from sipn.evaluation.predictions import Predictions
from sipn.search.calibration import calibrate


def outcomes(calibration, scenes, predictions, searched):
    """Return, for each query, whether its absent search says no, and its present one finds it."""
    scene_of = matching.scene_of_each_image(scenes, predictions)
    gallery = matching.gallery_of(scenes, predictions, scene_of)
    queries = matching.placed([scene.queries for scene in scenes])
    rows = matching.query_rows(scenes, queries, predictions, scene_of)
    keys = np.concatenate([scene.queries.keys for scene in scenes])
    frames, results = frames_of_people(scenes), []
    table = predictions.query_embedding[rows] @ predictions.det_embedding[gallery.row].T
    for key, own, scores in zip(keys, queries.scene, table, strict=True):
        theirs = np.isin(gallery.scene, list(frames[key]))
        absent = searched[gallery.scene] & ~theirs
        present = np.flatnonzero((absent | theirs) & (gallery.scene != own))
        top = present[scores[present].argmax()]
        people = scenes[gallery.scene[top]].people
        boxes = people.boxes[people.keys == key]
        right = (box_iou(gallery.box[[top]], boxes) >= matching.hit_threshold(boxes)).any()
        says_no = scores[absent].max(initial=-1) <= calibration.threshold(
            absent.sum(), scores[absent]
        )
        is_match = scores[top] > calibration.threshold(len(present), scores[present])
        results.append((says_no, right and is_match))
    return np.array(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder in PRW's layout")
    parser.add_argument("work", type=Path)
    parser.add_argument("predictions", type=Path)
    args = parser.parse_args()
    holdout = read_description(args.work / "model.safetensors")["holdout"]
    _, held = split_holdout(read_prw(args.data, "train"), holdout["share"], holdout["seed"])
    calibration = calibrate(held, Predictions.load(args.work / "holdout_predictions.npz"))
    scenes, predictions = read_prw(args.data, "test"), Predictions.load(args.predictions)
    print(f"Calibrated on {calibration.people} people.")
    print('| Frames of others | Absent: "no match", % | Present: found, % |\n|---|---|---|')
    order = np.random.default_rng(0).permutation(len(scenes))
    for count in (len(scenes), len(scenes) // 10):
        says_no, found = 100 * outcomes(calibration, scenes, predictions, order < count).mean(
            axis=0
        )
        print(f"| {count} | {says_no:.1f} | {found:.1f} |")


if __name__ == "__main__":
    main()
