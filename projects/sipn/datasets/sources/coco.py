"""COCO JSON whose annotations carry an identity or a track."""

import json
import math
import os
import reprlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmps.errors import UserError
from mmps.video import is_video
from sipn.datasets.sources.annotations import (
    PERSON_IDS,
    TRACK_IDS,
    Annotations,
    MarkedFrame,
    identity_in,
    plain,
    read_text,
)
from sipn.datasets.sources.media import MediaFolder

Entry = dict[str, Any]


def add_coco(source: Path, into: Annotations) -> None:
    add_document(load_coco(source), into, MediaFolder(source, into.options.images).find)


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path} is not JSON: {error!s:.100}. Export it again.") from error


def load_coco(path: Path) -> Entry:
    document = read_json(path)
    parts = ("images", "annotations")
    if not (isinstance(document, dict) and all(isinstance(document.get(p), list) for p in parts)):
        raise UserError(f"{path} is not COCO JSON, which has lists of images and annotations.")
    return document


def add_document(document: Entry, into: Annotations, find: Callable[[str], Path | None]) -> None:
    """Add a loaded file's frames. ``find`` gives the path of a ``file_name``."""
    entry: Any = None
    try:
        categories = {}
        for entry in document.get("categories", []):
            categories[_text(entry["id"])] = _text(entry["name"])
        videos = {_text(entry["id"]): entry for entry in document.get("videos", [])}
        frames: dict[str, MarkedFrame | None] = {}
        for entry in document["images"]:
            if _text(entry["id"]) in frames:
                raise UserError(f"{into.source} has two images with the id {entry['id']!s:.40}.")
            video = videos.get(_text(entry.get("video_id")), {})
            frames[str(entry["id"])] = frame = _frame(entry, video, into, find)
            if frame and entry.get("model_labelled"):
                frame.scene = replace(frame.scene, model_labelled=True)
        for entry in document["annotations"]:
            if _text(entry["image_id"]) not in frames:
                into.dropped["boxes of an image that is not listed"] += 1
                continue
            category = _text(entry.get("category_id"))
            frame = frames[str(entry["image_id"])]
            if frame and (not categories or into.admits(categories.get(category, category))):
                _add_box(entry, frame, into)
    except UserError:
        raise
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        problem = f"lacks {error}" if isinstance(error, KeyError) else "is not as COCO's are"
        raise UserError(f"An entry of {into.source} {problem}: {reprlib.repr(entry)}") from error


def _frame(
    image: Entry, video: Entry, into: Annotations, find: Callable[[str], Path | None]
) -> MarkedFrame | None:
    name = _first(image, "file_name") or _first(video, "file_name", "name") or image["file_name"]
    if not isinstance(name, str) or "\0" in name:
        raise TypeError("not a file's name")
    os.fsencode(name)  # which refuses half of a surrogate pair
    number = _first(image, "frame", "frame_id", "frame_index")
    frame = None if number is None else int(number)
    camera = _first(image, "camera", "camera_id", "cam_id")
    camera = None if camera is None else _text(camera)
    sized = image.get("width") and image.get("height")
    size = (int(image["width"]), int(image["height"])) if sized else None
    if (path := find(name)) is None:
        into.lacks(name, frame)
        return None
    if is_video(path):
        return into.video_frame(
            path, int(image["frame_id"] if frame is None else frame), camera, size
        )
    title = _first(image, "video", "video_id")
    if title is not None:
        title = into.video((into.numbering, _text(title)), _text(video.get("name", title)))
    time, fps = _first(image, "time"), _first(video, "fps", "frame_rate")
    known = {"video": title, "frame": frame, "size": size, "name": name}
    known["camera"] = camera or (title if "video_id" in image else None)
    known["time"] = None if time in (None, "") else float(time)
    return into.image(path, float(fps or 0), **known)


def _add_box(annotation: Entry, frame: MarkedFrame, into: Annotations) -> None:
    if not isinstance(annotation["bbox"], list):
        raise TypeError("not a box")
    x, y, w, h = (math.nan if value is None else float(value) for value in annotation["bbox"])
    # An annotation's own "id" numbers the box, but an attribute of that name is the person's.
    own = {key: value for key, value in annotation.items() if key != "id"}
    fields = {plain(k): v for k, v in {**(annotation.get("attributes") or {}), **own}.items()}
    for name in fields.keys() & {*PERSON_IDS, *TRACK_IDS, "id"}:
        _text(fields[name])
    person, scope = identity_in(fields if fields.get("isknown", True) else {})
    ignored = any(fields.get(flag) in (1, "1", "true") for flag in ("iscrowd", "ignore"))
    into.add(frame, [x, y, x + w, y + h], person, scope, ignored, fields.get("query") is True)


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise TypeError("neither a name nor a number")
    return str(value).encode().decode()  # which refuses half of a surrogate pair


def _first(entry: Entry, *keys: str) -> Any:
    return next((entry[key] for key in keys if entry.get(key) is not None), None)
