"""Time a query against indexes of made-up people: once the index is open, and as a whole command.

Each index has hour-long videos with ten people in a frame, who stay for 20 frames. The query is a
drawn frame and a box. Its time includes embedding it. The command's includes starting Python,
loading the model and the index, and writing the report.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from sipn.datasets.drawing import draw_scene, make_looks
from sipn.evaluation.predictions import Detections
from sipn.search import PersonSearchInferencer, open_index
from sipn.search.index_file import writing
from sipn.search.runtime import open_runtime
from sipn.search.sources import Source

SEARCH = Path(__file__).parents[1] / "tools" / "search.py"
IN_A_FRAME, STAY, FPS, FRAMES = 10, 20, 4, 14_400


def made_up_index(model, path, people):
    network, rng = open_runtime(model, None, None), np.random.default_rng(0)
    boxes, scores = np.tile([10.0, 10, 50, 110], (IN_A_FRAME, 1)), np.ones(IN_A_FRAME)
    with writing(path, (network.fingerprint, network.dimensions)) as file:
        for count in range(people // IN_A_FRAME):
            video, frame = divmod(count, FRAMES)
            if frame == 0:
                row = (f"/elsewhere/{video}.mp4", "elsewhere", 1, 1, str(video), FPS)
                source = file.save(Source(*row, FRAMES - 1, FRAMES / FPS, complete=True))
            embeddings = rng.standard_normal((IN_A_FRAME, network.dimensions), np.float32)
            embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
            sightings = frame // STAY * IN_A_FRAME + np.arange(IN_A_FRAME)
            reached = source._replace(frame=frame, time=frame / FPS)
            file.add(reached, Detections(boxes, scores, embeddings), sightings)


def median_seconds(work):
    times = []
    for _ in range(9):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def once_open(model, path, query, box):
    search, start = PersonSearchInferencer(model), time.perf_counter()
    index = open_index(path)
    opening = time.perf_counter() - start
    whole = median_seconds(lambda: search(query, index, box))
    embedding = median_seconds(lambda: search.embed(query, box))
    return opening, whole, embedding, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def as_a_command(model, path, query, box):
    arguments = [SEARCH, model, query, "--box", *box, "--gallery", path, "--out-dir", path.parent]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def apart(function, *arguments):
    """Call a function in a new process, so that its memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--people", type=int, nargs="+", default=[10**5, 10**6, 10**7])
    args = parser.parse_args()
    print(
        "| People | File, GB | Opening, s | A query, s | Of which embedding it, s | Memory, GB "
        "| The command, s | Its memory, GB |\n|---|---|---|---|---|---|---|---|"
    )
    rng = np.random.default_rng(0)
    frame, (box,) = draw_scene(make_looks(1, rng), rng)
    for people in args.people:
        with tempfile.TemporaryDirectory() as folder:
            path, query = Path(folder, "index.db"), Path(folder, "query.jpg")
            frame.save(query)
            apart(made_up_index, args.model, path, people)
            asked = (args.model, path, query, box)
            figures = (path.stat().st_size / 1e9, *apart(once_open, *asked), *as_a_command(*asked))
        print(f"| {people:,} | " + " | ".join(f"{x:.3g}" for x in figures) + " |", flush=True)


if __name__ == "__main__":
    main()
