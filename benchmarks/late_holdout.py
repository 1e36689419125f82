"""Write a folder in PRW's layout that tests on the last third of another's training frames.

A holdout of random people shares its minutes, and so its bystanders, with the frames that train.
This one does not, and so shows false detections that the other hides.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.io import loadmat, savemat

from sipn.datasets.holdout import QUERIES_PER_PERSON


def sightings(data, names):
    """Return each labelled person's lines of query_info.txt."""
    lines = defaultdict(list)
    for name in names:
        stored = loadmat(data / f"annotations/{name}.jpg.mat")
        (rows,) = (value for key, value in stored.items() if not key.startswith("__"))
        for person, *box in rows.reshape(-1, 5).tolist():
            if person >= 0:
                lines[person].append(" ".join([f"{person:g}", *(f"{x:.2f}" for x in box), name]))
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="PRW-c6")
    parser.add_argument("out", type=Path, help="a new folder")
    args = parser.parse_args()
    names = sorted(loadmat(args.data / "frame_train.mat", squeeze_me=True)["img_index_train"])
    early, late = np.split(np.array(names, dtype=object), [2 * len(names) // 3])
    args.out.mkdir(parents=True)
    for folder in ("frames", "annotations"):
        (args.out / folder).symlink_to((args.data / folder).resolve())
    for split, frames in (("train", early), ("test", late)):
        savemat(args.out / f"frame_{split}.mat", {f"img_index_{split}": frames[:, None]})
    known = sightings(args.data, early)
    queries = [
        lines[int(pick)]
        for person, lines in sightings(args.data, late).items()
        if person not in known and len(lines) > 1
        for pick in np.unique(np.linspace(0, len(lines) - 1, QUERIES_PER_PERSON).round())
    ]
    (args.out / "query_info.txt").write_text("\n".join(queries) + "\n")


if __name__ == "__main__":
    main()
