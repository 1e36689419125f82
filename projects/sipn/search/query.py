"""The query: checking its box, and showing a cut-out person to the network at a person's size."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from mmps.errors import UserError
from sipn.datasets.records import People

_BACKGROUND = (104, 116, 124)  # ImageNet's mean colour, in BGR


def checked_box(box: Sequence[float], image: np.ndarray) -> np.ndarray:
    """Return ``box`` clipped to the image, or refuse one with nothing inside it."""
    height, width = image.shape[:2]
    if np.shape(box) != (4,):
        raise UserError(f"The query's box is {box}. Give four numbers: x1, y1, x2, y2.")
    kept = People(np.array([box], dtype=float), np.zeros(1)).clipped((width, height)).boxes
    if not len(kept) or (kept[0, 2:] - kept[0, :2]).min() < 1:
        corners = " ".join(f"{value:g}" for value in box)
        raise UserError(
            f"The box {corners} is empty or outside the query image, which is {width}x{height}. "
            "Give its corners in pixels, as x1 y1 x2 y2."
        )
    return kept[0]


def looks_like_a_crop(image: np.ndarray) -> bool:
    """Say whether an image is taller than any camera frame, or upright and too narrow for one."""
    height, width = image.shape[:2]
    return height >= 1.9 * width or (height >= 1.2 * width and width < 320)


def at_scene_scale(
    image: np.ndarray, box: np.ndarray, frame_size: tuple[int, int], person_height: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return a scene as it is, and a cut-out pasted into a frame at ``person_height``.

    The pipeline would enlarge a cut-out to a frame's size, far past any person it has seen.
    """
    size = box[2:] - box[:2]
    height, width = image.shape[:2]
    if size.prod() < width * height / 4 and size[1] < 0.9 * height:
        return image, box
    scale = person_height / size[1]
    shrunk = np.maximum(np.round(np.array([width, height]) * scale), 1)
    box = box * np.tile(shrunk / (width, height), 2)
    corner = np.round((np.array(frame_size) - box[:2] - box[2:]) / 2)
    frame = Image.new("RGB", frame_size, _BACKGROUND)
    patch = Image.fromarray(image).resize((int(shrunk[0]), int(shrunk[1])))
    frame.paste(patch, (int(corner[0]), int(corner[1])))
    return np.array(frame), box + np.tile(corner, 2)
