"""The reader for PRW's folder layout."""

import hashlib
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from sipn.boxes import corners
from sipn.datasets.layout import check_layout, check_split, files_by_name
from sipn.datasets.matlab import read_mat
from sipn.datasets.records import UNLABELLED, Dropped, People, Scene, check_box_count, person_key
from sipn.datasets.sources.annotations import read_text

LAYOUT = {
    "frames": "c1s1_000151.jpg, ...",
    "annotations": "c1s1_000151.jpg.mat, ...",
    "frame_train.mat": "the training frames' names",
    "frame_test.mat": "the test frames' names",
    "query_info.txt": "one query a line: id x y w h frame",
}
_BOX_KEYS = ("box_new", "anno_file", "anno_previous")  # PRW's files use all three
_FRAME_NAME = re.compile(r"((c\d+)s\d+)_(\d{1,15})", re.IGNORECASE)
_FRAMES_A_SECOND = 25


def read_prw(
    root: PathLike, split: str, source: str | None = None, dropped: Dropped | None = None
) -> list[Scene]:
    """Read the annotations of the ``train`` or ``test`` frames.

    ``source`` names the numbering of people: an id means one person only within a source.
    The default is made from the training frames' names and a few of their annotations, so it
    survives a move and differs between folders.
    """
    root, dropped = Path(root), Dropped() if dropped is None else dropped
    check_layout(root, "PRW", LAYOUT, "Unpack PRW-v16.04.20.zip there", images="frames")
    check_split("PRW", split)
    source = source or _fingerprint(root)
    names = _frame_names(root, split)
    queries = _read_queries(root / "query_info.txt", names) if split == "test" else {}
    image_of, scenes = files_by_name(root / "frames"), []
    for name in names:
        path = image_of(f"{name}.jpg")
        marked = _people(_read_boxes(root / "annotations" / f"{name}.jpg.mat"), source)
        asked = _people(np.array(queries[name]), source) if name in queries else People()
        scenes.append(Scene(path.name, path, None, marked, asked, **_place(name)).clipped(dropped))
    if not any(len(scene.people) for scene in scenes):
        raise UserError(f"The {split} frames of {root} hold no box. Check its annotations folder.")
    return scenes


def _place(name: str) -> dict[str, Any]:
    if not (match := _FRAME_NAME.fullmatch(name)):
        return {}
    video, camera, frame = match[1].lower(), match[2].lower(), int(match[3])
    return {"camera": camera, "video": video, "frame": frame, "time": frame / _FRAMES_A_SECOND}


def _fingerprint(root: Path) -> str:
    names = sorted(_frame_names(root, "train"))
    boxes = [_read_boxes(root / "annotations" / f"{name}.jpg.mat").tolist() for name in names[:8]]
    return hashlib.sha256(repr((names, boxes)).encode()).hexdigest()


def _frame_names(root: Path, split: str) -> list[str]:
    path = root / f"frame_{split}.mat"
    cells = read_mat(path, f"img_index_{split}")
    texts = [np.ravel(cell) for cell in cells.ravel()]
    names = [text[0].strip() if text.dtype.kind == "U" and len(text) == 1 else "" for text in texts]
    if not names or not all(0 < len(name) < 200 and name.isprintable() for name in names):
        raise UserError(f"{path} should list the frames' names. Unpack the dataset again.")
    return list(dict.fromkeys(map(str, names)))


def _read_boxes(path: Path) -> np.ndarray:
    rows = read_mat(path, *_BOX_KEYS)
    if rows.size and (rows.dtype.kind not in "iuf" or rows.shape[1:] != (5,)):
        raise UserError(f"{path} should hold rows of five numbers: id, x, y, w, h.")
    check_box_count(rows.size // 5, path, "one frame")
    rows = rows.reshape(-1, 5).astype(float) if rows.size else np.zeros((0, 5))
    if (np.floor(rows[:, 0]) < rows[:, 0]).any():
        raise UserError(f"{path} holds an id that is not a whole number.")
    return rows


def _read_queries(path: Path, frames: list[str]) -> dict[str, list[list[float]]]:
    known, queries = {name.lower(): name for name in frames}, defaultdict(list)
    lines = read_text(path).splitlines()
    for number, line in enumerate(lines, start=1):
        fields = line.replace(",", " ").replace(";", " ").split()
        if not fields:
            continue
        try:
            person, x, y, w, h = map(float, fields[:-1])
            if not person.is_integer():
                raise ValueError(person)
        except ValueError:
            raise UserError(
                f"{path}, line {number}: expected `id x y w h frame`, found {line[:60]!r}."
            ) from None
        name = known.get(fields[-1].lower().removesuffix(".jpg"))
        if name is None:
            raise UserError(
                f"{path}, line {number}: {fields[-1]:.60} is not listed in frame_test.mat."
            )
        queries[name].append([person, x, y, w, h])
        check_box_count(len(queries[name]), path, name)
    return queries


def _people(rows: np.ndarray, source: str) -> People:
    keys = [
        person_key(source, int(person)) if 0 <= person < math.inf else UNLABELLED
        for person in rows[:, 0].tolist()
    ]
    return People(corners(rows[:, 1:]), np.array(keys, dtype=np.int64))
