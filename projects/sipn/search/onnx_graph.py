"""A model's ``predict`` for one image, as a module that can be traced.

The layers are the model's own. What mmdet does around them in Python is restated on tensors.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sipn.evaluation.predictions import MIN_SCORE
from sipn.models.pst_extractor import PSTRoIExtractor
from sipn.ops.sampling import affine_points
from sipn.search import onnx_ops as ops


class Graph(nn.Module):
    """From an (H, W, 3) uint8 BGR image and (Q, 4) query boxes to people and query embeddings.

    Args:
        model: ``PersonSearch`` around a Faster R-CNN, or ``SIPN``.
        scale: The size that images are fitted into, if any.
    """

    def __init__(self, model: nn.Module, scale: Sequence[int] | None) -> None:
        super().__init__()
        self.model: Any = copy.deepcopy(model)
        self.detector: Any = getattr(self.model, "detector", self.model)
        self.scale = scale
        for module in self.model.modules():
            if isinstance(module, PSTRoIExtractor):
                module._sample = partial(_sample, module)  # type: ignore[method-assign]

    def forward(self, image: Tensor, query_boxes: Tensor) -> tuple[Tensor, ...]:
        original = size = ops.size_of(image, 1)
        if self.scale is not None:
            size = ops.fitted_size(original, self.scale)
            image = ops.resize(image, size)
        zoom = (size.double() / original.double()).float().repeat(2)
        find = self._single_pass if self.detector is self.model else self._detect_then_embed
        boxes, *rest = find(self._inputs(image.float(), size), size, query_boxes * zoom)
        return ops.clipped(boxes / zoom, original), *rest

    def _inputs(self, image: Tensor, size: Tensor) -> Tensor:
        settings, pixels = self.model.data_preprocessor, image.permute(2, 0, 1)
        if settings._channel_conversion:
            pixels = pixels[[2, 1, 0]]
        if settings._enable_normalize:
            pixels = (pixels - settings.mean) / settings.std
        step = settings.pad_size_divisor
        padding = (step - size % step) % step
        return F.pad(pixels[None], (0, padding[0], 0, padding[1]), value=settings.pad_value)

    def _detect_then_embed(self, inputs: Tensor, size: Tensor, queries: Tensor) -> list[Tensor]:
        with self.model._captured_features(inputs) as reid_feats:
            feats = self.detector.extract_feat(inputs)
        logits, deltas = self.detector.rpn_head(feats)
        proposals, _ = self._proposals(logits, deltas, size)
        judged = self.detector.roi_head._bbox_forward(feats, ops.as_rois(proposals))
        boxes, scores, _ = self._people(
            proposals, judged["cls_score"][:-1], judged["bbox_pred"][:-1], size
        )
        head, count = self.model.reid_head, boxes.shape[0]
        embeddings = head.embed(reid_feats, ops.as_rois(boxes, queries))
        return [boxes, scores, embeddings[:count], embeddings[count:-1]]

    def _single_pass(self, inputs: Tensor, size: Tensor, queries: Tensor) -> list[Tensor]:
        feats, head = self.detector.extract_feat(inputs), self.detector.roi_head
        logits, deltas, (warps,) = self.detector.rpn_head.forward_with_warps(feats)
        proposals, anchors = self._proposals(logits, deltas, size)
        theta = torch.cat([warps.theta[anchors], warps.of_boxes(ops.as_rois(queries)[:, 1:])])
        shared = head._shared(feats, ops.as_rois(proposals, queries), theta)
        embeddings, count = head.oim_head(shared.mean(dim=(2, 3))), proposals.shape[0]
        logits, deltas = head.bbox_head(shared)
        boxes, scores, kept = self._people(proposals, logits[:count], deltas[:count], size)
        return [boxes, scores, embeddings[kept], embeddings[count:-1]]

    def _proposals(
        self, logits: Sequence[Tensor], deltas: Sequence[Tensor], size: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the proposals, and the anchor that each came from."""
        head = self.detector.rpn_head
        settings, levels, first = head.test_cfg, [], 0
        anchors = head.prior_generator.grid_priors([m.shape[-2:] for m in logits], device="cpu")
        for logit, delta, anchor in zip(logits, deltas, anchors, strict=True):
            logit = logit.permute(0, 2, 3, 1).reshape(-1, head.cls_out_channels)
            scores = (logit.sigmoid() if head.use_sigmoid_cls else logit.softmax(dim=1))[:, 0]
            rows = ops.best(scores, settings.get("nms_pre", -1))
            delta = delta.permute(0, 2, 3, 1).reshape(-1, 4)[rows]
            boxes = ops.clipped(head.bbox_coder.decode(anchor[rows], delta), size)
            sides = (boxes[:, 2:] - boxes[:, :2]).min(dim=1)[0]
            large = sides > settings.get("min_bbox_size", -1)
            kept = ops.survivors(boxes, scores[rows], large, settings.nms.iou_threshold)
            levels.append((boxes[kept], scores[rows[kept]], first + rows[kept]))
            first = first + anchor.shape[0]
        boxes, scores, sources = map(torch.cat, zip(*levels, strict=True))
        kept = ops.best(scores, settings.max_per_img)
        return boxes[kept], sources[kept]

    def _people(
        self, proposals: Tensor, logits: Tensor, deltas: Tensor, size: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the confident boxes and their scores, and the proposal that each came from."""
        head = self.detector.roi_head
        settings, raw = head.test_cfg, logits.softmax(dim=1)[:, 0]
        boxes = ops.clipped(head.bbox_head.bbox_coder.decode(proposals, deltas), size)
        scores = raw ** getattr(self.model, "score_power", 1)
        confident = (raw > settings.score_thr) & (scores >= MIN_SCORE)
        kept = ops.survivors(boxes, raw, confident, settings.nms.iou_threshold)
        if settings.max_per_img > 0:
            kept = kept[: settings.max_per_img]
        return boxes[kept], scores[kept], kept


def _sample(
    extractor: Any, feats: Sequence[Tensor], rois: Tensor, theta: Tensor | None, size: Sequence[int]
) -> Tensor:
    points = affine_points(rois[:, 1:], theta, (size[0], size[1])).transpose(1, 2)
    maps = list(zip(feats, extractor.featmap_strides, strict=False))
    parts = [ops.sample(features, points, stride) for features, stride in maps]
    if not (extractor.stack_levels or len(maps) == 1):
        levels = extractor.map_roi_levels(rois, len(maps))[:, None, None]
        parts = [torch.stack([part * (levels == n) for n, part in enumerate(parts)]).sum(dim=0)]
    return torch.cat(parts, dim=1).reshape(rois.shape[0], extractor.out_channels, *size)
