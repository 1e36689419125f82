"""The OIM head: from a person's features to their embedding, and its loss."""

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmps.errors import UserError
from sipn.ops import OIMMemory


@MODELS.register_module()
class OIMHead(BaseModule):
    """A linear layer to unit vectors, trained by Online Instance Matching.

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
        self.update_from = update_from
        self.loss_weight = loss_weight
        self.norm = RunningNorm(in_channels) if standardize else nn.Identity()
        self.projection = nn.Linear(in_channels, embed_dim)
        self.memory = OIMMemory(embed_dim, queue_size, momentum, scale)

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(self.projection(self.norm(features)).float(), dim=1)

    def loss(self, features: Tensor, keys: Tensor, is_true_box: Tensor) -> dict[str, Tensor]:
        """Score a batch's positives against the memory and then, in training, update it."""
        embeddings = self(features)
        loss = self.memory.loss(embeddings, keys)
        if self.training:
            rows = is_true_box if self.update_from == "true_boxes" else slice(None)
            self.memory.update(embeddings[rows], keys[rows])
        return {"loss_oim": self.loss_weight * loss}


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
        if self.training and len(features) and features.isfinite().all():
            seen = features.detach().float()
            self.batches += 1
            rate = (1 / self.batches).clamp(min=self.momentum)
            self.variance.lerp_((seen - self.mean).square().mean(dim=0), rate)
            self.mean.lerp_(seen.mean(dim=0), rate)
        # The floor keeps a dead channel from being blown up when it wakes.
        return (features - self.mean) * (
            self.variance + 0.01 * self.variance.mean() + 1e-12
        ).rsqrt()
