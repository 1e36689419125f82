"""Time the scorer on a whole gallery, beside the literal one that the tests hold it to.

The data folder is in PRW's layout and needs no images. Predictions are made up around its true
boxes. The literal scorer's time grows with the queries, so it may be given a part and scaled.
"""

import argparse
import itertools
import resource
import runpy
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from sipn.datasets.prw import read_prw
from sipn.datasets.records import People
from sipn.evaluation.predictions import Predictions
from sipn.evaluation.scoring import score

ROOT = Path(__file__).resolve().parents[1]
literal = SimpleNamespace(**runpy.run_path(str(ROOT / "tests/sipn/evaluation/literal.py")))


def made_up(scenes, dim):
    """Find everyone a little off, and add a false detection for every four."""
    rng, images = np.random.default_rng(0), np.arange(len(scenes))
    looks = rng.standard_normal((4096, dim), dtype=np.float32)

    def rows(groups, extra):
        image = images.repeat([len(group) for group in groups])
        keys = np.concatenate([group.keys for group in groups])
        boxes = np.concatenate([group.boxes for group in groups])
        picked = np.r_[np.arange(len(keys)), rng.integers(len(keys), size=int(extra * len(keys)))]
        embeddings = rng.standard_normal((len(picked), dim), dtype=np.float32)
        for row in np.flatnonzero(keys >= 0):
            embeddings[row] += 2 * dim**-0.25 * looks[keys[row] % len(looks)]
        return image[picked], boxes[picked], embeddings

    image, boxes, embeddings = rows([scene.people for scene in scenes], 0.25)
    boxes += 0.05 * rng.normal(size=boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    names, scores = np.array([scene.name for scene in scenes]), rng.uniform(0.45, 1, len(boxes))
    queries = rows([scene.queries for scene in scenes], 0)
    return Predictions(names, image, boxes, scores, embeddings, *queries)


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def beside_the_literal(scenes, predictions, count):
    total = sum(len(scene.queries) for scene in scenes)
    asked = itertools.islice(literal.searches(scenes), count or None)
    expected, slow = timed(lambda: literal.search_figures(scenes, predictions, asked))
    figures, fast = timed(lambda: score(scenes, predictions))
    if count:
        slow *= total / min(count, total)
    else:
        np.testing.assert_allclose([figures[k] for k in expected], [*expected.values()], atol=0.01)
    print(f"Literal: {slow:.1f} s. Ours: {fast:.2f} s, {slow / fast:.0f} times as fast.")


def command(root, predictions):
    with tempfile.TemporaryDirectory() as folder:
        predictions.save(Path(folder, "p.npz"))
        tool = [sys.executable, ROOT / "tools/evaluate.py", ROOT / "configs/sipn_prw.py", "p.npz"]
        tool += ["--data-root", root.resolve(), "--out", "m.json"]
        _, seconds = timed(
            lambda: subprocess.run(tool, cwd=folder, check=True, capture_output=True)
        )
    print(f"tools/evaluate.py: {seconds:.1f} s, {gigabytes(resource.RUSAGE_CHILDREN):.2f} GB.")


def gigabytes(who):
    return resource.getrusage(who).ru_maxrss / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--dim", type=int, default=256)
    parser.add_argument("--literal-queries", type=int, default=0, help="default: all")
    args = parser.parse_args()
    scenes = read_prw(args.data, "test")
    predictions = made_up(scenes, args.dim)
    counts = len(predictions.query_image), len(scenes), len(predictions.det_image), args.dim
    print("{} queries, {} frames, {} detections of {} dimensions".format(*counts))
    command(args.data, predictions)
    beside_the_literal(scenes, predictions, args.literal_queries)

    copies = [replace(s, name=f"{n}/{s.name}", queries=People()) for n in range(9) for s in scenes]
    predictions = made_up(scenes + copies, args.dim)
    _, seconds = timed(lambda: score(scenes + copies, predictions))
    print(f"Ten times the gallery: {seconds:.1f} s, {gigabytes(resource.RUSAGE_SELF):.2f} GB.")


if __name__ == "__main__":
    main()
