"""Describing a person by horizontal stripes, which a change of viewpoint leaves in place."""

import numpy as np
import torch
from torch import Tensor

from mmps.images import as_picture

_IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
_FOREGROUND_WIDTH = 0.25  # the standard deviation across a crop, as a share of its width


def pool_stripes(maps: Tensor, stripes: int) -> Tensor:
    """Average (n, C, h, w) maps in soft stripes that favour the middle, giving (n, stripes, C)."""
    y, x, centres = ((torch.arange(n) + 0.5) / n for n in (*maps.shape[2:], stripes))
    down = -2 * ((y - centres[:, None]) * stripes) ** 2
    across = -0.5 * ((x - 0.5) / _FOREGROUND_WIDTH) ** 2
    weights = (down[:, :, None] + across).flatten(1).softmax(dim=1)
    return weights.to(maps) @ maps.flatten(2).mT


def converted(pixels: np.ndarray, mode: str) -> np.ndarray:
    """Convert (..., 3) BGR bytes to the bytes of one of Pillow's three-channel modes."""
    strip = as_picture(pixels.reshape(1, -1, 3))
    return np.array(strip.convert(mode)).reshape(pixels.shape)


def in_colour_space(crops: np.ndarray, space: str) -> Tensor:
    """Convert (n, h, w, 3) BGR bytes to (n, 3, h, w) in [0, 1]: RGB, HSV, YCbCr or chroma."""
    if space == "chroma":  # red and green as shares of the light, stretched, and the light
        rgb = in_colour_space(crops, "RGB") + 0.033
        light = rgb.sum(dim=1)
        red, green = (rgb[:, channel] / light - 1 / 3 for channel in (0, 1))
        return torch.stack([2.5 * red + 0.5, 4 * green + 0.5, light / 3.1], dim=1).clamp(0, 1)
    return torch.from_numpy(converted(crops, space)).permute(0, 3, 1, 2) / 255


def standardised(images: Tensor) -> Tensor:
    """Normalise RGB images in [0, 1] as ImageNet networks expect."""
    return (images - _IMAGENET[0]) / _IMAGENET[1]


def colour_stripes(crops: np.ndarray, space: str, bins: tuple[int, ...], stripes: int) -> Tensor:
    """Return square-rooted joint histograms, (n, stripes * bins), of (n, h, w, 3) BGR bytes.

    A pixel is shared between its nearest bins, since a tiny crop has too few to fill them.
    """
    shares = []
    channels = in_colour_space(crops, space).unbind(1)
    for index, (values, count) in enumerate(zip(channels, bins, strict=True)):
        is_hue = space == "HSV" and index == 0
        gap = (values[:, None] * (count - (not is_hue)) - torch.arange(count)[:, None, None]).abs()
        shares.append((1 - (torch.minimum(gap, count - gap) if is_hue else gap)).clamp(min=0))
    joint = shares[0][:, :, None, None] * shares[1][:, None, :, None] * shares[2][:, None, None]
    return pool_stripes(joint.flatten(1, 3), stripes).flatten(1).sqrt()
