# mmdet's Faster R-CNN with FPN, and a head that embeds its boxes from three of ResNet-50's maps.
_base_ = "../_base_/any_detector.py"
from mmps.toolbox.stock import stock_detector  # noqa: E402  (mmengine needs _base_ first)

pretrained = "timm/resnet50.tv_in1k"
model = dict(
    type="PersonSearch",
    detector=stock_detector("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", pretrained),
    reid_features=["backbone.layer1", "backbone.layer2", "backbone.layer3"],
    reid_head=dict(
        type="RoIReIDHead",
        roi_extractor=dict(
            type="PSTRoIExtractor",
            output_size=(16, 8),
            featmap_strides=[4, 8, 16],
            stack_levels=True,
        ),
        stripes=[(256, 8), (512, 4), (1024, 2)],  # each map's channels, and its stripes
        oim_head=dict(type="OIMHead", standardize=True, scale=10),
    ),
)
