"""The reader for PRW's folder layout."""

import hashlib
import logging
import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from tqdm import tqdm

from mmps.errors import UserError
from mmps.files import PathLike, folder_contents
from mmps.images import checked_size
from sipn.datasets.records import UNLABELLED, People, Scene, person_key

LAYOUT = {
    "frames": "c1s1_000151.jpg, ...",
    "annotations": "c1s1_000151.jpg.mat, ...",
    "frame_train.mat": "the training frames' names",
    "frame_test.mat": "the test frames' names",
    "query_info.txt": "one query a line: id x y w h frame",
}
_BOX_KEYS = ("box_new", "anno_file", "anno_previous")  # PRW's files use all three

logger = logging.getLogger(__name__)


def read_prw(root: PathLike, split: str, source: str | None = None) -> list[Scene]:
    """Read the ``train`` or ``test`` frames, checking that each image decodes.

    ``source`` names the numbering of people: an id means one person only within a source.
    The default is made from the training frames' names and a few of their annotations, so it
    survives a move and differs between folders.
    """
    root = Path(root)
    _check_layout(root)
    source = source or _fingerprint(root)
    names = _frame_names(root, split)
    queries = _read_queries(root / "query_info.txt", names) if split == "test" else {}
    files = {path.name.lower(): path for path in (root / "frames").iterdir()}
    paths = [files.get(f"{name}.jpg".lower(), root / "frames" / f"{name}.jpg") for name in names]
    with ThreadPoolExecutor() as pool:
        checking = pool.map(checked_size, paths)
        sizes = list(tqdm(checking, f"Checking {split} frames", len(paths), delay=3, mininterval=2))

    scenes, dropped = [], 0
    for name, path, size in zip(names, paths, sizes, strict=True):
        marked = _people(_read_boxes(root / "annotations" / f"{name}.jpg.mat"), source)
        asked = _people(np.reshape(queries.get(name, []), (-1, 5)), source)
        scene = Scene(path.name, path, size, marked.clipped(size), asked.clipped(size))
        dropped += len(marked) + len(asked) - len(scene.people) - len(scene.queries)
        scenes.append(scene)
    if dropped:
        logger.warning(f"Dropped {dropped} {split} boxes that are empty, inverted or not numbers.")
    if not any(len(scene.people) for scene in scenes):
        raise UserError(f"The {split} frames of {root} hold no box. Check its annotations folder.")
    return scenes


def _check_layout(root: Path) -> None:
    missing = [name for name in LAYOUT if not (root / name).exists()]
    if not missing:
        return
    found = folder_contents(root) + f" It lacks {', '.join(missing)}." * root.is_dir()
    nearby = [*root.glob("*/frame_train.mat"), *root.resolve().parent.glob("frame_train.mat")]
    fix = (
        f"PRW seems to be in {nearby[0].parent}: pass that as --data-root."
        if nearby
        else "Unpack PRW-v16.04.20.zip there, or pass its folder as --data-root."
    )
    layout = "".join(f"  {name:<17}{content}\n" for name, content in LAYOUT.items())
    raise UserError(f"PRW is expected in {root}, with\n{layout}{found}\n{fix}")


def _fingerprint(root: Path) -> str:
    names = sorted(_frame_names(root, "train"))
    boxes = [_read_boxes(root / "annotations" / f"{name}.jpg.mat").tolist() for name in names[:8]]
    return hashlib.sha256(repr((names, boxes)).encode()).hexdigest()


def _read_mat(path: Path, keys: tuple[str, ...]) -> np.ndarray:
    try:
        content = loadmat(str(path))
    except Exception as error:  # scipy raises a dozen types on damaged files
        raise UserError(f"Cannot read {path}: {error}. Unpack the dataset again.") from error
    for key in keys:
        if key in content:
            return content[key]
    raise UserError(f"{path} holds no variable called {' or '.join(keys)}, as PRW's files do.")


def _frame_names(root: Path, split: str) -> list[str]:
    cells = _read_mat(root / f"frame_{split}.mat", (f"img_index_{split}",))
    return list(dict.fromkeys(str(np.squeeze(cell)).strip() for cell in cells.ravel()))


def _read_boxes(path: Path) -> np.ndarray:
    rows = _read_mat(path, _BOX_KEYS)
    if rows.size and (rows.dtype.kind not in "iuf" or rows.shape[1:] != (5,)):
        raise UserError(f"{path} should hold rows of five numbers: id, x, y, w, h.")
    return rows.reshape(-1, 5).astype(float)  # small integer types overflow in x + w


def _read_queries(path: Path, frames: list[str]) -> dict[str, list[list[float]]]:
    known, queries = {name.lower(): name for name in frames}, defaultdict(list)
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    for number, line in enumerate(lines, start=1):
        fields = line.replace(",", " ").replace(";", " ").split()
        if not fields:
            continue
        try:
            person, x, y, w, h = map(float, fields[:-1])
        except ValueError:
            raise UserError(
                f"{path}, line {number}: expected `id x y w h frame`, found {line[:60]!r}."
            ) from None
        name = known.get(fields[-1].lower().removesuffix(".jpg"))
        if name is None:
            raise UserError(f"{path}, line {number}: {fields[-1]} is not listed in frame_test.mat.")
        queries[name].append([person, x, y, w, h])
    return queries


def _people(rows: np.ndarray, source: str) -> People:
    keys = [
        person_key(source, int(person)) if 0 <= person < math.inf else UNLABELLED
        for person in rows[:, 0]
    ]
    corners = np.hstack([rows[:, 1:3], rows[:, 1:3] + rows[:, 3:]])
    return People(corners, np.array(keys, dtype=np.int64))
