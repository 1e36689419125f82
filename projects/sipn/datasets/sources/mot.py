"""MOTChallenge sequences, in MOT15's columns or in those of MOT16 and later."""

import configparser
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from mmps.errors import UserError
from mmps.files import folder_contents
from mmps.images import IMAGE_SUFFIXES
from mmps.video import VIDEO_SUFFIXES, is_video
from sipn.boxes import corners
from sipn.datasets.sources.annotations import Annotations, MarkedFrame, read_text
from sipn.datasets.sources.table import Table, is_number

_PEDESTRIAN = 1
_LIKE_A_PERSON = (2, 7, 8, 12, 13)  # riding, sitting, a picture, a reflection, a crowd
_LEAST_VISIBLE = 0.25


def add_mot(source: Path, into: Annotations) -> None:
    """Read a sequence, or every sequence in a folder."""
    if source.is_file() and source.parent.name.lower() == "gt":
        files = [source]
    else:
        found = [source.glob("*/" * depth + "[gG][tT]/[gG][tT].[tT][xX][tT]") for depth in range(4)]
        files = sorted(found[0]) or sorted(itertools.chain(*found[1:]))
    if not files:
        raise UserError(
            f"A MOT sequence has img1/ and gt/gt.txt, and {source} neither is one nor holds any. "
            f"{folder_contents(source)}"
        )
    for file in files:
        _add_sequence(file, into)


def _add_sequence(file: Path, into: Annotations) -> None:
    folder = file.absolute().parents[1].resolve()
    info = _sequence_info(folder / "seqinfo.ini")
    table = Table(file, _is_row, "rows of frame, id, x, y, w, h")
    rows = _numbers(table)
    images, video = _footage(folder, info.pop("folder"), into)
    numbers = [table.whole_number(line, cells[0]) for line, cells in table.rows]
    first = 0 if 0 in numbers else into.options.first_frame
    if first is None and 0 in images:
        raise UserError(
            f"The images of {folder.name} count from 0, and MOT counts from 1. If frame 1 is "
            f"{images[0].name}, pass --first-frame 1. If that is frame 0, pass --first-frame 0."
        )
    first = 1 if first is None else first

    def frame_of(number: int) -> MarkedFrame | None:
        index = number - first
        if path := images.get(index if 0 in images else number):
            name = into.video(folder, folder.name)
            return into.image(path, video=name, camera=name, frame=index, **info)
        if video and index >= 0:
            return into.video_frame(video, index, into.video(video, folder.name), info["size"])
        into.lacks(f"frame {number} of {folder.name}")
        return None

    boxes = (corners(rows[:, 2:6]) - 1).tolist()  # MOT counts pixels from 1
    kinds = _kinds(rows, file.with_name("labels.txt"), into)
    for (line, cells), number, box, kind in zip(table.rows, numbers, boxes, kinds, strict=True):
        frame = frame_of(number)
        if frame and kind not in ("person", "ignored"):
            into.leave_out(kind)
        elif frame:
            into.add(frame, box, table.person(line, cells[1]), "video", kind == "ignored")


def _is_row(cells: list[str]) -> bool:
    return len(cells) >= 6 and all(map(is_number, cells[:6]))


def _numbers(table: Table) -> np.ndarray:
    """Return the rows as ten columns, padded with -1."""
    table.learn_decimal_mark(cell for _, cells in table.rows for cell in cells[2:6])
    rows, width = np.full((len(table.rows), 10), -1.0), 0
    for row, (line, cells) in zip(rows, table.rows, strict=True):
        while not cells[-1]:
            cells.pop()
        width = width or len(cells)
        if len(cells) != width or width > 10:
            table.refuse(
                line,
                f"it has {len(cells)} values, where every row should have the same 6 to 10. "
                "Numbers with decimal commas need semicolons between them",
            )
        row[2:6] = [table.number(line, cell) for cell in cells[2:6]]
        row[6:width] = [table.small_number(line, cell) for cell in cells[6:]]
        if np.isinf(row[6:]).any():
            table.refuse(line, "a value after the box is infinite")
    return rows


def _kinds(rows: np.ndarray, labels: Path, into: Annotations) -> list[str]:
    """Say of each row whether it is a ``person``, an ``ignored`` region, or what else."""
    counted, (classes, visible, height) = rows[:, 6] != 0, rows[:, 7:].T
    # MOT15 has world coordinates in these three columns.
    has_classes = (classes >= 1).all() and (classes % 1 == 0).all() and (visible <= 1).all()
    if not has_classes or (height != height[0]).any():
        return np.where(counted, "person", "ignored").tolist()
    person, similar = classes == _PEDESTRIAN, np.isin(classes, _LIKE_A_PERSON)
    listed = dict(enumerate(read_text(labels).split("\n"), start=1)) if labels.exists() else {}
    names = [listed.get(int(number), f"class {number:g}") for number in classes]
    if listed:  # CVAT numbers the classes its own way
        person, similar[:] = np.array([into.means_person(name) for name in names]), False
    in_view = (visible >= _LEAST_VISIBLE) | (visible < 0) | (visible == visible[0]).all()
    return np.select(
        [person & counted & in_view, person | similar], ["person", "ignored"], np.array(names)
    ).tolist()


def _sequence_info(path: Path) -> dict[str, Any]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(read_text(path) if path.exists() else "")
        info = {key: value for name in parser.sections() for key, value in parser[name].items()}
        if len(info.get("imdir", "").encode()) > 255 or "\0" in info.get("imdir", ""):
            raise ValueError("imDir is no folder's name")
        sized = "imwidth" in info and "imheight" in info
        return {
            "folder": info.get("imdir", "img1"),
            "fps": float(info.get("framerate", "0").replace(",", ".")),
            "size": (int(info["imwidth"]), int(info["imheight"])) if sized else None,
        }
    except (configparser.Error, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}. Mend it, or delete it.") from error


def _footage(
    sequence: Path, image_folder: str, into: Annotations
) -> tuple[dict[int, Path], Path | None]:
    """Return a sequence's images by number or, if it has none, its video."""
    given = into.options.images and into.options.images.resolve()
    own = given / sequence.name if given else sequence
    namesakes = [given / f"{sequence.name}{suffix}" for suffix in VIDEO_SUFFIXES] if given else []
    if video := next(filter(Path.exists, namesakes), None):
        into.claim(video, sequence)
        return {}, video
    root = own if own.is_dir() or not given else given
    images = _numbered_images(root / image_folder) or _numbered_images(root)
    videos = [path for path in root.iterdir() if is_video(path)]
    videos = [path for path in videos if path.stem == sequence.name] or videos
    video = videos[0] if len(videos) == 1 and not images else None
    if footage := video or next(iter(images.values()), None):
        into.claim(footage, sequence)
    return images, video


def _numbered_images(folder: Path) -> dict[int, Path]:
    paths = [path for path in folder.glob("*") if path.suffix.lower() in IMAGE_SUFFIXES]
    return {int(path.stem): path for path in sorted(paths) if path.stem.isdecimal()}
