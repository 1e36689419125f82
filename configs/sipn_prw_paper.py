# SIPN as its paper describes it, on PRW. "Open" marks what the paper does not say. There we follow
# its authors' code where that is known to us, and Faster R-CNN's usual settings otherwise.
_base_ = ["_base_/prw.py", "_base_/sipn_runtime.py"]

# Open: the starting weights, and BatchNorm at batch 1. ImageNet's, frozen.
densenet = dict(pretrained="timm/densenet121.tv_in1k", frozen_norm=True)
# Open: the NMS thresholds, and how many anchors enter NMS.
proposals = dict(
    nms_pre=6000, max_per_img=128, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0
)

model = dict(
    type="SIPN",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=16,
    ),
    # The paper counts four poolings. We take the stem's stride as the first, which gives its
    # stride of 16.
    backbone=dict(type="SIPNDenseNet", stem_pool=False, transition_pool="max", **densenet),
    rpn_head=dict(
        type="PedestrianProposalHead",
        in_channels=512,
        feat_channels=512,
        # Open: the nine anchors' shapes. Ours are upright, 35 to 440 pixels tall.
        anchor_generator=dict(
            type="AnchorGenerator", scales=[2, 6, 16], ratios=[1.2, 2, 3], strides=[16]
        ),
        # Open: theta's start, range and frame. It starts at the identity, is unbounded, and
        # acts in the box's frame. True boxes and queries take their nearest anchor's theta.
        max_warp=None,
        loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=False),
        loss_bbox=dict(type="SmoothL1Loss", beta=1 / 9),
    ),
    roi_head=dict(
        type="SinglePassRoIHead",
        bbox_roi_extractor=dict(
            type="PSTRoIExtractor",
            output_size=(7, 7),  # open
            out_channels=512,
            featmap_strides=[16],
            predict_theta=False,  # the proposal head does
        ),
        shared_head=dict(type="DenseNetSharedHead", **densenet),
        # Of the paper's eight box outputs, four are the background's and never train. We omit them.
        bbox_head=dict(
            type="BBoxHead",
            with_avg_pool=True,
            roi_feat_size=7,
            in_channels=1024,
            num_classes=1,
            loss_bbox=dict(type="SmoothL1Loss", beta=1.0),
        ),
        oim_head=dict(
            type="OIMHead",
            in_channels=1024,
            embed_dim=256,
            update_from="true_boxes",
            queue_size=500,
            momentum=0.5,  # open
            scale=10,  # open: equation 8 shows no scale, and cannot learn without one
        ),
    ),
    # Open: all matching and sampling, and the losses' weights, which are all 1.
    train_cfg=dict(
        rpn=dict(
            assigner=dict(
                type="IgnoringMaxIoUAssigner",
                pos_iou_thr=0.7,
                neg_iou_thr=0.3,
                min_pos_iou=0.3,
            ),
            sampler=dict(
                type="RandomSampler", num=256, pos_fraction=0.5, add_gt_as_proposals=False
            ),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=proposals,
        rcnn=dict(
            assigner=dict(
                type="IgnoringMaxIoUAssigner",
                pos_iou_thr=0.5,
                neg_iou_thr=0.5,
                match_low_quality=False,
            ),
            sampler=dict(type="RandomSampler", num=128, pos_fraction=0.25),
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        rpn=proposals,
        rcnn=dict(score_thr=0.3, nms=dict(type="nms", iou_threshold=0.3), max_per_img=100),
    ),
)
del densenet, proposals

# Open: the input's size and the augmentation.
resize = dict(type="Resize", scale=(1000, 600), keep_ratio=True)
train_pipeline = [
    dict(type="LoadScene"),
    dict(type="LoadAnnotations"),
    resize,
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackPersonSearchInputs"),
]
test_pipeline = [
    dict(type="LoadScene"),
    resize,
    dict(type="LoadAnnotations"),
    dict(type="PackPersonSearchInputs"),
]
train_dataloader = dict(batch_size=1, dataset=dict(pipeline=train_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=6)
# Open: SGD's momentum and weight decay.
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="SGD", lr=1e-4, momentum=0.9, weight_decay=1e-4)
)
default_hooks = dict(logger=dict(interval=10))  # a step can take seconds
param_scheduler = [dict(type="MultiStepLR", milestones=[2, 4], gamma=0.1)]
auto_scale_lr = dict(base_batch_size=1)

test_evaluator = dict(protocol=dict(gallery=1000, whole_if_fewer=True, flat_iou=True))
