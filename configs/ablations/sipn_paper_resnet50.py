# The paper's table 6, on ResNet-50. Open: where it is cut. As with the DenseNet, three stages see
# the scene and the fourth sees each RoI.
_base_ = "../sipn_prw_paper.py"

pretrained = "timm/resnet50.tv_in1k"
model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmBackbone",
        name="resnet50",
        pretrained=pretrained,
        strides=(16,),
        frozen_norm=True,
    ),
    rpn_head=dict(in_channels=1024),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=1024),
        shared_head=dict(
            _delete_=True,
            type="ResLayer",
            depth=50,
            stride=1,
            norm_cfg=dict(type="BN", requires_grad=False),
            init_cfg=dict(type="StrictPretrained", pretrained=pretrained),
        ),
        bbox_head=dict(in_channels=2048),
        oim_head=dict(in_channels=2048),
    ),
)
