"""The OIM head: from a person's features to their embedding, and its loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmps.errors import UserError
from sipn.ops.oim import OIMMemory
from sipn.ops.ranks import sum_of_all_ranks


class OIMHead(nn.Module):
    """A linear layer to unit vectors, trained by Online Instance Matching.

    Calling the head embeds, and changes nothing. In training, ``loss`` also updates the memory
    and the statistics from the batches of all processes, so each must call it once per batch.

    Args:
        in_channels: Length of a feature vector.
        embed_dim: Length of an embedding.
        update_from: Which rows update the memory: ``true_boxes``, as in the SIPN paper, or all
            ``positives``, as in the original OIM.
        standardize: Standardise features by their running statistics first.
        queue_size, momentum, scale: As in ``OIMMemory``.
    """

    def __init__(
        self,
        in_channels: int,
        embed_dim: int = 256,
        update_from: str = "true_boxes",
        standardize: bool = False,
        queue_size: int = 500,
        momentum: float = 0.5,
        scale: float = 30.0,
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__()
        if update_from not in ("true_boxes", "positives"):
            raise UserError(f"update_from is {update_from!r}. Use true_boxes or positives.")
        self.out_channels = embed_dim
        self.update_from = update_from
        self.loss_weight = loss_weight
        self.norm = RunningNorm(in_channels) if standardize else nn.Identity()
        self.projection = nn.Linear(in_channels, embed_dim)
        self.memory = OIMMemory(embed_dim, queue_size, momentum, scale)

    def forward(self, features: Tensor) -> Tensor:
        self._check(features)
        return F.normalize(self.projection(self.norm(features)).float(), dim=1)

    def loss(
        self, features: Tensor, keys: Tensor, is_true_box: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Score ``features`` (N, C) of the people ``keys`` (N,), then update the memory.

        Without ``is_true_box`` (N,), every row is one.
        """
        self._check(features)
        if self.training and isinstance(self.norm, RunningNorm):
            self.norm.update(features)
        embeddings = self(features)
        loss = self.memory.loss(embeddings, keys)
        if self.training:
            if is_true_box is not None and self.update_from == "true_boxes":
                embeddings, keys = embeddings[is_true_box], keys[is_true_box]
            self.memory.update(embeddings, keys)
        return {"loss_oim": self.loss_weight * loss}

    def _check(self, features: Tensor) -> None:
        channels = self.projection.in_features
        if not torch.jit.is_tracing() and features.shape[1:] != (channels,):
            raise UserError(
                f"The OIM head takes features of shape (N, {channels}), not "
                f"{tuple(features.shape)}. Pool and flatten them, or change its in_channels."
            )


class RunningNorm(nn.Module):
    """Standardises by running statistics, in training too.

    BatchNorm would centre the two or three people of a batch on each other.
    """

    mean: Tensor
    variance: Tensor
    batches: Tensor

    def __init__(self, channels: int, momentum: float = 0.01) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.ones(channels))
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        # The floor keeps a dead channel from being blown up when it wakes.
        return (features - self.mean) * (
            self.variance + 0.01 * self.variance.mean() + 1e-12
        ).rsqrt()

    @torch.no_grad()
    def update(self, features: Tensor) -> None:
        """Take in the rows of all processes as one batch, leaving out any that overflowed."""
        seen = features[features.isfinite().all(dim=1)].float()
        terms = torch.stack([torch.ones_like(seen), seen, (seen - self.mean).square()])
        count, total, spread = sum_of_all_ranks(terms.sum(dim=1))
        if count.any():
            self.batches += 1
            rate = (1 / self.batches).clamp(min=self.momentum)
            self.variance.lerp_(spread / count, rate)
            self.mean.lerp_(total / count, rate)
