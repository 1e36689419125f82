# The PST in place of RoIAlign, in mmdet's Faster R-CNN without FPN.
_base_ = "faster_rcnn.py"
from mmps.toolbox.stock import stock_detector  # noqa: E402

detector = stock_detector("_base_/models/faster-rcnn_r50-caffe-c4.py", _base_.pretrained)
detector.roi_head.bbox_roi_extractor = dict(
    type="PSTRoIExtractor", output_size=14, out_channels=1024, featmap_strides=[16]
)
# That config is written for Caffe's weights, and timm's are in PyTorch's style.
detector.backbone.style = detector.roi_head.shared_head.style = "pytorch"
detector.data_preprocessor = _base_.model.detector.data_preprocessor
model = dict(detector=dict(detector, _delete_=True))
del detector
