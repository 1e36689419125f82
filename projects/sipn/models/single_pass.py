"""SIPN as the paper draws it: each proposal is warped once, for its score, box and embedding."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import StandardRoIHead, TwoStageDetector
from mmdet.models.layers import multiclass_nms
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor

from sipn.models.detector_wrapper import query_boxes, to_original_pixels
from sipn.models.proposal_head import AnchorWarps


@MODELS.register_module()
class SIPN(TwoStageDetector):
    """Hands a ``PedestrianProposalHead``'s warps to a ``SinglePassRoIHead``."""

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict:
        feats = self.extract_feat(batch_inputs)
        truths, ignored, metas = unpack_gt_instances(batch_data_samples)
        scores, deltas, warps = self.rpn_head.forward_with_warps(feats)
        losses = self.rpn_head.loss_by_feat(scores, deltas, truths, metas, ignored)
        proposals = self.rpn_head.predict_by_feat(
            scores, deltas, batch_img_metas=metas, cfg=self.train_cfg.rpn_proposal
        )
        return losses | self.roi_head.loss(feats, proposals, batch_data_samples, warps)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        feats = self.extract_feat(batch_inputs)
        scores, deltas, warps = self.rpn_head.forward_with_warps(feats)
        metas = [sample.metainfo for sample in batch_data_samples]
        proposals = self.rpn_head.predict_by_feat(scores, deltas, batch_img_metas=metas)
        for index, sample in enumerate(batch_data_samples):
            own = [level[index : index + 1] for level in feats]
            sample.pred_instances, sample.query_embeddings = self.roi_head.predict_image(
                own, proposals[index], sample, warps[index]
            )
            if rescale:
                to_original_pixels(sample)
        return batch_data_samples


@MODELS.register_module()
class SinglePassRoIHead(StandardRoIHead):
    """A ``StandardRoIHead`` whose shared features also feed an OIM head."""

    def __init__(self, oim_head: dict, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.oim_head = MODELS.build(oim_head)

    def loss(
        self,
        feats: Sequence[Tensor],
        proposals: list[InstanceData],
        samples: list[DetDataSample],
        warps: list[AnchorWarps],
    ) -> dict[str, Tensor]:
        truths = [sample.gt_instances for sample in samples]
        drawn, thetas, keys, matched = zip(*map(self._draw, proposals, samples, warps), strict=True)
        rois = bbox2roi([result.priors for result in drawn])
        # The true boxes go through as well, so the memory learns from those the sampler dropped.
        true_rois = bbox2roi([truth.bboxes for truth in truths])
        true_thetas = [w.of_boxes(truth.bboxes) for w, truth in zip(warps, truths, strict=True)]
        shared = self._shared(
            feats, torch.cat([rois, true_rois]), torch.cat([*thetas, *true_thetas])
        )

        scores, deltas = self.bbox_head(shared[: len(rois)])
        boxes = self.bbox_head.loss_and_target(scores, deltas, rois, drawn, self.train_cfg)
        pooled = shared.mean(dim=(2, 3))
        positives = pooled[: len(rois)][torch.cat(matched)]
        features = torch.cat([positives, pooled[len(rois) :]])
        is_true_box = torch.arange(len(features), device=rois.device) >= len(positives)
        all_keys = torch.cat([*keys, *(truth.person_keys for truth in truths)])
        return boxes["loss_bbox"] | self.oim_head.loss(features, all_keys, is_true_box)

    def predict_image(
        self,
        feats: Sequence[Tensor],
        proposals: InstanceData,
        sample: DetDataSample,
        warps: AnchorWarps,
    ) -> tuple[InstanceData, Tensor]:
        """Return one image's detections, in input pixels, and its queries' embeddings."""
        count, queries = len(proposals), query_boxes(sample, proposals.bboxes)
        rois = bbox2roi([torch.cat([proposals.bboxes, queries])])
        theta = torch.cat([warps.theta[proposals.anchor_index], warps.of_boxes(queries)])
        shared = self._shared(feats, rois, theta)
        embeddings = self.oim_head(shared.mean(dim=(2, 3)))

        scores, deltas = self.bbox_head(shared[:count])
        boxes = self.bbox_head.bbox_coder.decode(proposals.bboxes, deltas, sample.img_shape)
        cfg = self.test_cfg
        found, labels, kept = multiclass_nms(
            boxes, scores.softmax(1), cfg.score_thr, cfg.nms, cfg.max_per_img, return_inds=True
        )
        detections = InstanceData(
            bboxes=found[:, :4], scores=found[:, -1], labels=labels, embeddings=embeddings[kept]
        )
        return detections, embeddings[count:]

    def _draw(
        self, proposals: InstanceData, sample: DetDataSample, warps: AnchorWarps
    ) -> tuple[Any, Tensor, Tensor, Tensor]:
        """Sample one image's RoIs.

        Returns the sampler's result, each RoI's theta, and the keys and mask of the positives
        that are not true boxes.
        """
        truth, candidates = sample.gt_instances, InstanceData(priors=proposals.bboxes)
        assigned = self.bbox_assigner.assign(candidates, truth, sample.get("ignored_instances"))
        result = self.bbox_sampler.sample(assigned, candidates, truth)
        theta = warps.theta[proposals.anchor_index]
        if self.bbox_sampler.add_gt_as_proposals:  # which puts them first
            theta = torch.cat([warps.of_boxes(truth.bboxes), theta])
        proposed = result.pos_is_gt == 0
        return (
            result,
            theta[torch.cat([result.pos_inds, result.neg_inds])],
            truth.person_keys[result.pos_assigned_gt_inds[proposed]],
            torch.cat([proposed, proposed.new_zeros(len(result.neg_inds))]),
        )

    def _shared(self, feats: Sequence[Tensor], rois: Tensor, theta: Tensor) -> Tensor:
        return self.shared_head(self.bbox_roi_extractor(feats, rois, theta=theta))
