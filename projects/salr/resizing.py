"""Resizing crops: (h, w, 3) uint8 arrays. A size is (height, width)."""

import functools

import numpy as np
from PIL import Image

Size = tuple[int, int]


def scaled(size: tuple[int, ...], scale: float) -> Size:
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def resize(crop: np.ndarray, size: Size, smooth: bool = False) -> np.ndarray:
    """Shrink by area averaging, and enlarge bilinearly or, if ``smooth``, bicubically."""
    height, width = crop.shape[:2]
    rows, columns = min(size[0], height), min(size[1], width)
    if (rows, columns) != (height, width):
        shorter = _area_weights(rows, height) @ crop.reshape(height, -1).astype(np.float32)
        smaller = _area_weights(columns, width) @ shorter.reshape(rows, width, 3)
        crop = (smaller + 0.5).astype(np.uint8)
    if (rows, columns) != tuple(size):
        kernel = Image.Resampling.BICUBIC if smooth else Image.Resampling.BILINEAR
        crop = np.asarray(Image.fromarray(crop).resize((size[1], size[0]), kernel))
    return crop


@functools.lru_cache(2048)
def _area_weights(new: int, old: int) -> np.ndarray:
    """Return how much of each new pixel each old one covers. Pillow's box filter only rounds."""
    edges = np.linspace(0, old, new + 1)[:, None]
    covered = np.diff((edges - np.arange(old)).clip(0, 1), axis=0)
    return (covered * new / old).astype(np.float32)
