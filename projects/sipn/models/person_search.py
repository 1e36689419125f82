"""Detect, then embed: person search around any mmdet detector."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from mmps.errors import UserError


@MODELS.register_module()
class PersonSearch(BaseDetector):
    """An unchanged detector, and a head that embeds its final boxes from the same features.

    Predictions gain ``pred_instances.embeddings``, and ``query_embeddings`` for the sample's
    ``query_boxes``.

    Args:
        detector: Any mmdet detector. Its data preprocessor becomes this model's.
        reid_head: A ``RoIReIDHead``.
        reid_features: The maps that the head reads: the ``neck``'s, which the detector uses
            too, or the ``backbone``'s.
    """

    def __init__(self, detector: dict, reid_head: dict, reid_features: str = "neck") -> None:
        if reid_features not in ("neck", "backbone"):
            raise UserError(f"reid_features is {reid_features!r}. Use neck or backbone.")
        built = MODELS.build(detector)
        super().__init__(data_preprocessor=built.data_preprocessor)
        self.detector = built
        self.reid_head = MODELS.build(reid_head)
        self.reid_features = reid_features

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return self.detector.extract_feat(batch_inputs)

    def _forward(self, batch_inputs: Tensor, batch_data_samples: Any = None) -> Any:
        return self.detector._forward(batch_inputs, batch_data_samples)

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict:
        with self._captured_features() as feats:
            losses = self.detector.loss(batch_inputs, batch_data_samples)
        truths = [sample.gt_instances for sample in batch_data_samples]
        return losses | self.reid_head.loss(feats, truths)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        with self._captured_features() as feats:
            samples = self.detector.predict(batch_inputs, batch_data_samples, rescale=False)
        found = [get_box_tensor(sample.pred_instances.bboxes) for sample in samples]
        boxes = [
            torch.cat([detected, query_boxes(sample, detected)])
            for sample, detected in zip(samples, found, strict=True)
        ]
        for sample, embeddings in zip(samples, self.reid_head(feats, boxes), strict=True):
            count = len(sample.pred_instances)
            sample.pred_instances.embeddings = embeddings[:count]
            sample.query_embeddings = embeddings[count:]
            if rescale:
                to_original_pixels(sample)
        return samples

    @contextmanager
    def _captured_features(self) -> Iterator[list[Tensor]]:
        """Collect the maps of the detector's own pass, so that the backbone runs once."""
        feats: list[Tensor] = []

        def capture(module: Any, inputs: Any, maps: tuple[Tensor, ...]) -> None:
            feats[:] = maps

        from_neck = self.reid_features == "neck" and self.detector.with_neck
        source = self.detector.neck if from_neck else self.detector.backbone
        with source.register_forward_hook(capture):
            yield feats


def query_boxes(sample: DetDataSample, like: Tensor) -> Tensor:
    """Return the sample's query boxes, which a stock pipeline leaves out."""
    return sample.get("query_boxes", like.new_zeros(0, 4))


def to_original_pixels(sample: DetDataSample) -> None:
    """Undo the resizing of the predicted boxes, and clip them to the image."""
    boxes = get_box_tensor(sample.pred_instances.bboxes)
    boxes = boxes / boxes.new_tensor(sample.scale_factor).repeat(2)
    height, width = sample.ori_shape[:2]
    sample.pred_instances.bboxes = boxes.clamp(min=0).minimum(boxes.new_tensor([width, height] * 2))
