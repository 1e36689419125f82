"""What is searched: images, videos and indexes."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.images import IMAGE_SUFFIXES, as_bgr, find_images
from mmps.search.hits import SourceName
from mmps.search.narrowing import Limits, as_list
from mmps.search.outputs import CHOICES_PICTURE, HITS_PICTURE
from mmps.search.query import ImageLike, check_type, pixels_of
from mmps.video import VIDEO_SUFFIXES, is_video

_INDEX_SUFFIXES = (".db", ".sqlite", ".sqlite3")

logger = logging.getLogger(__name__)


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


def _is_index(path: Path) -> bool:
    if is_video(path) or path.suffix.lower() in IMAGE_SUFFIXES:
        return False
    # SQLite has to look, since closing the file ourselves would drop this process's locks on it.
    try:
        with closing(
            sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", timeout=0, uri=True)
        ) as file:
            file.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return path.suffix.lower() in _INDEX_SUFFIXES or str(error) != "file is not a database"
    return True
