"""An assigner that honours ignored regions in every image."""

from typing import Any

from mmdet.models.task_modules import AssignResult, MaxIoUAssigner
from mmdet.registry import TASK_UTILS
from mmengine.structures import InstanceData


@TASK_UTILS.register_module()
class IgnoringMaxIoUAssigner(MaxIoUAssigner):
    """In an image with no true box, the stock assigner makes even ignored regions negatives."""

    def __init__(self, ignore_iof_thr: float = 0.5, **kwargs: Any) -> None:
        super().__init__(ignore_iof_thr=ignore_iof_thr, **kwargs)

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        result = super().assign(pred_instances, gt_instances, gt_instances_ignore, **kwargs)
        if gt_instances_ignore and not gt_instances and self.ignore_iof_thr > 0:
            covered = self.iou_calculator(pred_instances.priors, gt_instances_ignore.bboxes, "iof")
            result.gt_inds[covered.amax(dim=1) > self.ignore_iof_thr] = -1
        return result
