"""A drawn dataset in PRW's layout, so that it goes through the same reader as real data."""

from pathlib import Path

import numpy as np
from scipy.io import savemat

from mmps.errors import UserError
from mmps.files import PathLike, writable_folder
from sipn.datasets.drawing import Look, draw_scene, make_looks

_MARKER = "drawn.txt"
_PEOPLE_IN_A_FRAME = (2, 5)
_PASSER_BY = -2  # PRW's id for someone unlabelled


def write_drawn_dataset(
    root: PathLike, seed: int = 0, train_frames: int = 400, test_frames: int = 100
) -> None:
    """Draw a dataset into ``root``. No test person wears a training person's outfit.

    ``query.jpg`` is one more frame, with a test person to search for at ``query_box.txt``.
    """
    root = Path(root)
    if min(train_frames, test_frames) < 4 or seed < 0:
        raise UserError("Give 4 frames or more for each split, and a seed of 0 or more.")
    if root.is_dir() and any(root.iterdir()) and not (root / _MARKER).exists():
        raise UserError(f"{root} already holds other files. Choose a new or empty folder.")
    (writable_folder(root) / _MARKER).write_text(f"Scenes drawn by mmps from seed {seed}.\n")
    for folder in ("frames", "annotations"):
        for earlier in writable_folder(root / folder).glob("c1s[12]_*"):
            earlier.unlink()

    rng = np.random.default_rng(seed)
    looks = make_looks(100, rng)
    training = np.arange(0, min(65, max(train_frames // 2, 5)))
    testing = np.arange(70, 70 + min(25, max(test_frames // 2, 5)))
    _write_split(root, "train", train_frames, training, np.arange(65, 70), looks, rng)
    sightings = _write_split(root, "test", test_frames, testing, np.arange(95, 100), looks, rng)
    queries = [line for lines in sightings.values() if len(lines) > 1 for line in lines[:2]]
    (root / "query_info.txt").write_text("".join(queries))
    most_seen = max(sightings, key=lambda person: len(sightings[person]))
    frame, (box,) = draw_scene([looks[most_seen]], rng)
    frame.save(root / "query.jpg", quality=92)
    (root / "query_box.txt").write_text(" ".join(f"{corner:g}" for corner in box) + "\n")


def _write_split(
    root: Path,
    split: str,
    frames: int,
    labelled: np.ndarray,
    passers_by: np.ndarray,
    looks: list[Look],
    rng: np.random.Generator,
) -> dict[int, list[str]]:
    """Write one split, and return each person's sightings as lines of ``query_info.txt``."""
    names = [f"c1s{1 + (split == 'test')}_{25 * frame:06d}" for frame in range(frames)]
    sightings: dict[int, list[str]] = {}
    for name in names:
        people = rng.choice(labelled, rng.integers(*_PEOPLE_IN_A_FRAME), replace=False)
        ids = people.copy()
        if rng.random() < 0.2:
            people[0], ids[0] = rng.choice(passers_by), _PASSER_BY
        frame, boxes = draw_scene([looks[person] for person in people], rng)
        frame.save(root / "frames" / f"{name}.jpg", quality=92)
        rows = np.column_stack([ids, boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        savemat(root / "annotations" / f"{name}.jpg.mat", {"box_new": rows})
        for row in rows[ids != _PASSER_BY]:
            line = " ".join(f"{value:g}" for value in row)
            sightings.setdefault(int(row[0]), []).append(f"{line} {name}\n")
    cells = np.array(names, dtype=object)[:, None]
    savemat(root / f"frame_{split}.mat", {f"img_index_{split}": cells})
    return sightings
