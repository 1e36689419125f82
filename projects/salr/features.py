"""Features of crops.

A feature is any callable from a list of BGR uint8 crops, of any sizes, to a list of (n, d)
arrays. Each array is a block, which gets a learned distance of its own.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torchvision
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from mmps.errors import UserError
from mmps.model_file import unmatched_weights
from mmps.pretrained import load_pretrained
from mmps.stripes import colour_stripes, converted, in_colour_space, pool_stripes, standardised
from salr.resizing import Size, resize


class PatchHistograms(BaseEstimator):
    """The paper's features: an HSV histogram for each patch of a grid, each summing to 1.

    A crop with fewer rows or columns than the grid has them repeated, so no patch is empty.

    Args:
        root: Take square roots, which gives each patch unit length instead.
    """

    def __init__(self, grid: Size = (8, 3), bins: Sequence[int] = (4, 4, 4), root: bool = False):
        self.grid = grid
        self.bins = bins
        self.root = root

    def __call__(self, crops: Sequence[np.ndarray]) -> list[np.ndarray]:
        histograms = np.stack([self._histograms(crop) for crop in crops])
        return [np.sqrt(histograms) if self.root else histograms]

    def _histograms(self, crop: np.ndarray) -> np.ndarray:
        for axis, cells in enumerate(self.grid):
            if crop.shape[axis] < cells:
                crop = crop.take(_cell_of_each(cells, crop.shape[axis]), axis)
        index = _cell_of_each(crop.shape[0], self.grid[0])[:, None] * self.grid[1]
        index = index + _cell_of_each(crop.shape[1], self.grid[1])
        hsv = converted(crop, "HSV")
        for channel, count in enumerate(self.bins):
            index = index * count + (hsv[..., channel].astype(np.uint16) * count >> 8)
        patches, bins = self.grid[0] * self.grid[1], int(np.prod(self.bins))
        counts = np.bincount(index.ravel(), minlength=patches * bins).reshape(patches, bins)
        return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32).ravel()


class ColourStripes(BaseEstimator):
    """Soft joint colour histograms in stripes, for one of ``mmps.stripes``'s colour spaces."""

    def __init__(self, space: str = "HSV", bins: Sequence[int] = (12, 5, 4), stripes: int = 10):
        self.space = space
        self.bins = bins
        self.stripes = stripes

    def __call__(self, crops: Sequence[np.ndarray]) -> list[np.ndarray]:
        batch = _stacked(crops, (32, 12))
        return [colour_stripes(batch, self.space, tuple(self.bins), self.stripes).numpy()]


class GaussianStripes(BaseEstimator):
    """For each stripe, a Gaussian of its pixels' height, edges and colours, as a matrix log."""

    def __init__(self, stripes: int = 12):
        self.stripes = stripes

    def __call__(self, crops: Sequence[np.ndarray]) -> list[np.ndarray]:
        batch = _stacked(crops, (64, 24))
        rgb, hsv, ycc, chroma = (
            in_colour_space(batch, s) for s in ("RGB", "HSV", "YCbCr", "chroma")
        )
        grey = rgb.mean(dim=1, keepdim=True)
        edges = 4 * torch.cat(torch.gradient(grey, dim=(2, 3)), dim=1)
        height = torch.linspace(0, 1, grey.shape[2])[:, None].expand_as(grey)
        parts = [edges.relu(), (-edges).relu(), rgb, hsv[:, 1:], 2 * ycc[:, 1:], chroma[:, :2]]
        # With a constant among them, the second moments hold the mean as well as the covariance.
        pixels = torch.cat([height, *parts, torch.ones_like(grey)], dim=1)
        count = pixels.shape[1]
        moments = pool_stripes((pixels[:, :, None] * pixels[:, None]).flatten(1, 2), self.stripes)
        spread, axes = torch.linalg.eigh(moments.unflatten(-1, (count, count)).double())
        logs = (spread.clamp(min=0) + 1e-4).log()
        matrices = axes * (logs - logs.mean(dim=-1, keepdim=True))[..., None, :] @ axes.mT
        row, column = torch.triu_indices(count, count)
        upper = matrices[..., row, column] * torch.where(row == column, 1, 2**0.5)
        return [upper.flatten(1).float().numpy()]


class NetworkStripes(BaseEstimator):
    """A frozen network's maps in stripes, a block for each. A subclass supplies the network."""

    pretrained: str | None
    size: Size
    stripes: Sequence[int]

    def build(self) -> nn.Module:
        """Return the network, with any weights."""
        raise NotImplementedError

    def outputs(self, images: Tensor) -> Sequence[Tensor]:
        """Return maps (n, C, h, w), tokens (n, t, C) or vectors for RGB images in [0, 1]."""
        raise NotImplementedError

    def load(self, weights: dict[str, Tensor] | None = None) -> None:
        """Build the network, from ``weights`` or else from ``pretrained``."""
        network = self.build()
        if weights is not None:
            if unmatched := unmatched_weights(network, weights):
                raise UserError(f"The model lacks its features' weights, such as {unmatched[0]}.")
            network.load_state_dict(weights, strict=False)
        elif self.pretrained is not None:
            load_pretrained(network, self.pretrained)
        self.network_ = network.to(memory_format=torch.channels_last)
        self.network_.eval()

    @torch.no_grad()
    def __call__(self, crops: Sequence[np.ndarray]) -> list[np.ndarray]:
        if not hasattr(self, "network_"):
            self.load()
        blocks = []
        for index, output in enumerate(
            self.outputs(in_colour_space(_stacked(crops, self.size), "RGB"))
        ):
            if output.ndim == 4:
                output = pool_stripes(output, self.stripes[min(index, len(self.stripes) - 1)])
            elif output.ndim == 3:
                output = output.mean(dim=1)
            blocks.append((output.sign() * output.abs().sqrt()).flatten(1).numpy())
        return blocks


class ResNetStripes(NetworkStripes):
    """ResNet-50's second and third stages. Later ones know objects, but have forgotten colour."""

    def __init__(
        self,
        pretrained: str | None = "timm/resnet50.tv_in1k",
        size: Size = (128, 48),
        stripes: Sequence[int] = (10, 6),
    ):
        self.pretrained = pretrained
        self.size = size
        self.stripes = stripes

    def build(self) -> nn.Module:
        layers = list(torchvision.models.resnet50().named_children())
        return nn.ModuleDict(dict(layers[: 5 + len(self.stripes)]))

    def outputs(self, images: Tensor) -> list[Tensor]:
        maps = [standardised(images)]
        for layer in self.network_.children():
            maps.append(layer(maps[-1]))
        return maps[-len(self.stripes) :]


def _stacked(crops: Sequence[np.ndarray], size: Size) -> np.ndarray:
    return np.stack([resize(crop, size, smooth=True) for crop in crops])


def _cell_of_each(pixels: int, cells: int) -> np.ndarray:
    """Return the cell that holds the centre of each pixel."""
    return (2 * np.arange(pixels) + 1) * cells // (2 * pixels)
