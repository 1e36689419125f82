"""The Pedestrian Space Transformer as an mmdet RoI extractor."""

from collections.abc import Sequence

import torch
from mmdet.models.roi_heads import SingleRoIExtractor
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmps.errors import UserError
from sipn.ops import affine_roi_sample, theta_from_offsets

_GLIMPSE = (4, 2)  # the samples that theta is predicted from


@MODELS.register_module()
class PSTRoIExtractor(SingleRoIExtractor):
    """Samples each RoI through an affine warp that starts at the identity.

    Args:
        output_size: Samples down and across a box.
        out_channels: Channels of the result.
        featmap_strides: The stride of each map.
        predict_theta: Predict theta from the RoI itself. Otherwise the caller gives it, and
            without one this is aligned RoIAlign with one sample per bin.
        max_warp: How far a predicted entry of theta may move from the identity, or None.
        stack_levels: Sample every map and concatenate the channels, instead of choosing one
            map by the box's size.
        finest_scale: As in ``SingleRoIExtractor``.
    """

    def __init__(
        self,
        output_size: Sequence[int],
        out_channels: int,
        featmap_strides: Sequence[int],
        predict_theta: bool = True,
        max_warp: float | None = 0.2,
        stack_levels: bool = False,
        finest_scale: int = 56,
    ) -> None:
        super().__init__({}, out_channels, list(featmap_strides), finest_scale)
        height, width = (output_size,) * 2 if isinstance(output_size, int) else output_size
        self.output_size = (height, width)
        self.max_warp = max_warp
        self.stack_levels = stack_levels
        self.theta_layer = None
        if predict_theta:
            self.theta_layer = nn.Linear(out_channels * _GLIMPSE[0] * _GLIMPSE[1], 6)
            nn.init.zeros_(self.theta_layer.weight)
            nn.init.zeros_(self.theta_layer.bias)

    def build_roi_layers(self, layer_cfg: dict, featmap_strides: list[int]) -> nn.ModuleList:
        return nn.ModuleList()

    def forward(
        self,
        feats: Sequence[Tensor],
        rois: Tensor,
        roi_scale_factor: float | None = None,
        theta: Tensor | None = None,
    ) -> Tensor:
        """Return (R, C, h, w) features for ``rois`` (R, 5). A given ``theta`` is used as it is."""
        if len(feats) < self.num_inputs:
            raise UserError(
                f"featmap_strides names {self.num_inputs} maps, but there are {len(feats)}. "
                "Give one stride for each map."
            )
        if roi_scale_factor is not None:
            rois = self.roi_rescale(rois, roi_scale_factor)
        if theta is None and self.theta_layer is not None:
            theta = self.predicted_theta(feats, rois)
        return self._sample(feats, rois, theta, self.output_size)

    def predicted_theta(
        self, feats: Sequence[Tensor], rois: Tensor, seen_through: Tensor | None = None
    ) -> Tensor:
        """Return each RoI's (2, 3) warp, from a glimpse that may itself be warped."""
        assert self.theta_layer is not None
        with torch.no_grad():  # a second gradient for every map would cost more than the rest
            glimpse = self._sample(feats, rois, seen_through, _GLIMPSE).flatten(1)
        if glimpse.shape[1] != self.theta_layer.in_features:
            raise UserError(
                f"The maps have {[level.shape[1] for level in feats]} channels, and the "
                f"extractor expects {self.out_channels}. Correct its out_channels, or the "
                "re-ID head's stripes."
            )
        # Scaled so that one Adam step cannot saturate the warp, however wide the RoI.
        offsets = self.theta_layer(glimpse * glimpse.shape[1] ** -0.5)
        return theta_from_offsets(offsets, self.max_warp)

    def _sample(
        self, feats: Sequence[Tensor], rois: Tensor, theta: Tensor | None, size: tuple[int, int]
    ) -> Tensor:
        maps = list(zip(feats, self.featmap_strides, strict=False))  # an FPN may have more
        if self.stack_levels or len(maps) == 1:
            parts = [affine_roi_sample(m, rois, theta, size, 1 / stride) for m, stride in maps]
            return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        levels = self.map_roi_levels(rois, len(maps))
        parts = []
        for level, (features, stride) in enumerate(maps):
            here = levels == level
            warp = None if theta is None else theta[here]
            parts.append(affine_roi_sample(features, rois[here], warp, size, 1 / stride))
        return torch.cat(parts)[levels.argsort(stable=True).argsort()]
