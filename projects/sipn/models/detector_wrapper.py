"""What models share that find people with a stock detector, and embed them with a head."""

import math
from typing import Any

from mmdet.models import BaseDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from mmps.errors import UserError
from sipn.evaluation.predictions import MIN_SCORE


class DetectorWrapper(BaseDetector):
    """Holds an unchanged ``detector``, whose data preprocessor becomes its own, and a head."""

    def __init__(self, detector: dict, reid_head: dict, person_score: float) -> None:
        if not 0 < person_score < 1:
            raise UserError(f"person_score is {person_score}. Give a score between 0 and 1.")
        built = MODELS.build(detector)
        super().__init__(data_preprocessor=built.data_preprocessor)
        self.detector = built
        self.reid_head = MODELS.build(reid_head)
        self.score_power = math.log(MIN_SCORE, person_score)

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return self.detector.extract_feat(batch_inputs)

    def _forward(self, batch_inputs: Tensor, batch_data_samples: Any = None) -> Any:
        return self.detector._forward(batch_inputs, batch_data_samples)

    def detect_people(self, images: Tensor, samples: list[DetDataSample]) -> list[DetDataSample]:
        """Predict class 0 in input pixels, with ``person_score`` moved to ``MIN_SCORE``."""
        samples = self.detector.predict(images, samples, rescale=False)
        for sample in samples:
            people = sample.pred_instances[sample.pred_instances.labels == 0]
            people.scores = people.scores**self.score_power
            sample.pred_instances = people
        return samples


def query_boxes(sample: DetDataSample, like: Tensor) -> Tensor:
    """Return the sample's query boxes, which a stock pipeline leaves out."""
    return sample.get("query_boxes", like.new_zeros(0, 4))


def to_original_pixels(sample: DetDataSample) -> None:
    """Undo the resizing of the predicted boxes, and clip them to the image."""
    boxes = get_box_tensor(sample.pred_instances.bboxes)
    boxes = boxes / boxes.new_tensor(sample.scale_factor).repeat(2)
    height, width = sample.ori_shape[:2]
    sample.pred_instances.bboxes = boxes.clamp(min=0).minimum(boxes.new_tensor([width, height] * 2))
