"""The query: showing a cut-out person to the network at a person's size."""

import numpy as np
from PIL import Image

_BACKGROUND = (104, 116, 124)  # ImageNet's mean colour, in BGR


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
