"""Finding a person in paths and arrays. A method supplies the comparison."""

import heapq
import itertools
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmps.errors import UserError
from mmps.files import PathLike, writable_folder
from mmps.images import IMAGE_SUFFIXES, as_bgr, find_images, read_image
from mmps.search.hits import Hit, write_hits
from mmps.search.pictures import Tile, draw_hits

HITS_FILE, HITS_PICTURE, CHOICES_PICTURE = "hits.json", "hits.png", "choices.png"
_PICTURED_HITS = 20
_MAX_ASPECT = 100

ImageLike = PathLike | np.ndarray
Source = str | int

logger = logging.getLogger(__name__)


class Inferencer(ABC):
    """Searches images. An image is a path, or a BGR array as OpenCV reads."""

    def __call__(
        self,
        query: ImageLike,
        gallery: ImageLike | Iterable[ImageLike],
        box: Sequence[float] | None = None,
        top_k: int = 10,
        out_dir: PathLike | None = None,
    ) -> list[Hit]:
        """Return the ``top_k`` people in ``gallery`` who look most like the query, best first.

        Args:
            query: A frame, or a tight crop of one person.
            gallery: Images, folders of them, or arrays.
            box: The person's x1, y1, x2, y2. A crop, or a frame with one person, needs none.
            out_dir: Where to write ``hits.json`` and ``hits.png``.
        """
        if top_k < 1:
            raise UserError(f"top_k is {top_k}. Ask for 1 hit or more.")
        folder = None if out_dir is None else writable_folder(out_dir)
        images = _gallery_images(gallery)
        pixels = pixels_of(query)
        if box is None:
            box = self._only_person(pixels, folder)
        corners = checked_box(box, pixels).tolist()
        found = self._compare(pixels, corners, _readable(images))
        hits = heapq.nlargest(top_k, found, key=lambda hit: hit.score)
        if folder is not None:
            write_hits(folder / HITS_FILE, hits)
            asked = (pixels, corners, "query")
            draw_hits(folder / HITS_PICTURE, itertools.chain([asked], _tiles(hits, images)))
        return hits

    @abstractmethod
    def _only_person(self, image: np.ndarray, folder: Path | None) -> list[float]:
        """Return the box of the person in a query that came with none."""

    @abstractmethod
    def _compare(
        self, query: np.ndarray, box: Sequence[float], gallery: Iterator[tuple[Source, np.ndarray]]
    ) -> Iterator[Hit]:
        """Score everyone in the gallery against the person in the query's box."""


def checked_box(box: Sequence[float], image: np.ndarray) -> np.ndarray:
    """Return ``box`` clipped to the image, or refuse one with nothing inside it."""
    height, width = image.shape[:2]
    if np.shape(box) != (4,):
        raise UserError(f"The query's box is {box}. Give four numbers: x1, y1, x2, y2.")
    kept = np.array(box, dtype=float).clip(0, [width, height] * 2)
    if not (kept[2:] - kept[:2] >= 1).all():
        corners = " ".join(f"{value:g}" for value in box)
        raise UserError(
            f"The box {corners} is empty or outside the query image, which is {width}x{height}. "
            "Give its corners in pixels, as x1 y1 x2 y2."
        )
    return kept


def _readable(images: dict[Source, ImageLike]) -> Iterator[tuple[Source, np.ndarray]]:
    skipped = 0
    for source, image in tqdm(images.items(), "Searching", unit="image", delay=2, mininterval=1):
        try:
            yield source, pixels_of(image)
        except UserError as error:
            logger.warning(f"{error} Skipped.")
            skipped += 1
    if skipped == len(images):
        raise UserError("No image in the gallery can be read. Give other images.")


def _check_type(image: object) -> None:
    if not isinstance(image, str | os.PathLike | np.ndarray):
        raise UserError(f"An image is a {type(image).__name__}. Give a path or a BGR array.")


def pixels_of(image: ImageLike) -> np.ndarray:
    _check_type(image)
    pixels = as_bgr(image) if isinstance(image, np.ndarray) else read_image(image)
    height, width = pixels.shape[:2]
    if max(height, width) > _MAX_ASPECT * min(height, width):  # it would be resized to nothing
        name = "An array" if isinstance(image, np.ndarray) else image
        raise UserError(f"{name} is {width}x{height}, too thin to show a person.")
    return pixels


def _gallery_images(gallery: ImageLike | Iterable[ImageLike]) -> dict[Source, ImageLike]:
    """Map each hit's possible ``source`` to its image. A file that is named twice counts once."""
    one = isinstance(gallery, str) or not np.iterable(gallery) or getattr(gallery, "ndim", 4) < 4
    items: Iterable[ImageLike] = [gallery] if one else gallery  # type: ignore[assignment, list-item]
    images: dict[Source, ImageLike] = {}
    seen = set()
    for position, item in enumerate(items):
        _check_type(item)
        if isinstance(item, np.ndarray):
            images[position] = as_bgr(item)
            continue
        for path in find_images(item):
            # An earlier search may have left its pictures inside the gallery.
            own_picture = path.name in (HITS_PICTURE, CHOICES_PICTURE) and path != Path(item)
            if not own_picture and (real := path.resolve()) not in seen:
                seen.add(real)
                images[str(path)] = path
    if not images:
        raise UserError(f"The gallery holds no image. Give {', '.join(IMAGE_SUFFIXES)} files.")
    return images


def _tiles(hits: list[Hit], images: dict[Source, ImageLike]) -> Iterator[Tile]:
    for rank, hit in enumerate(hits[:_PICTURED_HITS], start=1):
        caption = f"{rank}.  {hit.score:.2f}\n{Path(str(hit.source)).name}"
        yield pixels_of(images[hit.source]), hit.box, caption
