"""What our backbones share: the source of their weights, and BatchNorm that can stay as it is."""

import torch
from mmengine.model import BaseModule
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmps.errors import UserError


class PretrainedPart(BaseModule):
    """Holds ``features``, channels-last. A subclass loads ``pretrained`` in ``init_weights``."""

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

    def train(self, mode: bool = True) -> "PretrainedPart":
        super().train(mode)
        for norm in self._norms():
            norm.train(mode and norm.weight.requires_grad)
        return self

    def _norms(self) -> list[_BatchNorm]:
        return [part for part in self.modules() if isinstance(part, _BatchNorm) and part.affine]
