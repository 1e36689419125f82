"""Pictures of a search. Images come in as BGR arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmps.files import atomic_path
from mmps.images import as_picture

QUERY_COLOUR, HIT_COLOUR = "#ffb000", "#00b4ff"
_CLOSE_UP, _SCENE = (150, 250), (640, 360)
_CAPTION_HEIGHT = 40
_GAP = 8
_COLUMNS = 6

Tile = tuple[Image.Image | None, str]  # a close-up, if there is one, and a caption


def close_up(image: np.ndarray, box: Sequence[float], colour: str) -> Image.Image:
    """Return a boxed person with a little of their surroundings."""
    corners = np.reshape(box, (2, 2))
    half = np.array(_CLOSE_UP) * max(0.62 * ((corners[1] - corners[0]) / _CLOSE_UP).max(), 0.02)
    view = np.round([corners.mean(axis=0) - half, corners.mean(axis=0) + half])
    picture = as_picture(image).crop(tuple(view.ravel())).resize(_CLOSE_UP)
    return _boxed(picture, (corners - view[0]) / (view[1] - view[0]), colour)


def scene(image: np.ndarray, box: Sequence[float], colour: str) -> Image.Image:
    """Return the whole image, made small, with the person boxed."""
    picture = as_picture(image)
    picture.thumbnail(_SCENE)
    return _boxed(picture, np.reshape(box, (2, 2)) / image.shape[1::-1], colour)


def draw_hits(path: Path, query: Tile, hits: Sequence[Tile]) -> None:
    """Save a sheet of close-ups, on which the query has a column to itself."""
    step_x, step_y = _CLOSE_UP[0] + _GAP, _CLOSE_UP[1] + _CAPTION_HEIGHT + _GAP
    per_row = _COLUMNS - 1
    places = [(0, 0)] + [(1 + n % per_row, n // per_row) for n in range(len(hits))]
    columns, rows = np.max(places, axis=0) + 1
    sheet = Image.new("RGB", (columns * step_x + _GAP, rows * step_y + _GAP), "white")
    for tile, (column, row) in zip([query, *hits], places, strict=True):
        sheet.paste(_captioned(*tile), (_GAP + column * step_x, _GAP + row * step_y))
    _save(sheet, path)


def draw_choices(path: Path, image: np.ndarray, boxes: np.ndarray) -> None:
    """Save the image with its people boxed and numbered from 1."""
    picture = as_picture(image)
    draw, unit = ImageDraw.Draw(picture), max(picture.height // 300, 2)
    font = ImageFont.load_default(8 * unit)
    for number, box in enumerate(boxes.tolist(), start=1):
        draw.rectangle(box, outline=QUERY_COLOUR, width=unit)
        corner = (box[0] + unit, max(box[1] - 10 * unit, 0))
        draw.text(corner, str(number), "white", font, stroke_width=unit, stroke_fill="black")
    _save(picture, path)


def _boxed(picture: Image.Image, shares: np.ndarray, colour: str) -> Image.Image:
    """Draw a box whose two corners are shares of the picture's size."""
    corners = np.sort(shares, axis=0) * picture.size
    ImageDraw.Draw(picture).rectangle(corners.ravel().tolist(), outline=colour, width=2)
    return picture


def _captioned(picture: Image.Image | None, caption: str) -> Image.Image:
    tile = Image.new("RGB", (_CLOSE_UP[0], _CLOSE_UP[1] + _CAPTION_HEIGHT), "white")
    tile.paste(picture or Image.new("RGB", _CLOSE_UP, "lightgrey"))
    caption = caption.encode("ascii", "backslashreplace").decode()  # the font has little else
    lines = [line if len(line) <= 21 else "..." + line[-19:] for line in caption.split("\n")]
    font = ImageFont.load_default(13)
    ImageDraw.Draw(tile).text((0, _CLOSE_UP[1] + 4), "\n".join(lines), "black", font)
    return tile


def _save(picture: Image.Image, path: Path) -> None:
    with atomic_path(path) as partial:
        picture.save(partial, compress_level=1)
