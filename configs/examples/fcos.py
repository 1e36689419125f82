# mmdet's FCOS, in the variant whose ResNet-50 fits timm's ImageNet weights.
_base_ = "faster_rcnn.py"
from mmps.toolbox.stock import stock_detector  # noqa: E402

detector = stock_detector(
    "fcos/fcos_r50_fpn_gn-head-center-normbbox-centeronreg-giou_8xb8-amp-lsj-200e_coco.py",
    _base_.pretrained,
)
detector.data_preprocessor.batch_augments = None  # they pad to the crops of that recipe
# Its score is a class score times a centreness, so 0.5 for each is 0.25.
model = dict(detector=dict(detector, _delete_=True), person_score=0.25)
del detector
