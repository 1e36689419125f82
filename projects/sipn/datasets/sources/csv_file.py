"""A table with a row for each box. docs/own-data.md lists the columns."""

import math
import re
from pathlib import Path

from mmps.errors import UserError
from mmps.video import is_video
from sipn.datasets.sources.annotations import (
    PERSON_IDS,
    TRACK_IDS,
    Annotations,
    MarkedFrame,
    plain,
    scope_of,
)
from sipn.datasets.sources.media import MediaFolder
from sipn.datasets.sources.table import Table, is_number

_IMAGES = ("image", "imagepath", "imagefile", "imagename", "filename", "filepath", "file", "path")
#: Each column's names, as ``plain`` gives them, the surest first.
_COLUMNS = {
    "image": (*_IMAGES, "img", "imgpath", "imgname", "framename", "framepath"),
    "video": ("video", "videoname", "videofile", "videopath", "videoid", "sequence", "seq", "clip"),
    "frame": ("frame", "frameid", "framenumber", "frameindex", "frameidx", "frameno"),
    "camera": ("camera", "cameraid", "cam", "camid"),
    "time": ("time", "seconds"),
    "x1": ("x1", "xmin", "xtl", "left", "bbleft", "bboxleft", "bboxx", "x0", "x"),
    "y1": ("y1", "ymin", "ytl", "top", "bbtop", "bboxtop", "bboxy", "y0", "y"),
    "x2": ("x2", "xmax", "xbr", "right"),
    "y2": ("y2", "ymax", "ybr", "bottom"),
    "w": ("w", "bbwidth", "bboxwidth", "bboxw", "boxwidth", "width"),
    "h": ("h", "bbheight", "bboxheight", "bboxh", "boxheight", "height"),
    "person": (*PERSON_IDS, *TRACK_IDS, "id"),
    "label": ("label", "class", "category", "classname"),
    "ignored": ("ignore", "ignored", "iscrowd", "crowd"),
}
_EXPECTED = (
    "a header that names an image (or a video and a frame), a person_id or track_id, "
    "and x, y, w, h or x1, y1, x2, y2"
)
_YES, _NO = ("1", "true", "yes", "y", "x"), ("", "0", "-1", "false", "no", "n")


def add_csv(source: Path, into: Annotations) -> None:
    table = Table(source, _is_header, _EXPECTED)
    (header_line, header), *body = table.rows
    names, columns = [plain(name) for name in header], _columns(header)
    if twice := [header[n] for n in columns.values() if names.count(names[n]) > 1]:
        table.refuse(header_line, f"two columns are called {twice[0]}. Remove one")
    if {"x0", "x1"} <= set(names):
        table.refuse(header_line, "x0 and x1 could each be the left edge. Name them x1 and x2")
    rows = []
    for line, cells in body:
        if any(cells[len(header) :]):
            table.refuse(
                line,
                f"it has {len(cells)} values for {len(header)} columns. "
                "Put quotation marks around decimal commas, or separate with semicolons",
            )
        if cells != header:  # joined files repeat it
            rows.append((line, {key: "".join(cells[n : n + 1]) for key, n in columns.items()}))

    sides = ("x1", "y1", "x2", "y2") if {"x2", "y2"} <= columns.keys() else ("x1", "y1", "w", "h")
    table.learn_decimal_mark(row[side] for _, row in rows for side in sides)
    frames = _Frames(table, into)
    scope = scope_of(names[columns["person"]])
    for line, row in rows:
        frame = frames.of(line, row)
        if frame is None or not any(row[side] for side in sides):
            continue
        if row.get("label") and not into.admits(row["label"]):
            continue
        x, y, far_x, far_y = (table.number(line, row[side]) for side in sides)
        box = [x, y, x + far_x, y + far_y] if "w" in sides else [x, y, far_x, far_y]
        if (flag := re.sub(r"[.,]0*$", "", row.get("ignored", "").lower())) not in _YES + _NO:
            table.refuse(line, f"{header[columns['ignored']]} should be 1 or 0, not {flag[:40]}")
        into.add(frame, box, table.person(line, row["person"]), scope, flag in _YES)


def _columns(header: list[str]) -> dict[str, int]:
    names = [plain(name) for name in header]
    return {
        column: names.index(known[0])
        for column, aliases in _COLUMNS.items()
        if (known := [alias for alias in aliases if alias in names])
    }


def _is_header(cells: list[str]) -> bool:
    found = _columns(cells).keys()
    has_box = found >= {"x1", "y1", "w", "h"} or found >= {"x1", "y1", "x2", "y2"}
    return has_box and "person" in found and bool(found & {"image", "frame"})


class _Frames:
    """Finds each row's frame: an image, or a numbered frame of a video."""

    def __init__(self, table: Table, into: Annotations) -> None:
        self._table, self._into = table, into
        self._media = MediaFolder(table.path, into.options.images)

    def of(self, line: int, row: dict[str, str]) -> MarkedFrame | None:
        table, into = self._table, self._into
        image, video, number = row.get("image"), row.get("video"), row.get("frame", "")
        if "image" not in row and not is_number(number):  # the frame is given by its file's name
            image, number = number, ""
        if not (image or ("image" not in row and number)):
            table.refuse(line, "the row names no image or frame. Fill it in on every row")
        name = image or video or self._the_video()
        path = self._media.find(name, video if image and video else "")
        index = table.whole_number(line, number) if number else None
        camera = row.get("camera", "").casefold() or None
        if path is None:
            into.lacks(name, index)
            return None
        if is_video(path):
            first = into.options.first_frame or 0
            if index is None or index < first:
                table.refuse(line, f"a video's frame needs a number, from {first} up")
            return into.video_frame(path, index - first, camera)
        video = into.video((into.numbering, video.casefold()), video) if video else None
        time = row.get("time", "")
        seconds = table.small_number(line, time) if is_number(time) else math.nan
        known = {"time": seconds} if math.isfinite(seconds) else {}
        return into.image(path, video=video, frame=index, camera=camera or video, **known)

    def _the_video(self) -> str:
        if self._media.only_video is None:
            raise UserError(
                f"{self._table.path} numbers its frames, and {self._media.folder} does not hold "
                "exactly one video. Add a column that names the video or the image."
            )
        return str(self._media.only_video)
