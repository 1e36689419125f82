"""Packs the people of several frames into one picture.

People fill a twentieth of a street camera's frame, and a step costs the same for every pixel.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.registry import FUNCTIONS
from mmengine.structures import InstanceData
from torch import Tensor

from sipn.boxes import area, shared_area

_STEP = 32  # few sizes, since a CPU compiles its kernels anew for each
_WHOLE = 0.8  # a person of whom less is in a window is ignored there

Packed = dict[str, Any]


class Layout(NamedTuple):
    """A picture's width and height, each piece's upper left corner, and the gaps as boxes."""

    size: tuple[int, int]
    corners: np.ndarray
    gaps: np.ndarray


@FUNCTIONS.register_module()
def collage(
    batch: Sequence[Packed],
    margin: tuple[float, float] = (0.03, 0.25),
    backgrounds: float = 0.25,
    uncut: float = 0.3,
) -> dict[str, list]:
    """Collate ``PackPersonSearchInputs``'s frames into one picture that shows all their people.

    Nothing is resized. Random parts of the frames fill the gaps.

    Args:
        margin: The least and the most of the scene to keep on each side of a person, as a share
            of their height.
        backgrounds: The chance that a frame also gives a window at a random place. An empty
            frame always does.
        uncut: The chance that a frame is shown whole. Scenery that is never seen as background
            is later taken for people.
    """
    frames, windows = zip(
        *(
            (frame, window)
            for frame in batch
            for window in _windows(frame, margin, backgrounds, uncut)
        ),
        strict=True,
    )
    sizes = [window[2:] - window[:2] for window in windows]
    (width, height), corners, gaps = arrange(sizes)
    pieces = list(zip(frames, windows, corners, strict=True))
    for gap in gaps:
        frame = batch[np.random.randint(len(batch))]
        pieces.append((frame, _anywhere(frame, gap[2:] - gap[:2]), gap[:2]))

    picture = batch[0]["inputs"].new_zeros(3, height, width)
    people, keys, ignored = [], [], []
    for frame, window, (left, top) in pieces:
        x1, y1, x2, y2 = window
        picture[:, top : top + y2 - y1, left : left + x2 - x1] = frame["inputs"][:, y1:y2, x1:x2]
        sample, shift = frame["data_samples"], np.tile([left - x1, top - y1], 2)
        own = _boxes(sample.gt_instances)
        boxes = np.concatenate([own, _boxes(sample.ignored_instances)])
        seen = shared_area(boxes, window)
        whole = (seen > _WHOLE * area(boxes)) & (np.arange(len(boxes)) < len(own))
        moved = boxes.clip([x1, y1, x1, y1], [x2, y2, x2, y2]) + shift
        people.append(moved[whole])
        keys.append(sample.gt_instances.person_keys.numpy()[whole[: len(own)]])
        ignored.append(moved[~whole & (seen > 0)])

    shape = (height, width)
    sample = DetDataSample(metainfo={"img_shape": shape, "ori_shape": shape})
    sample.gt_instances = _instances(people, person_keys=torch.from_numpy(np.concatenate(keys)))
    sample.ignored_instances = _instances(ignored)
    return {"inputs": [picture], "data_samples": [sample]}


def arrange(sizes: Sequence[np.ndarray]) -> Layout:
    """Pack rectangles of (width, height) into a picture that wastes little."""
    widths, heights = np.transpose(sizes)
    side = np.sqrt(widths @ heights)
    tried = {_rounded_up(max(widths.max(), side * stretch)) for stretch in np.linspace(0.7, 1.6, 8)}
    layouts = (_arranged(sizes, width) for width in sorted(tried))
    return min(layouts, key=lambda layout: np.prod(layout.size))


def _arranged(sizes: Sequence[np.ndarray], width: int) -> Layout:
    """Put each rectangle, tallest first, into the highest gap that fits it."""
    heights = np.array([height for _, height in sizes])
    gaps, corners = [(0, 0, width, heights.sum() + _STEP)], np.zeros((len(sizes), 2), int)
    for index in np.argsort(-heights, kind="stable"):
        w, h = sizes[index]
        fitting = (gap for gap in gaps if gap[2] - gap[0] >= w and gap[3] - gap[1] >= h)
        x1, y1, x2, y2 = chosen = min(fitting, key=lambda gap: gap[1])
        gaps.remove(chosen)
        gaps += [(x1 + w, y1, x2, y1 + h), (x1, y1 + h, x2, y2)]
        corners[index] = x1, y1
    height = _rounded_up((corners[:, 1] + heights).max())
    left = np.minimum(gaps, [width, height] * 2)
    return Layout((width, height), corners, left[area(left) > 0])


def _windows(
    frame: Packed, margin: tuple[float, float], backgrounds: float, uncut: float
) -> list[np.ndarray]:
    boxes, size = _boxes(frame["data_samples"].gt_instances), _size(frame)
    if np.random.random() < uncut:
        return [np.hstack([(0, 0), size])]
    boxes = boxes[area(boxes) > 0]
    room = np.random.uniform(*margin, boxes.shape) * (boxes[:, 3:] - boxes[:, 1:2])
    grown = np.hstack([np.floor(boxes[:, :2] - room[:, :2]), np.ceil(boxes[:, 2:] + room[:, 2:])])
    grown = grown.clip(0, np.tile(size, 2)).astype(int)
    windows = _joined(grown[area(grown) > 0])
    if not windows or np.random.random() < backgrounds:
        windows.append(
            _anywhere(frame, np.ceil(size * np.random.uniform(0.15, 0.35, 2)).astype(int))
        )
    return windows


def _joined(windows: np.ndarray) -> list[np.ndarray]:
    """Join windows that overlap, so that a crowd never costs more than its frame."""
    apart = windows[:0]
    for window in windows:
        while (touching := shared_area(apart, window) > 0).any():
            group, apart = np.vstack([apart[touching], window]), apart[~touching]
            window = np.hstack([group[:, :2].min(axis=0), group[:, 2:].max(axis=0)])
        apart = np.vstack([apart, window])
    return list(apart)


def _anywhere(frame: Packed, size: np.ndarray) -> np.ndarray:
    size = np.minimum(size, _size(frame))
    corner = np.random.randint(_size(frame) - size + 1)
    return np.hstack([corner, corner + size])


def _size(frame: Packed) -> np.ndarray:
    return np.array(frame["inputs"].shape[:0:-1])


def _boxes(instances: InstanceData) -> np.ndarray:
    return get_box_tensor(instances.bboxes).numpy()


def _instances(boxes: list[np.ndarray], **fields: Tensor) -> InstanceData:
    joined = torch.from_numpy(np.concatenate(boxes)).float()
    return InstanceData(bboxes=joined, labels=torch.zeros(len(joined), dtype=torch.long), **fields)


def _rounded_up(length: float) -> int:
    return int(np.ceil(length / _STEP)) * _STEP
