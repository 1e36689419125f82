"""The pictures that a search starts from."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.images import as_bgr, read_image
from mmps.search.times import parse_time
from mmps.video import frame_at, is_video

_MAX_ASPECT = 100

ImageLike: TypeAlias = PathLike | np.ndarray
Picture = tuple[np.ndarray, list[float]]  # an image, and the box of the person in it


@dataclass(frozen=True, eq=False)
class Query:
    """One picture of the person.

    Attributes:
        image: A frame, a tight crop or a video.
        box: The person's x1, y1, x2, y2. A crop, or a frame with one person, needs none.
        at: The moment in a video, as seconds or as ``H:MM:SS``.
    """

    image: ImageLike
    box: Sequence[float] | None = None
    at: float | str | None = None

    def pixels(self) -> np.ndarray:
        check_type(self.image)
        if isinstance(self.image, np.ndarray) or not is_video(self.image):
            if self.at is not None:
                raise UserError("The query is an image, which has no time. Leave out --at.")
            return pixels_of(self.image)
        if self.at is None:
            raise UserError(f"The query {self.image} is a video. Give the moment with --at TIME.")
        return pixels_of(frame_at(self.image, parse_time(self.at)))


def as_queries(
    query: ImageLike | Query | Sequence[ImageLike | Query],
    box: Sequence[float] | None,
    at: float | str | None,
) -> list[Query]:
    if not isinstance(query, Query | list | tuple):
        return [Query(query, box, at)]
    if box is not None or at is not None:
        raise UserError("Give each picture its own box and time, as Query(image, box, at).")
    if not query:
        raise UserError("There is no query. Give a picture of the person.")
    several = [query] if isinstance(query, Query) else query
    return [one if isinstance(one, Query) else Query(one) for one in several]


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


def cut_out(image: np.ndarray, box: Sequence[float]) -> np.ndarray:
    """Return a copy of what is in a box, a pixel at least."""
    corners = np.add(box, 0.5).astype(int)
    x1, y1 = corners[:2].clip(0, np.subtract(image.shape[1::-1], 1))
    return image[y1 : max(corners[3], y1 + 1), x1 : max(corners[2], x1 + 1)].copy()


def check_type(image: object) -> None:
    if not isinstance(image, str | os.PathLike | np.ndarray):
        raise UserError(f"An image is a {type(image).__name__}. Give a path or a BGR array.")


def pixels_of(image: ImageLike) -> np.ndarray:
    check_type(image)
    pixels = as_bgr(image) if isinstance(image, np.ndarray) else read_image(image)
    check_shape(pixels, "An array" if isinstance(image, np.ndarray) else image)
    return pixels


def check_shape(pixels: np.ndarray, name: PathLike) -> None:
    height, width = pixels.shape[:2]
    if max(height, width) > _MAX_ASPECT * min(height, width):  # it would be resized to nothing
        raise UserError(f"{name} is {width}x{height}, too thin to show a person.")
