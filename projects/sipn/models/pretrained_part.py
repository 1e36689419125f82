"""What our backbones share: the source of their weights, and BatchNorm that can stay as it is."""

import re

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmps.errors import UserError
from mmps.hardware import maps_in_bfloat16
from mmps.pretrained import load_pretrained


class PretrainedPart(BaseModule):
    """Holds ``features``, channels-last. ``init_weights`` fills all of it from ``pretrained``."""

    def __init__(self, features: nn.Module, pretrained: str | None, frozen_norm: bool) -> None:
        super().__init__()
        if frozen_norm and pretrained is None:
            raise UserError(
                "A network with no pretrained weights has no statistics to freeze. "
                "Set `pretrained`, or pass --cfg-options frozen_norm=False frozen_stages=-1."
            )
        self.features = features.to(memory_format=torch.channels_last)
        self.pretrained = pretrained
        if frozen_norm:
            for norm in self._norms():
                norm.requires_grad_(False)

    def init_weights(self) -> None:
        if self.pretrained is not None:
            load_pretrained(self.features, self.pretrained, _unwrapped, type(self).__name__)

    def train(self, mode: bool = True) -> "PretrainedPart":
        super().train(mode)
        for norm in self._norms():
            norm.train(mode and norm.weight.requires_grad)
        return self

    def _norms(self) -> list[_BatchNorm]:
        return [part for part in self.modules() if isinstance(part, _BatchNorm) and part.affine]


class PretrainedBackbone(PretrainedPart):
    """With ``bfloat16_inference``, it predicts in that type on a CPU that has it."""

    bfloat16_inference = False

    def maps(self, images: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        if self.bfloat16_inference and not self.training:
            return maps_in_bfloat16(self.maps, images)
        return self.maps(images)


def _unwrapped(name: str) -> str:
    """Undo what cutting up a network does to a name: a prefix, or timm's dots made underscores."""
    return re.sub(r"^(model|body|features)_", "", name.replace(".", "_"))
