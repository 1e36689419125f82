"""Horizontal stripes of a sampled person, weighted towards the middle, where the person is."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Centres of soft bins, in natural logarithms: of lightness, and of a ratio between channels.
_LIGHTNESS, _LIGHTNESS_WIDTH = (-1.1, -0.4, 0.3, 0.9), 0.5
_RATIOS, _RATIO_WIDTH = (-0.25, -0.07, 0.07, 0.25), 0.1
COLOUR_BINS = len(_LIGHTNESS) * len(_RATIOS) ** 2

_DARK = 8  # added to levels, since a ratio of two near zero is noise
_USUAL_LIGHTNESS, _USUAL_CONTRAST = 4.4, 0.7
_EXPOSURE_UNDONE = 0.75  # not all of it, or white clothes would be black ones in the sun


def middle_of_rows(sampled: Tensor) -> Tensor:
    """Average (R, C, h, w) into (R, C, h, 1), under a bell that falls to a tenth at the sides."""
    width = int(sampled.shape[3])
    across = (torch.arange(width, device=sampled.device) * 2 + 1) / width - 1
    return (sampled * (-3 * across**2).softmax(dim=0).to(sampled.dtype)).sum(dim=3, keepdim=True)


def colour_stripes(pixels: Tensor, stripes: int) -> Tensor:
    """Describe (R, 3, h, w) levels from 0 to 255 by the root of each stripe's colour histogram.

    Each person's exposure and contrast are partly undone first, so that shade changes little.
    ``h`` is a multiple of ``stripes``.
    """
    first, second, third = (pixels.float().clamp(min=0) + _DARK).log().split(1, dim=1)
    lightness = (first + second + third) / 3
    exposure = _mean(lightness)
    contrast = (_mean((lightness - exposure) ** 2) + 0.01).sqrt()
    gain = (_USUAL_CONTRAST / contrast).sqrt()
    lightness = lightness - _EXPOSURE_UNDONE * exposure - (1 - _EXPOSURE_UNDONE) * _USUAL_LIGHTNESS
    shares = _soft_bins(gain * lightness, _LIGHTNESS, _LIGHTNESS_WIDTH)
    for ratio in (first - second, third - (first + second) / 2):
        bins = _soft_bins(gain * ratio, _RATIOS, _RATIO_WIDTH)
        shares = (shares[:, :, None] * bins[:, None]).flatten(1, 2)
    histograms = F.avg_pool2d(middle_of_rows(shares), (int(pixels.shape[2]) // stripes, 1))
    return (histograms.flatten(1) + 1e-4).sqrt()


def _mean(values: Tensor) -> Tensor:
    return middle_of_rows(values).mean(dim=2, keepdim=True)


def _soft_bins(values: Tensor, centres: tuple[float, ...], width: float) -> Tensor:
    distances = (values - values.new_tensor(centres)[:, None, None]) / width
    # The floor keeps products of shares clear of subnormal numbers, which are slow.
    return (-(distances**2)).softmax(dim=1).clamp(min=1e-6)
