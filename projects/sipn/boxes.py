"""Geometry on arrays of boxes, which are corners along the last axis."""

import numpy as np


def corners(boxes: np.ndarray | list) -> np.ndarray:
    """Turn rows of x, y, w, h into corners, as floats: small integer types overflow in x + w."""
    rows = np.array(boxes, dtype=float).reshape(-1, 4)
    with np.errstate(over="ignore", invalid="ignore"):  # a box that is no number is dropped later
        rows[:, 2:] += rows[:, :2]
    return rows


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def shared_area(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    return sides[..., 0] * sides[..., 1]


def paired_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    shared = shared_area(a, b)
    return shared / np.maximum(area(a) + area(b) - shared, 1e-12)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n, m) IoUs of two sets of boxes."""
    return paired_iou(first[:, None].astype(float), second[None].astype(float))
