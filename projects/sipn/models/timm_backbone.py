"""Any of timm's networks as a backbone, and the end of its VGG as a shared head."""

import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import timm
import torch
from mmdet.registry import MODELS
from timm.models.vgg import ConvMlp
from torch import Tensor, nn

from mmps.errors import UserError
from sipn.models.pretrained_part import PretrainedBackbone, PretrainedPart


@MODELS.register_module()
class TimmBackbone(PretrainedBackbone):
    """Takes images normalised as for ImageNet. Building it fetches nothing, unlike mmpretrain's.

    Args:
        name: A timm model with the tag of its weights, such as ``resnet34.a1_in1k``.
        pretrained: True for that name's repository on Hugging Face, another repository or a
            file, or None for a random start.
        strides: The maps to return.
        out_channels: Project each map to this many channels, so that the rest of a config need
            not change with ``name``.
        frozen_norm: Keep BatchNorm as pretrained, since a batch of scenes is small.
        options: Numbers and flags for the model, such as ``drop_path_rate``.
        bfloat16_inference: Predict in bfloat16 on a CPU that has it, which is twice as fast.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        pretrained: str | bool | None = True,
        strides: Sequence[int] = (4, 8, 16),
        out_channels: Sequence[int] | None = None,
        frozen_norm: bool = False,
        options: Mapping[str, float] | None = None,
        bfloat16_inference: bool = False,
    ) -> None:
        features = _feature_network(name, strides, options or {})
        source = f"timm/{name}" if pretrained is True else pretrained or None
        super().__init__(features, source, frozen_norm)
        self.bfloat16_inference = bfloat16_inference
        self.channels_first = getattr(features, "output_fmt", "NCHW") == "NCHW"
        channels = features.feature_info.channels()
        if out_channels is not None and len(out_channels) != len(strides):
            raise UserError(f"out_channels is {out_channels}. Give one number for each stride.")
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Conv2d(given, wanted, 1), nn.GroupNorm(1, wanted))
            if wanted
            else nn.Identity()
            for given, wanted in zip(channels, out_channels or [0] * len(strides), strict=True)
        )
        # Some weights expect another normalisation. This is theirs, in the units of ImageNet's.
        own, usual = (
            torch.tensor([settings["mean"], settings["std"]])[..., None, None]
            for settings in (features.pretrained_cfg, vars(timm.models.PretrainedCfg()))
        )
        self.register_buffer("mean", (own[0] - usual[0]) / usual[1])
        self.register_buffer("std", own[1] / usual[1])

    def maps(self, images: Tensor) -> tuple[Tensor, ...]:
        images = ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return tuple(
            project(level if self.channels_first else level.permute(0, 3, 1, 2))
            for project, level in zip(self.projections, self.features(images), strict=True)
        )


@MODELS.register_module()
class VGGSharedHead(PretrainedPart):
    """VGG's two hidden layers, which turn a 512x7x7 RoI into 4096x1x1."""

    def __init__(self, pretrained: str | None) -> None:
        super().__init__(nn.Sequential(OrderedDict(pre_logits=ConvMlp())), pretrained, False)

    def forward(self, roi_features: Tensor) -> Tensor:
        return self.features(roi_features)


def _feature_network(name: str, strides: Sequence[int], options: Mapping[str, Any]) -> Any:
    # timm would open a path or a repository in either, and a model file may have set them.
    if not (re.fullmatch(r"[\w.-]+", name) and timm.is_model(name)):
        raise UserError(f"timm has no model {name!r}. Give a name from timm.list_pretrained().")
    if not all(isinstance(value, int | float) for value in options.values()):
        raise UserError(f"The options of {name} may only be numbers and flags.")
    try:
        whole: Any = timm.create_model(name, pretrained=False, features_only=True, **options)
    except RuntimeError as error:
        raise UserError(f"timm cannot make a backbone of {name}: {error}") from error
    last = {stage["reduction"]: index for index, stage in enumerate(whole.feature_info.info)}
    if not set(strides) <= last.keys():
        raise UserError(
            f"{name} has maps at strides {list(last)}, not {list(strides)}. "
            "Choose another model, or change `strides` and the parts that read the maps."
        )
    stages = [last[stride] for stride in strides]
    return timm.create_model(
        name, pretrained=False, features_only=True, out_indices=stages, **options
    )
