# The paper's table 6, on ResNet-34.
_base_ = "sipn_paper_resnet50.py"

pretrained = "timm/resnet34.a1_in1k"
model = dict(
    backbone=dict(name="resnet34", pretrained=pretrained),
    rpn_head=dict(in_channels=256),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=256),
        shared_head=dict(depth=34, init_cfg=dict(pretrained=pretrained)),
        bbox_head=dict(in_channels=512),
        oim_head=dict(in_channels=512),
    ),
)
