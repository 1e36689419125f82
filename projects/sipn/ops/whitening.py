"""Within-person whitening: a linear map that is solved for, not descended to."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Whitening(nn.Module):
    """Joins descriptors into one unit vector, damping what varies between a person's sightings.

    Until ``fit`` is called, the result is the first descriptor.

    Args:
        lengths: Of each descriptor. The result is as long as the first.
        shrinkage: Added to each within-person variance, in units of their mean. A hundred
            people say little of a covariance.
    """

    centre: Tensor
    weight: Tensor

    def __init__(self, lengths: Sequence[int], shrinkage: float = 2.5) -> None:
        super().__init__()
        self.lengths, self.shrinkage = list(lengths), shrinkage
        self.register_buffer("centre", torch.zeros(sum(lengths)))
        self.register_buffer("weight", torch.eye(lengths[0], sum(lengths)))

    @property
    def is_fitted(self) -> bool:
        return bool(self.centre.any())

    def forward(self, descriptors: Tensor) -> Tensor:
        return F.normalize(F.linear(descriptors - self.centre, self.weight).float(), dim=1)

    @torch.no_grad()
    def fit(self, descriptors: Tensor, keys: Tensor) -> None:
        """Learn from the joined ``descriptors`` (N, C) of the people ``keys`` (N,).

        Each descriptor is whitened and given the same spread, and the leading principal
        components of the whole are kept. Negative keys are left out, and fewer than two people
        change nothing.
        """
        usable = (keys >= 0) & descriptors.isfinite().all(dim=1)
        _, person, counts = keys[usable].unique(return_inverse=True, return_counts=True)
        if len(counts) < 2:
            return
        rows = descriptors[usable].double()
        centre = rows.mean(dim=0)
        rows = rows - centre
        sums = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, person, rows)
        total = rows.T @ rows
        within = total - sums.T @ (sums / counts[:, None])
        parts = torch.arange(len(total), device=total.device).split(self.lengths)
        whiten = torch.block_diag(*(self._whitener(within[p][:, p], total[p][:, p]) for p in parts))
        # With few rows, rounding would otherwise choose among the axes that they do not span.
        order = torch.linspace(1e-9, 0, len(total), dtype=total.dtype, device=total.device).diag()
        _, axes = torch.linalg.eigh(whiten @ total @ whiten + order)
        self.centre.copy_(centre)
        self.weight.copy_(len(rows) ** 0.5 * axes.flip(1)[:, : self.lengths[0]].T @ whiten)

    def _whitener(self, within: Tensor, total: Tensor) -> Tensor:
        variances, axes = torch.linalg.eigh(within)
        floor = self.shrinkage * variances.mean() + 1e-6 * total.diag().mean() + 1e-12
        matrix = axes * (variances + floor).rsqrt() @ axes.T
        # A descriptor that never varied, such as colour in the dark, is not blown up.
        spread = (matrix @ total @ matrix).trace()
        return matrix * spread.rsqrt() if spread > 1e-3 else matrix * 0
