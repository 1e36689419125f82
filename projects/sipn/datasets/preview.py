"""Training samples as the dataset's own pipeline gives them."""

import colorsys
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.structures.bbox import get_box_tensor
from PIL import Image, ImageDraw, ImageFont

from mmps.files import atomic_path
from sipn.datasets.records import UNLABELLED, Scene

_COLUMNS, _ROWS, _GAP = 3, 4, 6
_DRAWS = 5  # of a random resize


def training_scales(dataset: Any, scenes: list[Scene]) -> list[float]:
    """Return by how much the pipeline usually enlarges each scene. A crop or mosaic may differ."""
    # Frames of one shape come out the same size, so a few go through the pipeline.
    shapes = [scene.size or (1, 1) for scene in scenes]
    examples = {round(width / height, 1): n for n, (width, height) in enumerate(shapes)}
    heights = {}
    for aspect, index in examples.items():
        samples = [dataset[index]["data_samples"] for _ in range(_DRAWS)]
        heights[aspect] = np.median([s.scale_factor[1] for s in samples]) * shapes[index][1]
    return [heights[round(width / height, 1)] / height for width, height in shapes]


def draw_samples(path: Path, dataset: Any) -> None:
    """Save a sheet of samples. A person keeps one colour and number throughout."""
    picks = np.unique(np.linspace(0, len(dataset) - 1, _COLUMNS * _ROWS).astype(int))
    numbers: dict[int, int] = {}
    tiles = [_tile(dataset[int(index)], numbers) for index in picks]
    width, height = np.max([tile.size for tile in tiles], axis=0) + _GAP
    sheet = Image.new("RGB", (_COLUMNS * width, -(-len(tiles) // _COLUMNS) * height), "white")
    for n, tile in enumerate(tiles):
        sheet.paste(tile, (n % _COLUMNS * width, n // _COLUMNS * height))
    with atomic_path(path) as partial:
        sheet.save(partial, compress_level=1)


def _tile(packed: dict[str, Any], numbers: dict[int, int]) -> Image.Image:
    tile = Image.fromarray(packed["inputs"].flip(0).permute(1, 2, 0).byte().numpy())
    sample, draw = packed["data_samples"], ImageDraw.Draw(tile)
    font = ImageFont.load_default(max(tile.height // 30, 11))

    def mark(box: list[float], text: str, colour: Any) -> None:
        draw.rectangle(box, outline=colour, width=2)
        draw.text((box[0] + 3, box[1] + 2), text, colour, font, stroke_width=1, stroke_fill="black")

    for box in get_box_tensor(sample.ignored_instances.bboxes).tolist():
        mark(box, "ignored", "silver")
    people = sample.gt_instances
    boxes = get_box_tensor(people.bboxes).tolist()
    for box, key in zip(boxes, people.person_keys.tolist(), strict=True):
        if key == UNLABELLED:
            mark(box, "?", "white")
        else:
            number = numbers.setdefault(key, len(numbers) + 1)
            hue = colorsys.hsv_to_rgb(number * 0.618 % 1, 0.8, 255)
            mark(box, str(number), tuple(map(int, hue)))
    return tile
