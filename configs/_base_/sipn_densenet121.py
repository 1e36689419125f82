# A light Faster R-CNN finds people; at stride 16 alone it merges those who stand side by side.
# The re-ID head samples its final boxes from all three of the backbone's maps, because the finer
# ones still hold colour.
pretrained = "timm/densenet121.tv_in1k"


def _assigner(positive, negative, least):
    return dict(
        type="IgnoringMaxIoUAssigner",
        pos_iou_thr=positive,
        neg_iou_thr=negative,
        min_pos_iou=least,
        match_low_quality=least < positive,
    )


detector = dict(
    type="FasterRCNN",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=16,
    ),
    backbone=dict(
        type="SIPNDenseNet",
        out_stages=(1, 2, 3),
        frozen_stages=1,
        pretrained=pretrained,
        frozen_norm=True,
        bfloat16_inference=True,
    ),
    neck=dict(type="FPN", in_channels=[128, 256, 512], out_channels=128, start_level=1, num_outs=2),
    rpn_head=dict(
        type="RPNHead",
        in_channels=128,
        feat_channels=128,
        anchor_generator=dict(
            type="AnchorGenerator", scales=[4.5, 6.5, 9.5, 13], ratios=[2.8], strides=[8, 16]
        ),
        loss_bbox=dict(type="L1Loss"),
    ),
    roi_head=dict(
        type="StandardRoIHead",
        # No warp here: the box regressor has to see where the proposal really is.
        bbox_roi_extractor=dict(
            type="PSTRoIExtractor",
            output_size=(8, 4),
            out_channels=128,
            featmap_strides=[8],
            predict_theta=False,
        ),
        bbox_head=dict(
            type="Shared2FCBBoxHead",
            in_channels=128,
            fc_out_channels=256,
            roi_feat_size=(8, 4),
            num_classes=1,
            loss_bbox=dict(type="L1Loss"),
        ),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=_assigner(0.6, 0.3, 0.2),
            sampler=dict(
                type="RandomSampler", num=256, pos_fraction=0.5, add_gt_as_proposals=False
            ),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=dict(
            nms_pre=600, max_per_img=200, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0
        ),
        rcnn=dict(
            assigner=_assigner(0.5, 0.5, 0.5),
            sampler=dict(type="RandomSampler", num=128, pos_fraction=0.5, add_gt_as_proposals=True),
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        rpn=dict(
            nms_pre=600, max_per_img=100, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0
        ),
        rcnn=dict(score_thr=0.3, nms=dict(type="nms", iou_threshold=0.5), max_per_img=100),
    ),
)
model = dict(
    type="PersonSearch",
    detector=detector,
    reid_features="backbone",
    reid_head=dict(
        type="RoIReIDHead",
        roi_extractor=dict(
            type="PSTRoIExtractor",
            output_size=(16, 8),
            out_channels=128 + 256 + 512,
            featmap_strides=[4, 8, 16],
            stack_levels=True,
        ),
        stripes=[(128, 8), (256, 4), (512, 2)],
        centred=True,
        colour_stripes=8,
        oim_head=dict(type="OIMHead", in_channels=3072, standardize=True, scale=6),
    ),
)
del detector, _assigner
