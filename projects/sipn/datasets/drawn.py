"""A drawn dataset in PRW's layout, so that it goes through the same reader as real data."""

import io
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import savemat

from mmps.errors import UserError
from mmps.files import SCRATCH, PathLike
from sipn.datasets.drawing import Look, draw_scene, make_looks
from sipn.datasets.frame_store import new_dataset

_MARKER = "drawn.txt"
_FOLDERS = ("frames", "annotations")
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
    with new_dataset(root, "query_info.txt") as staged:
        present = [path for path in root.iterdir() if not path.name.startswith(SCRATCH)]
        if (root / _MARKER).exists():
            present = [path for name in _FOLDERS for path in root.glob(f"{name}/[!.]*")]
            present = [path for path in present if not path.match("c1s[12]_*")]
        if present:
            raise UserError(
                f"{root} already holds other files, such as {present[0].name}. "
                "Choose a new or empty folder."
            )
        _draw(staged, seed, train_frames, test_frames)


def _draw(root: Path, seed: int, train_frames: int, test_frames: int) -> None:
    (root / _MARKER).write_text(f"Scenes drawn by mmps from seed {seed}.\n")
    for folder in _FOLDERS:
        (root / folder).mkdir()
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
    _save(frame, root / "query.jpg")
    (root / "query_box.txt").write_text(" ".join(f"{corner:g}" for corner in box) + "\n")


def _save(frame: Image.Image, path: Path) -> None:
    frame.save(encoded := io.BytesIO(), "JPEG", quality=92)
    path.write_bytes(encoded.getvalue())  # Pillow misses a short write, as on a full disk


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
        _save(frame, root / "frames" / f"{name}.jpg")
        rows = np.column_stack([ids, boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        savemat(root / "annotations" / f"{name}.jpg.mat", {"box_new": rows})
        for row in rows[ids != _PASSER_BY]:
            line = " ".join(f"{value:g}" for value in row)
            sightings.setdefault(int(row[0]), []).append(f"{line} {name}\n")
    cells = np.array(names, dtype=object)[:, None]
    savemat(root / f"frame_{split}.mat", {f"img_index_{split}": cells})
    return sightings
