"""Person search in two steps: a finished detector, then a description of each crop."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmcv.transforms import BaseTransform
from mmdet.models import DETR
from mmdet.registry import MODELS, TRANSFORMS
from mmdet.structures import DetDataSample
from mmengine.model import BaseModule
from PIL import Image
from torch import Tensor
from torchvision.ops import nms

from mmps.errors import UserError
from mmps.hardware import maps_in_bfloat16
from mmps.search.query import cut_out
from mmps.stripes import colour_stripes, in_colour_space, pool_stripes, standardised
from sipn.evaluation.predictions import MIN_SCORE
from sipn.models.detector_wrapper import DetectorWrapper, query_boxes, to_original_pixels

_CROPS_AT_ONCE = 64
_COLOUR_SIZE = (48, 16)


@TRANSFORMS.register_module()
class KeepScene(BaseTransform):
    """Keep the frame as ``ori_img``, so that crops have all the pixels that resizing loses."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        return results | {"ori_img": results["img"]}


@MODELS.register_module()
class CropPersonSearch(DetectorWrapper):
    """Predicts as ``PersonSearch`` does, from each sample's ``ori_img``. It does not train.

    Args:
        detector: Any mmdet detector whose class 0 is people.
        reid_head: A ``CropStripesHead``.
        person_score: As in ``PersonSearch``. Boxes that score less are dropped.
        nms_iou: The overlap at which two boxes are one person.
    """

    def __init__(
        self, detector: dict, reid_head: dict, person_score: float, nms_iou: float
    ) -> None:
        super().__init__(detector, reid_head, person_score)
        self.nms_iou = nms_iou

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict:
        raise UserError("CropPersonSearch has nothing to train. Use PersonSearch.")

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]
    ) -> list[DetDataSample]:
        samples = self.detect_people(batch_inputs, batch_data_samples)
        for sample in samples:
            found = sample.pred_instances[sample.pred_instances.scores >= MIN_SCORE]
            found = found[nms(found.bboxes, found.scores, self.nms_iou)]
            sample.pred_instances = found
            to_original_pixels(sample)
            queries = query_boxes(sample, found.bboxes)
            queries = queries / queries.new_tensor(sample.scale_factor).repeat(2)
            boxes = torch.cat([found.bboxes, queries]).cpu().numpy()
            embeddings = self.reid_head(sample.ori_img, boxes)
            found.embeddings, sample.query_embeddings = embeddings.tensor_split([len(found)])
        return samples


@MODELS.register_module()
class CropStripesHead(BaseModule):
    """Colour histograms and a frozen network's map, both in stripes, projected at random.

    Args:
        backbone: Takes RGB, normalised as for ImageNet. Its last map is used.
        channels: Of that map.
        size: The (height, width) of a crop for the backbone.
        stripes, weight: Of the backbone's part. The colours have a weight of 1.
        colour_bins, colour_stripes: Of the joint HSV histograms.
        embed_dim: The projection keeps an index a quarter of the size, for half a point of mAP.
    """

    projection: Tensor

    def __init__(
        self,
        backbone: dict,
        channels: int,
        size: tuple[int, int] = (128, 48),
        stripes: int = 4,
        weight: float = 1.7,
        colour_bins: tuple[int, int, int] = (12, 5, 4),
        colour_stripes: int = 8,
        embed_dim: int = 1024,
    ) -> None:
        super().__init__()
        self.backbone = MODELS.build(backbone)
        self.size, self.stripes, self.weight = size, stripes, weight
        self.colour_bins, self.colour_stripes = colour_bins, colour_stripes
        self.out_channels = embed_dim
        shape = (math.prod(colour_bins) * colour_stripes + channels * stripes, embed_dim)
        self.register_buffer("projection", torch.empty(shape))  # first, so that limits see it
        # NumPy promises that this generator's numbers never change, and torch does not.
        signs = np.random.RandomState(0).randint(2, size=shape, dtype=np.int32) * 2 - 1
        self.projection.copy_(torch.from_numpy(signs))

    def forward(self, image: np.ndarray, boxes: np.ndarray) -> Tensor:
        """Return a unit embedding for each of the boxes in a BGR image."""
        crops = [Image.fromarray(cut_out(image, box)) for box in boxes]
        starts = range(0, len(crops), _CROPS_AT_ONCE)
        parts = [self._embedded(crops[start : start + _CROPS_AT_ONCE]) for start in starts]
        return torch.cat([self.projection[:0], *parts])

    def _embedded(self, crops: list[Image.Image]) -> Tensor:
        small, large = _stacked(crops, _COLOUR_SIZE), _stacked(crops, self.size)
        device = self.projection.device
        colours = colour_stripes(small, "HSV", self.colour_bins, self.colour_stripes).to(device)
        images = standardised(in_colour_space(large, "RGB"))
        maps = self.backbone(images.to(device))[-1]
        # Narrow stripes, averaged in pairs, have flat tops: each part of the body counts evenly.
        stripes = pool_stripes(maps, 2 * self.stripes).unflatten(1, (-1, 2)).mean(dim=2).flatten(1)
        texture = stripes.sign() * stripes.abs().sqrt()
        joined = torch.cat([F.normalize(colours), self.weight * F.normalize(texture)], dim=1)
        return F.normalize(joined @ self.projection)


def _stacked(crops: list[Image.Image], size: tuple[int, int]) -> np.ndarray:
    return np.array([crop.resize(size[::-1], Image.Resampling.BILINEAR) for crop in crops])


@MODELS.register_module()
class MixedPrecisionDETR(DETR):
    """DETR, with its backbone in bfloat16 where a CPU has that."""

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        images = batch_inputs.contiguous(memory_format=torch.channels_last)
        return self.neck(maps_in_bfloat16(self.backbone, images))
