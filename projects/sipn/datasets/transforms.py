"""The first and last steps of a person-search pipeline. Stock transforms go between them."""

from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.datasets.transforms import PackDetInputs
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import get_box_tensor

from mmps.errors import UserError
from mmps.images import check_annotated_size, read_image

_GREY = 114  # what stock transforms pad with


@TRANSFORMS.register_module()
class LoadScene(BaseTransform):
    """Decode ``img_path`` as search does, unless ``img`` is given. A damaged file is an error."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if "img" not in results:
            results["img"] = read_image(results["img_path"])
        height, width = results["img_shape"] = results["ori_shape"] = results["img"].shape[:2]
        annotated = results.get("width", width), results.get("height", height)
        check_annotated_size(results.get("img_path", "The image"), (width, height), annotated)
        return results


@TRANSFORMS.register_module()
class HideIgnoredRegions(BaseTransform):
    """Paint crowds and other ignored regions grey, except for the true boxes in them.

    Most stock detectors would learn the people there as background, whatever their assigner.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        ignored = results["gt_ignore_flags"].astype(bool)
        if not ignored.any():
            return results
        corners = np.asarray(get_box_tensor(results["gt_bboxes"])).round().astype(int).clip(min=0)
        hidden = np.zeros(results["img"].shape[:2], bool)
        for boxes, hide in ((corners[ignored], True), (corners[~ignored], False)):
            for x1, y1, x2, y2 in boxes:
                hidden[y1:y2, x1:x2] = hide
        results["img"] = np.where(hidden[..., None], np.uint8(_GREY), results["img"])
        return results


@TRANSFORMS.register_module()
class RandomLighting(BaseTransform):
    """Dim or brighten a frame, and veil it as glass does. Hue stays, since re-ID lives on it.

    Args:
        gain: The least and the most that the levels are multiplied by.
        veil: The most that black is raised by, of 255.
        prob: The share of the frames that change.
    """

    def __init__(
        self, gain: tuple[float, float] = (0.5, 1.3), veil: float = 30, prob: float = 0.5
    ) -> None:
        self.gain, self.veil, self.prob = gain, veil, prob

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if np.random.random() < self.prob:
            gain, black = np.random.uniform(*self.gain), np.random.uniform(0, self.veil)
            results["img"] = cv2.convertScaleAbs(results["img"], alpha=gain, beta=black)
        return results


@TRANSFORMS.register_module()
class PackPersonSearchInputs(PackDetInputs):
    """Pack as for detection, moving each label to ``person_keys`` and leaving class 0.

    ``query_boxes``, which are in the original pixels, are packed in the resized ones.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results.setdefault("scale_factor", (1.0, 1.0))
        packed = super().transform(results)
        sample = packed["data_samples"]
        for instances in (sample.gt_instances, sample.ignored_instances):
            if "labels" in instances:
                instances.person_keys = instances.labels
                instances.labels = torch.zeros_like(instances.labels)
        queries = results.get("query_boxes", np.zeros((0, 4))) * np.tile(results["scale_factor"], 2)
        if len(queries) and not _only_resized(results):
            raise UserError(
                "The test pipeline flips, crops or shifts the image, which would leave the query "
                "boxes behind. Let it only resize once, and pad on the right and below."
            )
        sample.query_boxes = torch.tensor(queries, dtype=torch.float32)
        if "scene" in results:
            sample.set_metainfo({"scene": results["scene"]})
        return packed


def _only_resized(results: dict[str, Any]) -> bool:
    resizing = np.diag([*results["scale_factor"], 1])
    top, _, left, _ = results.get("border", (0, 0, 0, 0))  # CenterNet's padding
    return np.allclose(results.get("homography_matrix", resizing), resizing) and top == left == 0
