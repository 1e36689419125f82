# mmdet's DETR. It uses only the last of ResNet-50's maps, but the head still reads the finer ones.
_base_ = "faster_rcnn.py"
from mmps.toolbox.stock import stock_detector  # noqa: E402

detector = stock_detector("detr/detr_r50_8xb2-150e_coco.py", _base_.pretrained)
model = dict(detector=dict(detector, _delete_=True))
del detector

# From ImageNet weights alone, DETR needs far more steps than the others. Start from a checkpoint.
optim_wrapper = dict(optimizer=dict(lr=1e-4), clip_grad=dict(max_norm=0.1))
