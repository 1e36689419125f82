"""Index videos made from MOT sequences, and search each for its own people.

Half a second in every one and a half is left out of a video, which gives it a variable frame rate.
A person's query is their box in the middle of such a gap, so it is in no frame of the video.
"""

import argparse
import json
import runpy
import sqlite3
import tempfile
from collections import Counter, defaultdict
from contextlib import closing, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np

from mmps.images import read_image
from mmps_tools import index, search
from sipn.boxes import box_iou, corners

write_video = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "videos.py"))["write_video"]
RATES = {"ETH-Sunnyday": 14, "TUD-Stadtmitte": 25}
PERIOD, GAP = 1.5, 0.5


def call(tool, *arguments):
    with redirect_stdout(StringIO()):
        tool.main([str(argument) for argument in arguments])


def person_at(truth, frame, box):
    """Return the id of the annotated person whom a box covers, or None."""
    rows = truth[truth[:, 0] == frame + 1]
    overlap = box_iou(corners(rows[:, 2:6]), np.array([box]))[:, 0]
    return int(rows[overlap.argmax(), 1]) if overlap.max(initial=0) >= 0.5 else None


def sightings_of_each(db, truth, kept):
    """Count the sightings that are mostly of each person, and the share of boxes that agree."""
    people = defaultdict(Counter)
    with closing(sqlite3.connect(db)) as connection:
        rows = connection.execute("SELECT sighting, frame, x1, y1, x2, y2 FROM people").fetchall()
    for sighting, frame, *box in rows:
        if (person := person_at(truth, kept[frame], box)) is not None:
            people[sighting][person] += 1
    majorities = [counts.most_common(1)[0] for counts in people.values()]
    purity = sum(count for _, count in majorities) / sum(c.total() for c in people.values())
    return Counter(person for person, _ in majorities), purity


def measure(model, sequence, fps, rotation, work):
    frames = sorted((sequence / "img1").glob("*.jpg"))
    truth = np.loadtxt(sequence / "gt" / "gt.txt", delimiter=",")
    times = np.round(np.arange(len(frames)) / RATES[sequence.name], 3)
    kept = np.flatnonzero(times % PERIOD < PERIOD - GAP)
    middles = np.searchsorted(times, np.arange(PERIOD - GAP / 2, times[-1], PERIOD))
    video, db = work / "video.mp4", work / "index.db"
    write_video(video, (read_image(frames[n]) for n in kept), times[kept], rotation)
    call(index, model, video, "--out", db, *(["--fps", fps] if fps else []))
    counts, purity = sightings_of_each(db, truth, kept)

    right, error, walks = [], 0, []
    for person in np.unique(truth[np.isin(truth[:, 0] - 1, kept), 1]):
        own = truth[(truth[:, 1] == person) & np.isin(truth[:, 0] - 1, middles)]
        if len(own):
            row = own[len(own) // 2]
            query = [frames[int(row[0]) - 1], "--box", *corners(row[2:6])[0].clip(0)]
            call(search, model, *query, "--gallery", db, "--out-dir", work, "--top-k", 1)
            (hit,) = json.loads((work / "hits.json").read_text())
            right.append(person_at(truth, kept[hit["frame"]], hit["box"]) == person)
            error = max(error, abs(hit["time"] - times[kept[hit["frame"]]]))
            walks.append(counts[int(person)] in (1, 2))
    return f"{len(right)} | {sum(right)} | {sum(walks)} | {100 * purity:.1f} | {error:.4f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("mot", type=Path, help=f"a folder that holds {' and '.join(RATES)}")
    parser.add_argument("--fps", type=float)
    args = parser.parse_args()
    print(
        "| Video | People | Top hit right | In one or two sightings | Boxes in the right "
        "sighting, % | Largest error in time, s |\n|---|---|---|---|---|---|"
    )
    for name, rotation in zip(RATES, (0, 90), strict=True):
        with tempfile.TemporaryDirectory() as work:
            row = measure(args.model, args.mot / name, args.fps, rotation, Path(work))
        print(f"| {name}{', stored rotated' * bool(rotation)} | {row} |", flush=True)


if __name__ == "__main__":
    main()
