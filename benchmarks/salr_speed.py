"""Time SALR on VIPeR: all five trials, and one probe against a prepared gallery of 10,000 crops.

Each runs by default and as the paper wrote it. Each query is also timed as a literal loop over
pairs, with scikit-learn's Lasso, on the same prepared features and with the same trees.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.linear_model import Lasso

from mmps.images import read_image
from salr import storage
from salr.datasets.readers import read_viper
from salr.resizing import resize, scaled

ROOT = Path(__file__).resolve().parents[1]
LITERAL_PAIRS = 100


def train(config, data, work):
    """Return the seconds and the peak gigabytes of the training command."""
    command = [sys.executable, ROOT / "tools/train.py", ROOT / f"configs/{config}.py"]
    start = time.perf_counter()
    process = subprocess.Popen(
        [*command, "--data-root", data, "--work-dir", work], stdout=sys.stderr
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{config} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def literal_score(model, probe, gallery, index):
    scales, forest = np.array(model.scales), model.forest_
    powers = np.vander(scales, model.degree + 1, increasing=True)
    row, squares = [], []
    for asked, held in zip(probe.vectors, gallery.vectors, strict=True):
        pairs = zip(np.broadcast_to(asked[0], held[index].shape), held[index], strict=True)
        distances = np.array([np.linalg.norm(p - g) for p, g in pairs])
        distances = distances * gallery.handicaps[index] / model.unit_
        lasso = Lasso(model.penalty / 2, fit_intercept=False, max_iter=100_000, tol=1e-8)
        row += list(lasso.fit(powers, np.exp(distances * scales)).coef_)
        squares.append(np.average(distances**2, weights=scales))
    plain = np.average(squares, weights=model.weights_)
    row += [plain, min(probe.scales[0], gallery.scales[index], scales[-1])]
    votes = []
    for node in forest.roots_:
        while forest.children_[node, 0] >= 0:
            node = forest.children_[node, int(row[forest.column_[node]] > forest.threshold_[node])]
        votes.append(forest.chance_[node])
    return (1 - model.forest_weight) / (1 + plain) + model.forest_weight * np.mean(votes)


def query(model, crops, size):
    """Return the seconds to prepare a gallery, to search it, and to search it pair by pair."""
    rng = np.random.default_rng(0)
    tiny = []
    for index in rng.integers(len(crops), size=size):  # cut and shrunk at random, so all differ
        crop = crops[index][rng.integers(8) :, rng.integers(4) :]
        tiny.append(resize(crop, scaled(crop.shape, rng.uniform(0.1, 0.25))))
    start = time.perf_counter()
    gallery = model.prepare(tiny)
    preparing, times = time.perf_counter() - start, []
    for probe in crops[:7]:
        start = time.perf_counter()
        (scores,) = model.scores([probe], gallery)
        times.append(time.perf_counter() - start)

    prepared, start = model.prepare_probes([probe]), time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Lasso's, that it has not converged
        literal = [literal_score(model, prepared, gallery, index) for index in range(LITERAL_PAIRS)]
    literal_seconds = (time.perf_counter() - start) * size / LITERAL_PAIRS
    np.testing.assert_allclose(literal, scores[:LITERAL_PAIRS], atol=0.02)
    return preparing, statistics.median(times), literal_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("viper", type=Path, help="the VIPeR folder")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs"))
    parser.add_argument("--gallery", type=int, default=10_000)
    args = parser.parse_args()
    crops = [read_image(crop.path) for crop in read_viper(args.viper)]
    # Before this process grows, since a child's peak memory starts at its parent's.
    runs = {c: train(c, args.viper, args.work_dir / c) for c in ("salr_viper", "salr_viper_paper")}
    print("| Config | Five trials | Memory | Preparing | A probe | Pair by pair | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for config, (seconds, memory) in runs.items():
        model = storage.load(args.work_dir / config / "model.safetensors")
        preparing, probe, literal = query(model, crops, args.gallery)
        print(
            f"| `{config}.py` | {seconds:.0f} s | {memory:.1f} GB | {preparing:.0f} s "
            f"| {probe:.2f} s | {literal:.0f} s | {literal / probe:.0f} |"
        )


if __name__ == "__main__":
    main()
