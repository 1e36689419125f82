"""DenseNet, cut where the paper cuts it: three blocks for the scene and the fourth for RoIs."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
import torchvision
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmps.errors import UserError
from sipn.models.pretrained_part import PretrainedBackbone, PretrainedPart

DENSENET_121 = (6, 12, 24, 16)


class _DenseNetPart(PretrainedPart):
    """Some of torchvision's layers under their own names, so that ImageNet weights fit."""

    def __init__(
        self,
        layers: slice,
        block_layers: Sequence[int],
        growth_rate: int,
        pretrained: str | None,
        frozen_norm: bool,
    ) -> None:
        whole = torchvision.models.DenseNet(growth_rate, tuple(block_layers), 2 * growth_rate)
        features = nn.Sequential(OrderedDict(list(whole.features.named_children())[layers]))
        super().__init__(features, pretrained, frozen_norm)


@MODELS.register_module()
class SIPNDenseNet(_DenseNetPart, PretrainedBackbone):
    """The paper's Pre-extracting Net. DenseNet-121 ends with 512 channels at stride 16.

    Stage 0 is the stem, and stages 1 to 3 are a dense block and its transition. A stage's
    output is taken before its pool: 128, 256 and 512 channels for stages 1 to 3.

    Args:
        stem_pool: Keep the stem's pool and drop the last transition's, giving strides 4, 8
            and 16. The paper does the opposite, which is five times the work.
        transition_pool: ``avg``, as ImageNet weights expect, or the paper's ``max``.
        out_stages: The stages to return. Stage 3 comes after its pool, if it has one.
        frozen_stages: The last stage that does not train, or -1.
        pretrained: A Hugging Face repository or a file, with torchvision's names.
        frozen_norm: Keep BatchNorm as pretrained, since a batch of scenes is small.
        bfloat16_inference: Predict in bfloat16 on a CPU that has it, which is twice as fast.
    """

    def __init__(
        self,
        block_layers: Sequence[int] = DENSENET_121,
        growth_rate: int = 32,
        stem_pool: bool = True,
        transition_pool: str = "avg",
        out_stages: Sequence[int] = (3,),
        frozen_stages: int = -1,
        pretrained: str | None = None,
        frozen_norm: bool = False,
        bfloat16_inference: bool = False,
    ) -> None:
        super().__init__(slice(-2), block_layers, growth_rate, pretrained, frozen_norm)
        self.bfloat16_inference = bfloat16_inference
        if transition_pool not in ("avg", "max"):
            raise UserError(f"transition_pool is {transition_pool!r}. Use avg or max.")
        pool = nn.AvgPool2d if transition_pool == "avg" else nn.MaxPool2d
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for name, layer in self.features.named_children():
            layers[name] = layer
            if name.startswith("transition"):
                del layer.pool  # moved out, so that the map before it can be returned
                layers[name.replace("transition", "pool")] = pool(2)
        del layers["pool3" if stem_pool else "pool0"]
        self.features = nn.Sequential(layers)
        stage_ends = ("relu0", "transition1", "transition2", next(reversed(layers)))
        self._outputs = [stage_ends[stage] for stage in out_stages]
        if frozen_stages >= 0:
            self.features[: list(layers).index(stage_ends[frozen_stages]) + 1].requires_grad_(False)

    def maps(self, images: Tensor) -> tuple[Tensor, ...]:
        features, maps = images.contiguous(memory_format=torch.channels_last), []
        for name, layer in self.features.named_children():
            features = layer(features)
            if name in self._outputs:
                maps.append(features)
        return tuple(maps)


@MODELS.register_module()
class DenseNetSharedHead(_DenseNetPart):
    """The paper's Feature Sharing Net: the fourth block. DenseNet-121 gives 1,024 channels."""

    def __init__(
        self,
        block_layers: Sequence[int] = DENSENET_121,
        growth_rate: int = 32,
        pretrained: str | None = None,
        frozen_norm: bool = False,
    ) -> None:
        super().__init__(slice(-2, None), block_layers, growth_rate, pretrained, frozen_norm)

    def forward(self, roi_features: Tensor) -> Tensor:
        return self.features(roi_features).relu()
