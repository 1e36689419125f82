"""Detect, then embed: person search around any mmdet detector."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from mmps.errors import UserError
from sipn.evaluation.predictions import MIN_SCORE
from sipn.models.detector_wrapper import DetectorWrapper, query_boxes, to_original_pixels


@MODELS.register_module()
class PersonSearch(DetectorWrapper):
    """An unchanged detector, and a head that embeds its final boxes from the same features.

    Predictions gain ``pred_instances.embeddings``, and ``query_embeddings`` for the sample's
    ``query_boxes``. People are class 0, as in COCO, and any other class is dropped.

    Args:
        detector: Any mmdet detector. Its data preprocessor becomes this model's.
        reid_head: A ``RoIReIDHead``.
        reid_features: The maps that the head reads: the ``neck``'s, which the detector uses
            too, the ``backbone``'s, or those of a list of its modules, like ``backbone.layer2``.
        freeze_detector: Train only the head, on a detector that ``load_from`` gives.
        person_score: The detector's score from which a box counts as a person. Scores are
            raised to the power that moves this one to 0.5, where search and the metric cut.
    """

    def __init__(
        self,
        detector: dict,
        reid_head: dict,
        reid_features: str | Sequence[str] = "neck",
        freeze_detector: bool = False,
        person_score: float = MIN_SCORE,
    ) -> None:
        super().__init__(detector, reid_head, person_score)
        self.reid_features = _feature_sources(self.detector, reid_features)
        self.freeze_detector = freeze_detector
        if freeze_detector:
            self.detector.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "PersonSearch":
        super().train(mode)
        if self.freeze_detector:
            self.detector.eval()
        return self

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict:
        with self._captured_features(batch_inputs) as feats:
            if self.freeze_detector:
                self.detector.extract_feat(batch_inputs)
                losses = {}
            else:
                losses = self.detector.loss(batch_inputs, batch_data_samples)
        self._check_strides(feats, batch_inputs)
        truths = [sample.gt_instances for sample in batch_data_samples]
        return losses | self.reid_head.loss(feats, truths)

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample], rescale: bool = True
    ) -> list[DetDataSample]:
        with self._captured_features(batch_inputs) as feats:
            samples = self.detect_people(batch_inputs, batch_data_samples)
        self._check_strides(feats, batch_inputs)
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

    def embed(self, batch_inputs: Tensor, boxes: list[Tensor]) -> list[Tensor]:
        """Embed each image's boxes, which are in input pixels, without detecting anybody."""
        with self._captured_features(batch_inputs) as feats:
            self.detector.extract_feat(batch_inputs)
        return self.reid_head(feats, boxes)

    def _check_strides(self, feats: Sequence[Tensor], images: Tensor) -> None:
        """With a wrong stride, the head would learn from some other place than the box."""
        side, cells = max(images.shape[2:]), [max(level.shape[2:]) for level in feats]
        strides = list(self.reid_head.roi_extractor.featmap_strides)
        if any(abs(side / s - n) > 1 + n / 4 for s, n in zip(strides, cells, strict=False)):
            raise UserError(
                f"The re-ID head's featmap_strides are {strides}, but the maps of reid_features "
                f"have strides {[2 ** round(math.log2(side / n)) for n in cells]}. Give those."
            )

    @contextmanager
    def _captured_features(self, images: Tensor) -> Iterator[list[Tensor]]:
        """Collect the maps of the detector's own pass, so that the backbone runs once.

        The list is filled as the block ends. For a head that reads colour, the pixels come last.
        """
        feats: list[Tensor] = []
        outputs: dict[str, Sequence[Tensor]] = dict.fromkeys(self.reid_features, ())

        def capture(name: str, module: Any, inputs: Any, output: Any) -> None:
            outputs[name] = [output] if torch.is_tensor(output) else output

        with ExitStack() as hooks:
            for name in outputs:
                source = self.detector.get_submodule(name)
                hooks.enter_context(source.register_forward_hook(partial(capture, name)))
            yield feats
        feats.extend(level for maps in outputs.values() for level in maps)
        if getattr(self.reid_head, "colour_stripes", 0):
            # A preprocessor that does not normalise has neither.
            mean = getattr(self.data_preprocessor, "mean", 0)
            feats.append(images * getattr(self.data_preprocessor, "std", 1) + mean)


def _feature_sources(detector: BaseDetector, names: str | Sequence[str]) -> list[str]:
    if names == "neck" and not detector.with_neck:
        return ["backbone"]
    names = [names] if isinstance(names, str) else list(names)
    modules = dict(detector.named_modules())
    if missing := [name for name in names if name not in modules]:
        stages = ", ".join(f"backbone.{name}" for name, _ in detector.backbone.named_children())
        raise UserError(
            f"reid_features names {missing[0]!r}, which the detector does not have. "
            f"Use neck, backbone, or a list from: {stages}."
        )
    return names
