"""What is searched: images, videos and indexes, and the limits on them."""

import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.images import IMAGE_SUFFIXES, as_bgr, find_images
from mmps.search.hits import SourceName
from mmps.search.outputs import CHOICES_PICTURE, HITS_PICTURE
from mmps.search.query import ImageLike, check_type, pixels_of
from mmps.search.times import clock, parse_time
from mmps.video import VIDEO_SUFFIXES, is_video

_INDEX_SUFFIXES = (".db", ".sqlite", ".sqlite3")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Limits:
    """Narrows a search to some sources, and to a stretch of each video in seconds."""

    sources: tuple[str, ...] = ()
    start: float = 0
    end: float = np.inf
    timed: bool = False  # which leaves still images out

    @classmethod
    def of(
        cls,
        sources: PathLike | Iterable[PathLike] | None,
        start: float | str | None,
        end: float | str | None,
    ) -> "Limits":
        first = 0 if start is None else parse_time(start)
        last = np.inf if end is None else parse_time(end)
        if first > last:
            raise UserError(f"The search would start at {clock(first)}, after its end. Swap them.")
        names = () if sources is None else tuple(map(os.fspath, as_list(sources)))
        if sources is not None and not (names and all(names)):
            raise UserError("A source to search is empty. Give a file, a folder or a pattern.")
        return cls(names, first, last, start is not None or end is not None)

    def admits(self, source: SourceName) -> bool:
        """Say whether a source is among those named."""
        return not self.sources or any(_is_named(source, name) for name in self.sources)

    def check_names(self, sources: Sequence[SourceName]) -> None:
        for name in self.sources:
            if not any(_is_named(source, name) for source in sources):
                raise UserError(f"The gallery holds nothing called {name}. Correct --source.")


def _is_named(source: SourceName, name: str) -> bool:
    """A name is any run of a path's folders and file, or a pattern for its end."""
    path, place = absolute(str(source)), absolute(name)
    if is_within(path, [place]) or f"{os.sep}{os.path.normpath(name)}{os.sep}" in path + os.sep:
        return True
    return any(sign in name for sign in "*?[") and any(map(Path(path).match, (name, place)))


@dataclass(frozen=True)
class Gallery:
    """The things to search. ``images`` is keyed by what a hit's ``source`` will be."""

    images: dict[SourceName, ImageLike] = field(default_factory=dict)
    videos: list[Path] = field(default_factory=list)
    indexes: list[PathLike] = field(default_factory=list)

    def images_within(self, limits: Limits) -> dict[SourceName, ImageLike]:
        names = [] if limits.timed else filter(limits.admits, self.images)
        return {name: self.images[name] for name in names}


def find_gallery(items: ImageLike | Iterable[ImageLike]) -> Gallery:
    """Sort files, the contents of folders, and arrays. A file that is named twice counts once."""
    gallery, seen = Gallery(), set()
    for position, item in enumerate(as_list(items)):
        check_type(item)
        if isinstance(item, np.ndarray):
            gallery.images[position] = as_bgr(item)
            continue
        for path in find_images(item, IMAGE_SUFFIXES + VIDEO_SUFFIXES):
            named = path == Path(item)
            # An earlier search may have left its pictures inside the gallery.
            own_picture = path.name in (HITS_PICTURE, CHOICES_PICTURE) and not named
            if own_picture or (real := path.resolve()) in seen:
                continue
            seen.add(real)
            if named and _is_index(path):
                gallery.indexes.append(item)
            elif is_video(path):
                gallery.videos.append(path)
            else:
                gallery.images[str(path)] = path
    if not (gallery.images or seen):
        raise UserError(
            "The gallery holds no image or video. Give files that end in "
            f"{', '.join(IMAGE_SUFFIXES + VIDEO_SUFFIXES)}, or an index by its own name."
        )
    return gallery


def check_present(paths: Iterable[Path]) -> None:
    """Raise what ``find_gallery`` would for a mistyped path, without walking any folder."""
    for path in paths:
        if not path.is_dir():
            find_images(path)


def readable(images: dict[SourceName, ImageLike]) -> Iterator[tuple[SourceName, np.ndarray]]:
    """Decode each image. One that cannot be read is named and skipped."""
    for source, image in tqdm(images.items(), "Searching", unit="image", delay=2, disable=None):
        try:
            yield source, pixels_of(image)
        except UserError as error:
            logger.warning(f"{error} Skipped.")


def nothing_to_search(limits: Limits) -> UserError:
    if limits.timed:
        return UserError(
            "Nothing readable in the gallery is within the limits. Give a time that a video "
            "reaches. Still images have no time, so --start and --end leave them out."
        )
    return UserError("No image in the gallery can be read, and no video. Give other files.")


def as_list(items: object) -> list:
    """Return several paths or images as a list, and one as a list of one."""
    one = isinstance(items, str) or getattr(items, "ndim", 4) < 4
    return list(items) if isinstance(items, Iterable) and not one else [items]


def absolute(path: PathLike) -> str:
    return os.path.abspath(path)  # noqa: PTH100  (a link keeps the name that its user knows)


def is_within(path: str, places: list[str]) -> bool:
    """Say whether an absolute path is one of ``places``, or is inside one."""
    return any(path == place or path.startswith(place.rstrip(os.sep) + os.sep) for place in places)


def _is_index(path: Path) -> bool:
    if is_video(path) or path.suffix.lower() in IMAGE_SUFFIXES:
        return False
    # SQLite has to look, since closing the file ourselves would drop this process's locks on it.
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", 0, uri=True)) as file:
            file.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return path.suffix.lower() in _INDEX_SUFFIXES or str(error) != "file is not a database"
    return True
