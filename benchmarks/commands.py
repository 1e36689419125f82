"""Time each SIPN command and Python call on drawn scenes, at one size and at ten times that."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
DEMO = ROOT / "configs/sipn_demo.py"


def seconds(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def commands(model, frames, work):
    data, db = ["--data-root", work / "data"], work / "index.db"
    config, folder = [DEMO, *data, "--work-dir", work / "run"], work / "data/frames"
    yield "draw", [work / "data", "--train-frames", frames, "--test-frames", frames]
    yield "check", config
    yield "train", [*config, "--cfg-options", "train_cfg.max_epochs=1"]
    yield "test", [DEMO, model, *config[1:], "--out", work / "found.npz"]
    yield "evaluate", [DEMO, work / "found.npz", *data, "--out", work / "figures/metrics.json"]
    yield "index", [model, folder, "--out", db]
    query = [work / "data/query.jpg", "--box", *(work / "data/query_box.txt").read_text().split()]
    yield "search", [model, *query, "--gallery", db, "--out-dir", work / "hits"]


def calls(model, work):
    from sipn.search import PersonSearchInferencer, open_index

    search, query = PersonSearchInferencer(model), work / "data/query.jpg"
    index, box = open_index(work / "index.db"), search.detect(query).boxes[0]
    yield "`open_index`", seconds(open_index, work / "index.db")
    yield "`detect`", seconds(search.detect, query)
    yield "`embed`", seconds(search.embed, query, box)
    yield "A search of an open index", seconds(search, query, index, box)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the model of `make demo`")
    parser.add_argument("--frames", type=int, default=40, help="in each split, at the small size")
    args = parser.parse_args()
    rows, quiet = {}, {"check": True, "capture_output": True}
    for frames in (args.frames, 10 * args.frames):
        with tempfile.TemporaryDirectory() as folder:
            for verb, arguments in commands(args.model, frames, Path(folder)):
                line = [sys.executable, ROOT / f"tools/{verb}.py", *map(str, arguments)]
                rows.setdefault(f"`{verb}`", []).append(seconds(subprocess.run, line, **quiet))
            for name, taken in calls(args.model, Path(folder)):
                rows.setdefault(name, []).append(taken)
    print(f"| Seconds | {2 * args.frames} frames | {20 * args.frames} frames |\n|---|---|---|")
    for name, (small, large) in rows.items():
        print(f"| {name} | {small:.2g} | {large:.2g} |")


if __name__ == "__main__":
    main()
