"""The Pedestrian Proposal Net: an RPN that also predicts an affine warp for each anchor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.models import RPNHead
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor, nn

from sipn.ops import theta_from_offsets


@dataclass(frozen=True)
class AnchorWarps:
    """One image's anchors, (A, 4), and their thetas, (A, 2, 3), still attached to the graph."""

    anchors: Tensor
    theta: Tensor

    def of_boxes(self, boxes: Tensor) -> Tensor:
        """Give boxes that came from no anchor the theta of the one that they overlap most."""
        return self.theta[bbox_overlaps(boxes, self.anchors).argmax(dim=1)]


@MODELS.register_module()
class PedestrianProposalHead(RPNHead):
    """An ``RPNHead`` with six more outputs per anchor. Proposals carry their ``anchor_index``.

    Args:
        max_warp: How far an entry of theta may move from the identity, or None.
    """

    def __init__(self, max_warp: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.max_warp = max_warp
        self.rpn_theta = nn.Conv2d(self.feat_channels, self.num_base_priors * 6, 1)

    def init_weights(self) -> None:
        super().init_weights()
        for parameter in self.rpn_theta.parameters():
            nn.init.zeros_(parameter)

    def forward_with_warps(
        self, feats: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor], list[AnchorWarps]]:
        """Return the stock scores and deltas for each level, and the warps for each image."""
        hidden = [self.rpn_conv(level).relu() for level in feats]
        offsets = torch.cat([_per_anchor(self.rpn_theta(level), 6) for level in hidden], dim=1)
        sizes = [level.shape[-2:] for level in feats]
        anchors = torch.cat(self.prior_generator.grid_priors(sizes, device=offsets.device))
        return (
            [self.rpn_cls(level) for level in hidden],
            [self.rpn_reg(level) for level in hidden],
            [AnchorWarps(anchors, theta) for theta in theta_from_offsets(offsets, self.max_warp)],
        )

    def _predict_by_feat_single(
        self,
        cls_score_list: list[Tensor],
        bbox_pred_list: list[Tensor],
        mlvl_priors: list[Tensor],
        img_meta: dict,
        cfg: Any,
        rescale: bool = False,
        **unused: Any,
    ) -> InstanceData:
        # The stock method forgets which anchors it kept, and theta is looked up by anchor.
        cfg = cfg or self.test_cfg
        levels, first = [], 0
        outputs = zip(cls_score_list, bbox_pred_list, mlvl_priors, strict=True)
        for level, (logits, deltas, anchors) in enumerate(outputs):
            logits = _per_anchor(logits, self.cls_out_channels)
            scores = (logits.sigmoid() if self.use_sigmoid_cls else logits.softmax(dim=1))[:, 0]
            kept = scores.argsort(descending=True)[: cfg.nms_pre if cfg.nms_pre > 0 else None]
            boxes = self.bbox_coder.decode(
                anchors[kept], _per_anchor(deltas, 4)[kept], max_shape=img_meta["img_shape"]
            )
            levels.append(
                InstanceData(
                    bboxes=boxes,
                    scores=scores[kept],
                    level_ids=torch.full_like(kept, level),
                    anchor_index=first + kept,
                )
            )
            first += len(anchors)
        candidates = InstanceData.cat(levels)
        proposals = self._bbox_post_process(candidates, cfg, rescale, img_meta=img_meta)
        if not len(proposals):  # the stock empty result has only the stock fields
            proposals.anchor_index = candidates.anchor_index[:0]
        return proposals


def _per_anchor(output: Tensor, values: int) -> Tensor:
    """Reshape (..., anchors * values, H, W) to a row per anchor, in the generator's order."""
    return output.movedim(-3, -1).reshape(*output.shape[:-3], -1, values)
