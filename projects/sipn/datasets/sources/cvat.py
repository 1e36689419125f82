"""CVAT's own XML: "CVAT for images 1.1" and "CVAT for video 1.1"."""

import math
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from mmps.errors import UserError
from mmps.video import is_video
from sipn.datasets.sources.annotations import (
    Annotations,
    MarkedFrame,
    identity_in,
    plain,
    read_text,
)
from sipn.datasets.sources.media import MediaFolder

FrameFinder = Callable[[int], MarkedFrame | None]


def add_cvat(source: Path, into: Annotations) -> None:
    text = read_text(source).lstrip()
    if "<!ENTITY" in text:  # a few of which unpack to gigabytes
        raise UserError(f"{source} declares XML entities, which CVAT never does. Export it again.")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise UserError(f"{source} is not XML: {error}. Export it again.") from error
    if root.tag != "annotations":
        raise UserError(f"{source} is not CVAT's XML. Export as CVAT for images, or for video.")
    media = MediaFolder(source, into.options.images)
    try:
        in_video = _video_frames(root, media, into)
        for image in root.iterfind("image"):
            _add_image(image, media, in_video, into)
        for track in root.iterfind("track"):
            for box in track.iterfind("box"):
                shown = box.get("outside") != "1" and into.admits(track.attrib["label"])
                if shown and (frame := in_video(int(box.attrib["frame"]))):
                    _add_box(box, frame, into, track.attrib["id"])
    except UserError:
        raise
    except (KeyError, ValueError) as error:
        problem = f"lacks {error}" if isinstance(error, KeyError) else f"is wrong: {error!s:.100}"
        raise UserError(f"An element of {source} {problem}. Export it again.") from error


def _add_image(
    image: Element, media: MediaFolder, in_video: FrameFinder, into: Annotations
) -> None:
    name, size = image.attrib["name"], _size(image.get("width"), image.get("height"))
    frame = None
    if name.startswith("frame_") and name[6:].isdecimal():  # CVAT's name for a video's frame
        frame = in_video(int(name[6:]))
    elif path := media.find(name):
        frame = into.image(path, size=size)
    else:
        into.lacks(name)
    for box in image.iterfind("box"):
        if frame and into.admits(box.attrib["label"]):
            _add_box(box, frame, into, None)


def _video_frames(root: Element, media: MediaFolder, into: Annotations) -> FrameFinder:
    """Return a function that finds a frame: in the task's video, or among the exported images."""
    several_tasks = len(root.findall("meta/project/tasks/task")) > 1
    name = root.findtext("meta//source") or root.findtext("meta//task/name") or ""
    size = _size(*(root.findtext(f"meta//original_size/{side}") for side in ("width", "height")))
    # Only the export's own: every task's frames have these names.
    files = [*media.folder.glob("frame_*"), *media.folder.glob("images/frame_*")]
    exported = {path.stem: path for path in files}

    def find(number: int) -> MarkedFrame | None:
        if several_tasks:
            raise UserError(f"{into.source} numbers several tasks' frames. Export each task alone.")
        if path := exported.get(f"frame_{number:06d}"):
            video = into.video(path.parent, Path(name).stem)
            return into.image(path, size=size, video=video, camera=video)
        if path := media.find(name) if is_video(name) else media.only_video:
            return into.video_frame(path, number, size=size)
        into.lacks(name or "a video", number)
        return None

    return find


def _add_box(box: Element, frame: MarkedFrame, into: Annotations, track: str | None) -> None:
    x1, y1, x2, y2 = (float(box.attrib[side]) for side in ("xtl", "ytl", "xbr", "ybr"))
    if angle := math.radians(float(box.get("rotation", 0))):
        cos, sin, width, height = abs(math.cos(angle)), abs(math.sin(angle)), x2 - x1, y2 - y1
        wider, taller = (
            (width * (cos - 1) + height * sin) / 2,
            (height * (cos - 1) + width * sin) / 2,
        )
        x1, y1, x2, y2 = x1 - wider, y1 - taller, x2 + wider, y2 + taller
    values = {
        plain(item.attrib["name"]): (item.text or "").strip() for item in box.iter("attribute")
    }
    ignored = any(values.get(flag, "").lower() in ("1", "true") for flag in ("ignore", "iscrowd"))
    if track is not None:  # CVAT numbers these itself, so they never name a person elsewhere
        values.setdefault("trackid", f"{track} of {frame.scene.video}")
    into.add(frame, [x1, y1, x2, y2], *identity_in(values), ignored)


def _size(width: str | None, height: str | None) -> tuple[int, int] | None:
    return (int(width), int(height)) if width and height else None
