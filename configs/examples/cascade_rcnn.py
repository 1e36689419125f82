# mmdet's Cascade R-CNN. It has the same ResNet-50, so the re-ID head is inherited.
_base_ = "faster_rcnn.py"
from mmps.toolbox.stock import stock_detector  # noqa: E402

detector = stock_detector("cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco.py", _base_.pretrained)
model = dict(detector=dict(detector, _delete_=True))
del detector
