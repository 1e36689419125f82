# Our DenseNet in place of ResNet-50, under the FPN of mmdet's Faster R-CNN.
_base_ = "faster_rcnn.py"

pretrained = "timm/densenet121.tv_in1k"
model = dict(
    detector=dict(
        backbone=dict(
            _delete_=True,
            type="SIPNDenseNet",
            out_stages=(1, 2, 3),
            frozen_stages=1,
            pretrained=pretrained,
            frozen_norm=True,
        ),
        neck=dict(in_channels=[128, 256, 512]),  # the FPN adds strides 32 and 64
    ),
    reid_features="backbone",
    reid_head=dict(stripes=[(128, 8), (256, 4), (512, 2)]),
)
