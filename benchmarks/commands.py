"""Measure each command's time and peak memory on drawn data, at one size and at ten times that.

The Python calls of a search are timed too. SALR downloads its ImageNet weights on first use.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import av
import numpy as np

from sipn.datasets.drawing import draw_scene, make_looks

ROOT = Path(__file__).parents[1]
DEMO = ROOT / "configs/sipn_demo.py"
SHOT, RATE = 10, 5  # frames that show the same three people, and frames a second


def write_footage(folder, frames):
    """Write a video in which people come and go, its boxes as CSV, and its people's crops."""
    rng, rows = np.random.default_rng(0), ["video,frame,id,x1,y1,x2,y2"]
    looks = make_looks(100, rng)
    with av.open(str(folder / "gate.mp4"), "w") as video:
        stream = video.add_stream("libx264", RATE)
        for number in range(frames):
            first, step = 3 * (number // SHOT), number % SHOT
            if step < 2:  # and then they stand still
                scene, boxes = draw_scene([looks[(first + row) % 100] for row in range(3)], rng)
            if number == 0:
                stream.codec_context.width, stream.codec_context.height = scene.size
            video.mux(stream.encode(av.VideoFrame.from_image(scene)))
            for person, box in enumerate(boxes.tolist(), start=first):
                rows.append(",".join(map(str, ["gate.mp4", number, person, *box])))
                if step < 2:
                    (camera := folder / f"crops/camera{step}").mkdir(parents=True, exist_ok=True)
                    scene.crop(box).save(camera / f"{person}_0.png")
        video.mux(stream.encode())
    (folder / "boxes.csv").write_text("\n".join(rows))


def commands(model, frames, work):
    data, db = ["--data-root", work / "data"], work / "index.db"
    config, out = [DEMO, *data, "--work-dir", work / "run"], ["--out-dir", work / "hits"]
    yield "draw", [work / "data", "--train-frames", frames, "--test-frames", frames]
    yield "check", config
    yield "train, one epoch", [*config, "--cfg-options", "train_cfg.max_epochs=1"]
    yield "test", [DEMO, model, *config[1:], "--out", work / "found.npz"]
    yield "evaluate", [DEMO, work / "found.npz", *data, "--out", work / "figures/metrics.json"]
    yield "convert", ["csv", work / "boxes.csv", "--out", work / "converted"]
    yield "index", [model, work / "gate.mp4", "--fps", RATE, "--out", db]
    query = [work / "data/query.jpg", "--box", *(work / "data/query_box.txt").read_text().split()]
    yield "search, an index", [model, *query, "--gallery", db, *out]
    yield "search, a video", [model, *query, "--gallery", work / "gate.mp4", *out]
    yield "label", [db, "--out", work / "labelled"]
    yield "export", [model, "--out", work / "model.onnx"]
    salr = [ROOT / "configs/salr_custom.py", "--data-root", work / "crops"]
    one_trial = ["--cfg-options", "test_evaluator.protocol.trials=1"]
    yield "train, SALR", [*salr, "--work-dir", work / "salr", *one_trial]
    probe = [work / "salr/model.safetensors", work / "crops/camera0/0_0.png"]
    yield "search, SALR", [*probe, "--gallery", work / "crops/camera1", *out]


def measured(verb, arguments):
    """Return a command's seconds, and its largest process's gigabytes."""
    command, start = [sys.executable, ROOT / f"tools/{verb}.py", *arguments], time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{verb} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def calls(model, work):
    from sipn.search import PersonSearchInferencer, open_index

    search, query = PersonSearchInferencer(model), work / "data/query.jpg"
    index, box = open_index(work / "index.db"), search.detect(query).boxes[0]
    yield "`open_index`", partial(open_index, work / "index.db")
    yield "`detect`", partial(search.detect, query)
    yield "`embed`", partial(search.embed, query, box)
    yield "A search of an open index", partial(search, query, index, box)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the model of `make demo`")
    parser.add_argument("--frames", type=int, default=150, help="at the small size")
    args = parser.parse_args()
    rows, sizes = {}, (args.frames, 10 * args.frames)
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        folders = Path(small), Path(large)
        for frames, work in zip(sizes, folders, strict=True):
            write_footage(work, frames)
            for name, arguments in commands(args.model, frames, work):
                verb, comma, case = name.partition(",")
                seconds, memory = measured(verb, arguments)
                cell = f"{seconds:.1f} s, {memory:.2f} GB"
                rows.setdefault(f"`{verb}`{comma}{case}", []).append(cell)
        for work in folders:  # last, since a child's peak memory starts at its parent's
            for name, call in calls(args.model, work):
                seconds = np.median(timeit.repeat(call, number=1, repeat=5))
                rows.setdefault(name, []).append(f"{1000 * seconds:.0f} ms")
    print(f"| | {sizes[0]:,} frames | {sizes[1]:,} frames |\n|---|---|---|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
