"""The OIM head as the head of an mmpretrain ``ImageClassifier``."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample
from torch import Tensor, nn

from mmps.errors import UserError
from sipn.ops import OIMHead


@MODELS.register_module()
class OIMCropHead(nn.Module):
    """Embeds a backbone's or a neck's outputs. A sample's ``gt_label`` is its person.

    Args:
        stripes: How many horizontal stripes to average each of the last outputs in. An output
            that is already a vector has one.
        **settings: Those of ``OIMHead``. ``in_channels`` is the sum of channels times stripes.
    """

    def __init__(self, stripes: Sequence[int] = (1,), **settings: Any) -> None:
        super().__init__()
        self.stripes = stripes
        self.oim_head = OIMHead(**settings)
        self.out_channels = self.oim_head.out_channels  # which DeepSORT asks for

    def pre_logits(self, feats: Sequence[Tensor]) -> Tensor:
        pooled = [
            maps if maps.dim() == 2 else F.adaptive_avg_pool2d(maps, (stripes, 1)).flatten(1)
            for maps, stripes in zip(feats[-len(self.stripes) :], self.stripes, strict=False)
        ]
        features = torch.cat(pooled, dim=1)
        if (channels := features.shape[1]) != self.oim_head.projection.in_features:
            raise UserError(f"The head gets {channels} channels. Set its in_channels to that.")
        return features

    def forward(self, feats: Sequence[Tensor]) -> Tensor:
        return self.oim_head(self.pre_logits(feats))

    def loss(self, feats: Sequence[Tensor], data_samples: list[DataSample]) -> dict[str, Tensor]:
        keys = torch.cat([sample.gt_label for sample in data_samples])
        return self.oim_head.loss(self.pre_logits(feats), keys)

    def predict(
        self, feats: Sequence[Tensor], data_samples: list[DataSample] | None = None
    ) -> list[DataSample]:
        """Give each sample its unit ``embedding``."""
        embeddings = self(feats)
        samples = data_samples or [DataSample() for _ in embeddings]
        for sample, embedding in zip(samples, embeddings, strict=True):
            sample.embedding = embedding
        return samples
