import pytest
import torch
from mmengine.structures import InstanceData

from mmps.toolbox.assigner import IgnoringMaxIoUAssigner

PERSON, BESIDE, ELSEWHERE = [10.0, 10, 30, 60], [50.0, 10, 70, 60], [150.0, 10, 170, 60]


@pytest.mark.parametrize(("people", "expected"), [([PERSON], [1, -1, 0]), ([], [-1, -1, 0])])
def test_a_crowd_gives_no_negatives_and_costs_no_positives(people, expected):
    truth = InstanceData(
        bboxes=torch.tensor(people).view(-1, 4), labels=torch.zeros(len(people), dtype=torch.long)
    )
    result = IgnoringMaxIoUAssigner(pos_iou_thr=0.5, neg_iou_thr=0.5).assign(
        InstanceData(priors=torch.tensor([PERSON, BESIDE, ELSEWHERE])),
        truth,
        InstanceData(bboxes=torch.tensor([[0.0, 0, 100, 100]])),
    )
    assert result.gt_inds.tolist() == expected
