"""An assigner that honours ignored regions in every image."""

from typing import Any

from mmdet.models.task_modules import AssignResult, MaxIoUAssigner
from mmdet.registry import TASK_UTILS
from mmengine.structures import InstanceData


@TASK_UTILS.register_module()
class IgnoringMaxIoUAssigner(MaxIoUAssigner):
    """Leaves out the negatives that an ignored region covers, and nothing else.

    The stock assigner drops positives there too, so a person in front of a crowd is never learned.
    And in an image with no true box, it makes even ignored regions negatives.
    """

    def __init__(self, ignore_iof_thr: float = 0.5, **kwargs: Any) -> None:
        super().__init__(ignore_iof_thr=ignore_iof_thr, **kwargs)

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        result = super().assign(pred_instances, gt_instances, **kwargs)
        if gt_instances_ignore and self.ignore_iof_thr > 0:
            covered = self.iou_calculator(pred_instances.priors, gt_instances_ignore.bboxes, "iof")
            result.gt_inds[(result.gt_inds == 0) & (covered.amax(dim=1) > self.ignore_iof_thr)] = -1
        return result
