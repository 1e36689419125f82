"""Finding a person in paths and arrays."""

import heapq
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmps.errors import UserError
from mmps.files import PathLike, writable_folder
from mmps.images import IMAGE_SUFFIXES, as_bgr, find_images, read_image
from sipn.evaluation.predictions import Detections
from sipn.search.hits import Hit, write_hits
from sipn.search.network import Network
from sipn.search.pictures import Tile, draw_choices, draw_hits
from sipn.search.query import at_scene_scale, checked_box, looks_like_a_crop

HITS_FILE, HITS_PICTURE, CHOICES_PICTURE = "hits.json", "hits.png", "choices.png"
_PICTURED_HITS = 20
_MAX_ASPECT = 100

ImageLike = PathLike | np.ndarray

logger = logging.getLogger(__name__)


class PersonSearchInferencer:
    """Searches images with a trained model. An image is a path, or a BGR array as OpenCV reads.

    Args:
        model: A model file or a checkpoint.
        device: Such as ``cpu`` or ``cuda:1``. The default is CUDA where there is one.
    """

    def __init__(self, model: PathLike, device: str | None = None) -> None:
        self._network = Network(model, device)

    def detect(self, image: ImageLike) -> Detections:
        """Return the boxes, scores and embeddings of the people in an image."""
        return self._network(_pixels(image))[0]

    def embed(self, image: ImageLike, box: Sequence[float]) -> np.ndarray:
        """Return the unit embedding of the person in a box. Compare two by their dot product."""
        pixels, network = _pixels(image), self._network
        scene, corners = at_scene_scale(
            pixels, checked_box(box, pixels), network.frame_size, network.person_height
        )
        return network(scene, corners[None])[1][0]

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
        pixels = _pixels(query)
        if box is None:
            box = self._only_person(pixels, folder)
        found = self._compare(self.embed(pixels, box), images)
        hits = heapq.nlargest(top_k, found, key=lambda hit: hit.score)
        if folder is not None:
            write_hits(folder / HITS_FILE, hits)
            asked = (pixels, checked_box(box, pixels).tolist(), "query")
            draw_hits(folder / HITS_PICTURE, itertools.chain([asked], _tiles(hits, images)))
        return hits

    def _only_person(self, image: np.ndarray, folder: Path | None) -> list[float]:
        height, width = image.shape[:2]
        if looks_like_a_crop(image):
            return [0, 0, width, height]
        boxes = self.detect(image).boxes
        if len(boxes) == 1:
            return boxes[0].tolist()
        if not len(boxes):
            raise UserError(
                f"Nobody was found in the query image, which is {width}x{height}. "
                "Give the person's box with --box X1 Y1 X2 Y2."
            )
        boxes, shown = boxes[boxes[:, 0].argsort()], ""
        if folder is not None:
            draw_choices(folder / CHOICES_PICTURE, image, boxes)
            shown = f" They are numbered in {folder / CHOICES_PICTURE}."
        choices = "".join(
            f"\n  {number}: --box " + " ".join(f"{value:.0f}" for value in box)
            for number, box in enumerate(boxes, start=1)
        )
        raise UserError(f"The query image holds {len(boxes)} people.{shown} Choose one:{choices}")

    def _compare(self, query: np.ndarray, images: dict[str | int, ImageLike]) -> Iterator[Hit]:
        skipped = 0
        for source, image in tqdm(
            images.items(), "Searching", unit="image", delay=2, mininterval=1
        ):
            try:
                pixels = _pixels(image)
            except UserError as error:
                logger.warning(f"{error} Skipped.")
                skipped += 1
                continue
            people = self.detect(pixels)
            for box, score in zip(people.boxes.tolist(), people.embeddings @ query, strict=True):
                yield Hit(source, [round(value, 2) for value in box], float(score))
        if skipped == len(images):
            raise UserError("No image in the gallery can be read. Give other images.")


def _check_type(image: object) -> None:
    if not isinstance(image, str | os.PathLike | np.ndarray):
        raise UserError(f"An image is a {type(image).__name__}. Give a path or a BGR array.")


def _pixels(image: ImageLike) -> np.ndarray:
    _check_type(image)
    pixels = as_bgr(image) if isinstance(image, np.ndarray) else read_image(image)
    height, width = pixels.shape[:2]
    if max(height, width) > _MAX_ASPECT * min(height, width):  # it would be resized to nothing
        name = "An array" if isinstance(image, np.ndarray) else image
        raise UserError(f"{name} is {width}x{height}, too thin to show a person.")
    return pixels


def _gallery_images(gallery: ImageLike | Iterable[ImageLike]) -> dict[str | int, ImageLike]:
    """Map each hit's possible ``source`` to its image. A file that is named twice counts once."""
    one = isinstance(gallery, str) or not np.iterable(gallery) or getattr(gallery, "ndim", 4) < 4
    items: Iterable[ImageLike] = [gallery] if one else gallery  # type: ignore[assignment, list-item]
    images: dict[str | int, ImageLike] = {}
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


def _tiles(hits: list[Hit], images: dict[str | int, ImageLike]) -> Iterator[Tile]:
    for rank, hit in enumerate(hits[:_PICTURED_HITS], start=1):
        caption = f"{rank}.  {hit.score:.2f}\n{Path(str(hit.source)).name}"
        yield _pixels(images[hit.source]), hit.box, caption
