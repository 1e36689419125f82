"""Does SALR help a search of tiny people? Shrink a PRW-form dataset's frames, and compare.

Queries stay sharp. Without --salr, a default SALR is fitted on crops of the training frames. If
the SIPN model was trained with a holdout, that is scored instead of the test set.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from mmps.images import read_image
from mmps.model_file import read_description
from mmps.search.query import cut_out
from mmps.search.rescoring import Rescorer
from salr import storage
from salr.estimator import SALR
from sipn.datasets.holdout import split_holdout
from sipn.datasets.prw import read_prw
from sipn.datasets.records import frames_of_people
from sipn.evaluation.predictions import Predictions
from sipn.evaluation.scoring import score
from sipn.search import PersonSearchInferencer

CROPS_OF_EACH = 8


def fitted_salr(scenes):
    """Each person's crops go to the probe side and to the gallery side in turn."""
    crops, people = ([], []), ([], [])
    for key, frames in frames_of_people(scenes).items():
        seen = list(frames.items())
        picks = np.unique(np.linspace(0, len(seen) - 1, CROPS_OF_EACH).round().astype(int))
        for turn, pick in enumerate(picks if len(seen) > 1 else ()):
            scene, row = scenes[seen[pick][0]], seen[pick][1]
            crops[turn % 2].append(cut_out(read_image(scene.path), scene.people.boxes[row]))
            people[turn % 2].append(key)
    return SALR().fit(*crops, *people)


def shrunken_gallery(search, scenes, shrink):
    found, crops = [], []
    for scene in scenes:
        frame = cv2.resize(read_image(scene.path), None, None, *[1 / shrink] * 2, cv2.INTER_AREA)
        found.append(search.detect(frame))
        crops += [cut_out(frame, box) for box in found[-1].boxes]
    image = np.arange(len(scenes)).repeat([len(people) for people in found])
    arrays = (np.concatenate(part) for part in zip(*(vars(f).values() for f in found), strict=True))
    return image, *arrays, crops


def rescored(rescorer, first, second, heights):
    """Do to each query's row of scores what a search does to its hits."""
    rows = first.copy()
    for row, opinions in zip(rows, second, strict=True):
        shortlist = np.argsort(-row)[: rescorer.shortlist]
        if len(small := shortlist[heights[shortlist] <= rescorer.max_height]) > 1:
            row[small] = rescorer.blend(row[small], opinions[small])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path, help="a SIPN model")
    parser.add_argument("--salr", type=Path)
    parser.add_argument("--shrink", type=float, nargs="+", default=[2, 4, 8])
    parser.add_argument("--heights", type=float, nargs="+", default=[Rescorer.max_height])
    args = parser.parse_args()
    training = read_prw(args.data, "train")
    if holdout := read_description(args.model).get("holdout"):
        training, scenes = split_holdout(training, holdout["share"], holdout["seed"])
    else:
        scenes = read_prw(args.data, "test")
    salr = storage.load(args.salr) if args.salr else fitted_salr(training)
    search = PersonSearchInferencer(args.model)

    asked = [(n, box) for n, scene in enumerate(scenes) for box in scene.queries.boxes]
    own, query_boxes = map(np.array, zip(*asked, strict=True))
    queries = np.array([search.embed(scenes[n].path, box) for n, box in asked])
    probes = salr.prepare_probes([cut_out(read_image(scenes[n].path), box) for n, box in asked])
    columns = ["SIPN", *(f"Rescored up to {height:g} px" for height in args.heights)]
    print(f"| Shrunk by | Median height, px | {' | '.join(columns)} |")
    print("|---" * (2 + len(columns)) + "|")
    for shrink in args.shrink:
        image, boxes, scores, embeddings, crops = shrunken_gallery(search, scenes, shrink)
        first, second = queries @ embeddings.T, salr.scores(probes, crops)
        first[own[:, None] == image] = -1  # the query's own frame is not in its gallery
        heights = boxes[:, 3] - boxes[:, 1]
        tables = [rescored(Rescorer(salr, h), first, second, heights) for h in args.heights]
        # With one-hot queries, the scorer's dot products are the table's own entries.
        names, one_hot = np.array([scene.name for scene in scenes]), np.eye(len(own))
        plain = Predictions(
            names, image, boxes * shrink, scores, first.T, own, query_boxes, one_hot
        )
        figures = [score(scenes, replace(plain, det_embedding=t.T)) for t in (first, *tables)]
        cells = " | ".join(f"{f['search/mAP']:.1f} / {f['search/top1']:.1f}" for f in figures)
        print(f"| {shrink:g} | {np.median(heights):.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
