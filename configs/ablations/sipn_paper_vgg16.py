# The paper's table 6, on VGG-16. Open: where it is cut. As in Faster R-CNN, the convolutions see
# the scene and the two hidden layers see each RoI.
_base_ = "sipn_paper_resnet50.py"

pretrained = "timm/vgg16.tv_in1k"
model = dict(
    backbone=dict(name="vgg16", pretrained=pretrained),
    rpn_head=dict(in_channels=512),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=512),
        shared_head=dict(_delete_=True, type="VGGSharedHead", pretrained=pretrained),
        bbox_head=dict(in_channels=4096, roi_feat_size=1),
        oim_head=dict(in_channels=4096),
    ),
)
