"""Any mmpretrain model as SALR's features."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.registry import DefaultScope
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mmps.stripes import standardised
from salr.features import NetworkStripes
from salr.resizing import Size
from salr.storage import PARTS, build_estimator


class MMPretrainFeatures(NetworkStripes):
    """A block of features for each output of an mmpretrain backbone or model.

    Args:
        model: The config of a backbone, or of a model with ``extract_feat``. A model with a
            data preprocessor normalises as that says; anything else as for ImageNet.
        pretrained: A file or Hugging Face repository with all of the model's weights. None
            leaves them random, which has to be asked for.
        size: The (height, width) that crops are resized to.
        stripes: For each output that is a map. The last serves any further ones.
    """

    def __init__(
        self,
        model: dict[str, Any],
        pretrained: str | None,
        size: Size = (128, 48),
        stripes: Sequence[int] = (8,),
    ):
        self.model = model
        self.pretrained = pretrained
        self.size = size
        self.stripes = stripes

    def build(self) -> nn.Module:
        # Seeded, so that random weights are the same in every copy that shares cached features.
        with DefaultScope.overwrite_default_scope("mmpretrain"), torch.random.fork_rng([]):
            torch.manual_seed(0)
            return MODELS.build(self.model)

    def outputs(self, images: Tensor) -> Sequence[Tensor]:
        network: Any = self.network_
        if self.model.get("data_preprocessor"):
            inputs = network.data_preprocessor({"inputs": 255 * images.flip(1)})["inputs"]
        else:
            inputs = standardised(images)
        outputs = getattr(network, "extract_feat", network)(inputs)
        return [outputs] if isinstance(outputs, Tensor) else outputs


PARTS[MMPretrainFeatures.__name__] = MMPretrainFeatures
MODELS.register_module("SALR", module=build_estimator)
