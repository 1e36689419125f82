"""Pictures of a search. Images come in as BGR arrays."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmps.files import atomic_path

_TILE = (150, 250)
_CAPTION_HEIGHT = 40
_GAP = 8
_COLUMNS = 6
_QUERY_COLOUR, _HIT_COLOUR = "#ffb000", "#00b4ff"

Tile = tuple[np.ndarray, Sequence[float], str]  # an image, a box in it, and a caption


def draw_hits(path: Path, tiles: Iterable[Tile]) -> None:
    """Save a sheet of people in their surroundings: the query first, and then its hits."""
    drawn = [_tile(*tile, _HIT_COLOUR if n else _QUERY_COLOUR) for n, tile in enumerate(tiles)]
    step_x, step_y = _TILE[0] + _GAP, _TILE[1] + _CAPTION_HEIGHT + _GAP
    # The query has a column to itself.
    per_row = _COLUMNS - 1
    places = [(0, 0)] + [(1 + n % per_row, n // per_row) for n in range(len(drawn) - 1)]
    columns, rows = np.max(places, axis=0) + 1
    sheet = Image.new("RGB", (columns * step_x + _GAP, rows * step_y + _GAP), "white")
    for tile, (column, row) in zip(drawn, places, strict=True):
        sheet.paste(tile, (_GAP + column * step_x, _GAP + row * step_y))
    _save(sheet, path)


def draw_choices(path: Path, image: np.ndarray, boxes: np.ndarray) -> None:
    """Save the image with its people boxed and numbered from 1."""
    picture = _picture(image)
    draw, unit = ImageDraw.Draw(picture), max(picture.height // 300, 2)
    font = ImageFont.load_default(8 * unit)
    for number, box in enumerate(boxes.tolist(), start=1):
        draw.rectangle(box, outline=_QUERY_COLOUR, width=unit)
        corner = (box[0] + unit, max(box[1] - 10 * unit, 0))
        draw.text(corner, str(number), "white", font, stroke_width=unit, stroke_fill="black")
    _save(picture, path)


def _tile(image: np.ndarray, box: Sequence[float], caption: str, colour: str) -> Image.Image:
    corners = np.reshape(box, (2, 2))
    half = np.array(_TILE) * max(0.62 * ((corners[1] - corners[0]) / _TILE).max(), 0.02)
    view = np.round([corners.mean(axis=0) - half, corners.mean(axis=0) + half])
    tile = Image.new("RGB", (_TILE[0], _TILE[1] + _CAPTION_HEIGHT), "white")
    tile.paste(_picture(image).crop(tuple(view.ravel())).resize(_TILE))
    draw = ImageDraw.Draw(tile)
    outline = (corners - view[0]) / (view[1] - view[0]) * _TILE
    draw.rectangle(outline.ravel().tolist(), outline=colour, width=2)
    caption = caption.encode("ascii", "backslashreplace").decode()  # the font has little else
    lines = [line if len(line) <= 21 else "..." + line[-19:] for line in caption.split("\n")]
    draw.text((0, _TILE[1] + 4), "\n".join(lines), "black", ImageFont.load_default(13))
    return tile


def _picture(image: np.ndarray) -> Image.Image:
    return Image.frombytes("RGB", image.shape[1::-1], image.tobytes(), "raw", "BGR")


def _save(picture: Image.Image, path: Path) -> None:
    with atomic_path(path) as partial:
        picture.save(partial, compress_level=1)
