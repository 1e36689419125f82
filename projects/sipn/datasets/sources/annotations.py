"""What the formats share: collecting frames and boxes, and deciding who is who."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mmps.errors import UserError
from mmps.limits import MAX_FRAME, MAX_PIXELS, MAX_TEXT_BYTES, check_file
from sipn.datasets.records import UNLABELLED, Dropped, People, Scene, check_box_count, person_key

PERSON_CATEGORIES = ("person", "persons", "people", "pedestrian", "pedestrians", "human")
#: Names of an id, as ``plain`` gives them: of a person anywhere, and of a track in one video.
PERSON_IDS = ("personid", "pid", "identity", "identityid", "reid", "globalid", "person")
TRACK_IDS = ("trackid", "track", "trackingid", "trackerid", "instanceid", "objectid")
_NO_ID = ("", "-", "?", "null", "none", "nan", "na", "n/a", "#n/a", "unknown", "__undefined__")

#: Where an id holds: in all of its source, in its video, or as far as that is beyond doubt.
Scope = Literal["source", "video", "unsure"]


@dataclass(frozen=True)
class Options:
    """What the annotations may leave unsaid.

    Attributes:
        images: The folder of the images or videos, if they are not beside the annotations.
        categories: The labels that mean a person.
        ids: ``shared`` if an id means one person in every video and source, or ``per-video``.
        fps: The frame rate of numbered images, where their source gives none.
        first_frame: The number that the annotations give to a video's first frame.
    """

    images: Path | None = None
    categories: Sequence[str] = PERSON_CATEGORIES
    ids: str | None = None
    fps: float | None = None
    first_frame: int | None = None


@dataclass
class MarkedFrame:
    """A scene whose boxes are still being read. Rows are (corners, key)."""

    scene: Scene
    video_is_guessed: bool = False
    people: list[tuple[Sequence[float], int]] = field(default_factory=list)
    queries: list[tuple[Sequence[float], int]] = field(default_factory=list)
    ignored: list[tuple[Sequence[float], int]] = field(default_factory=list)


@functools.lru_cache(1024)
def plain(name: str) -> str:
    """Reduce a column's or a label's name to what letter case and punctuation do not change."""
    return re.sub(r"[\W_]", "", re.sub(r"\s*[(\[](px|pixels?|s)[)\]]", "", name.casefold()))


def scope_of(id_name: str | None) -> Scope:
    return "video" if id_name in TRACK_IDS else "unsure" if id_name == "id" else "source"


def identity_in(fields: Mapping[str, Any]) -> tuple[Any, Scope]:
    """Return the surest id among a box's fields, which have ``plain`` names, and its scope."""
    names = [name for name in (*PERSON_IDS, "id", *TRACK_IDS) if name in fields]
    filled = next((name for name in names if fields[name] not in (None, "")), None)
    if filled is None:
        return None, "source"
    if filled != names[0] and _canonical_id(fields[filled]) is not None:
        return f"{filled} {fields[filled]}", scope_of(filled)  # track 3 is not person 3
    return fields[filled], scope_of(filled)


def read_text(path: Path) -> str:
    check_file(path, MAX_TEXT_BYTES, "Give the annotations, in several files if need be.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it with the encoding UTF-8.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


class Annotations:
    """Collects the frames of one source after another.

    A frame inside a video has that file as its ``path``, and its index there as its ``frame``.

    Attributes:
        origins: For each key, the ``source``, ``video`` and ``id`` that it was made from.
        numbering: Names the numbering of people in the current source.
    """

    def __init__(self, options: Options | None = None, dropped: Dropped | None = None) -> None:
        self.options = options or Options()
        self.dropped = Dropped() if dropped is None else dropped
        self.origins: dict[int, dict[str, Any]] = {}
        self.numbering = "0"
        self.source = Path()
        self.missing: dict[Hashable, str] = {}
        self._sources: list[Path] = []
        self._other_labels: set[str] = set()
        self._categories = {plain(name) for name in self.options.categories}
        self._frames: dict[tuple[Path, int | None], MarkedFrame] = {}
        self._videos: dict[Hashable, str] = {}
        self._name_counts: defaultdict[str, int] = defaultdict(int)
        self._keys: dict[tuple[str, str], int] = {}
        self._owners: dict[Path, Path] = {}
        self._first_place: dict[int, str | None] = {}

    def begin(self, source: Path, numbering: str) -> None:
        self.source, self.numbering = source, numbering
        self._sources.append(source)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Name the sources in an error about what they hold together."""
        try:
            yield
        except UserError as error:
            names = ", ".join([*map(str, self._sources[:3]), *["..."] * (len(self._sources) > 3)])
            raise UserError(f"Cannot convert {names}. {error}") from error

    def video(self, identity: Hashable, name: str) -> str:
        """Return a name for a video that no other has, and that can name a folder."""
        if identity not in self._videos:
            name = re.sub(r"[^\w-]+", "_", name).strip("_")[:80] or "frames"
            self._name_counts[name.casefold()] += 1
            count = self._name_counts[name.casefold()]
            self._videos[identity] = name if count == 1 else f"{name}.{count}"
        return self._videos[identity]

    def image(self, path: Path, fps: float | None = None, **known: Any) -> MarkedFrame:
        """Return the frame of an image. A number in its name gives its video and frame."""
        if (path, None) not in self._frames:
            before, number, after = _around_number(path.stem)
            if guessed := known.get("video") is None:
                folder = path.parent.parent if path.parent.name == "img1" else path.parent
                pattern = path.parent, before.casefold(), after.casefold(), known.get("camera")
                known["video"] = self.video(pattern, f"{folder.name}_{before}{after}")
            if known.get("frame") is None and number:
                known["frame"] = int(number)
            fps = fps or self.options.fps
            self._check_place(path, known.get("frame"), known.get("size"), known.get("time"), fps)
            if known.get("time") is None and known.get("frame") is not None and fps:
                known["time"] = known["frame"] / fps
            scene = Scene(known.pop("name", path.name), path, known.pop("size", None), People())
            self._frames[path, None] = MarkedFrame(replace(scene, **known), guessed)
        return self._frames[path, None]

    def video_frame(
        self, path: Path, index: int, camera: str | None = None, size: tuple[int, int] | None = None
    ) -> MarkedFrame:
        """Return a frame of a video file, counted from 0."""
        if (path, index) not in self._frames:
            self._check_place(path, index, size)
            video = self.video(path, path.stem)
            scene = Scene(f"{index:06d}.jpg", path, size, People(), video=video, frame=index)
            self._frames[path, index] = MarkedFrame(replace(scene, camera=camera or video))
        return self._frames[path, index]

    def claim(self, footage: Path, sequence: Path) -> None:
        """Refuse to lay two sequences' boxes over one video, or one folder's first image."""
        if (other := self._owners.setdefault(footage, sequence)) != sequence:
            raise UserError(
                f"{other} and {sequence} would both be read from {footage}. Give --images "
                "a folder that holds a folder or a video named after each sequence."
            )

    def lacks(self, name: str, frame: int | None = None) -> None:
        """Count a frame whose image or video cannot be found."""
        self.missing[self.numbering, name, frame] = f"{name}, which {self.source} names"

    def means_person(self, label: Any) -> bool:
        return plain(str(label)) in self._categories

    def leave_out(self, label: Any) -> None:
        self._other_labels.add(str(label))
        self.dropped["boxes of other categories"] += 1

    def admits(self, label: Any) -> bool:
        """Say whether a box's label means a person, and count it as left out if not."""
        if not (is_person := self.means_person(label)):
            self.leave_out(label)
        return is_person

    def categories_seen(self) -> str:
        """Say, for the error that nobody was found, what was."""
        if not self._other_labels:
            return "There is no usable box."
        labels = ", ".join(sorted(self._other_labels)[:20])
        return f"The categories are {labels}. Name the one for people: `mmps convert --category`."

    def add(
        self,
        frame: MarkedFrame,
        box: Sequence[float],
        person: Any = None,
        scope: Scope = "source",
        ignored: bool = False,
        query: bool = False,
    ) -> None:
        check_box_count(len(frame.people) + len(frame.ignored) + 1, self.source, frame.scene.name)
        key = UNLABELLED if ignored else self._key(_canonical_id(person), scope, frame)
        (frame.ignored if ignored else frame.people).append((box, key))
        if query and key != UNLABELLED:
            frame.queries.append((box, key))

    def scenes(self) -> list[Scene]:
        """Return every frame, with its boxes as they were written."""
        return [
            replace(
                frame.scene,
                people=_packed(frame.people),
                queries=_packed(frame.queries),
                ignored=_packed(frame.ignored),
            )
            for frame in self._frames.values()
        ]

    def _check_place(
        self,
        path: Path,
        frame: int | None,
        size: tuple[int, int] | None,
        time: float | None = None,
        fps: float | None = None,
    ) -> None:
        for what, is_possible in [
            ("number", abs(frame or 0) < MAX_FRAME),
            ("size", size is None or (min(size) > 0 and size[0] * size[1] <= MAX_PIXELS)),
            ("time", abs(time or 0) < MAX_FRAME),
            ("frame rate", not fps or 1e-6 < fps < 1e6),
        ]:
            if not is_possible:
                raise UserError(f"{self.source} gives {path.name} an impossible {what}. Mend it.")

    def _key(self, person: str | None, scope: Scope, frame: MarkedFrame) -> int:
        if person is None:
            return UNLABELLED
        ids, scene, within = self.options.ids, frame.scene, None
        if ids == "per-video" or (scope == "video" and not (ids or frame.video_is_guessed)):
            within = f"{scene.video}/{scene.camera}"
        elif scope == "video" and not ids:
            # Names of two patterns may be two videos, or one whose names hold the time of day.
            scope, within = "unsure", f"{_relative(scene.path.parent, self.source)}/{scene.camera}"
        numbering = "" if ids == "shared" else self.numbering + (f"/{within}" if within else "")
        if (key := self._keys.get((numbering, person))) is None:
            key = self._keys[numbering, person] = person_key(numbering, person)
            video = within and scene.video
            self.origins[key] = {"source": self.source.name, "video": video, "id": person}
        first = self._first_place.setdefault(key, scene.video)
        if scope == "unsure" and not ids and first != scene.video:
            raise UserError(
                f"{self.source} has the id {person} in both {first} and {scene.video}. If that "
                "is one person, pass --ids shared; if ids restart, pass --ids per-video."
            )
        return key


_relative = functools.lru_cache(1024)(os.path.relpath)


def _around_number(stem: str) -> tuple[str, str, str]:
    """Split a name at its frame's number: the last of three digits or more, or else the last."""
    for digits in (r"\d{3,15}", r"\d{1,15}"):
        if match := re.fullmatch(rf"(.*)(?<!\d)({digits})(?!\d)(.*)", stem):
            return match[1], match[2], match[3]
    return "", "", ""


def _canonical_id(person: Any) -> str | None:
    """Return an id as text, the same however it was typed, or None for nobody in particular."""
    text = str(person).strip().casefold()
    if whole := re.fullmatch(r"([+-]?)0*(\d+)(\.0+)?", text):
        return None if whole[1] == "-" and whole[2] != "0" else whole[2]
    return None if text in _NO_ID else text


def _packed(rows: list[tuple[Sequence[float], int]]) -> People:
    boxes = np.array([box for box, _ in rows], dtype=float).reshape(-1, 4)
    return People(boxes, np.array([key for _, key in rows], dtype=np.int64))
