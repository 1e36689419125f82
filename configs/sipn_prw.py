# All of PRW on one GPU. The input size and the schedule's length follow the published systems.
_base_ = ["_base_/sipn_densenet121.py", "_base_/prw.py", "_base_/sipn_runtime.py"]

model = dict(
    detector=dict(
        # At this size, 98% of PRW's people are between 60 and 560 pixels tall.
        rpn_head=dict(anchor_generator=dict(scales=[4, 6, 9, 13, 20])),
        train_cfg=dict(rpn_proposal=dict(nms_pre=4000, max_per_img=1000)),
        test_cfg=dict(rpn=dict(nms_pre=2000, max_per_img=300)),
    ),
    reid_head=dict(
        shared_head=dict(type="DenseNetSharedHead", pretrained=_base_.pretrained, frozen_norm=True),
        # Five times the people need a sharper softmax.
        oim_head=dict(in_channels=3072 + 1024, scale=15),
    ),
)

scale = (1500, 900)
train_pipeline = [
    dict(type="LoadScene"),
    dict(type="LoadAnnotations"),
    dict(type="RandomResize", scale=scale, ratio_range=(0.8, 1.1), keep_ratio=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackPersonSearchInputs"),
]
test_pipeline = [
    dict(type="LoadScene"),
    dict(type="Resize", scale=scale, keep_ratio=True),
    dict(type="LoadAnnotations"),
    dict(type="PackPersonSearchInputs"),
]
train_dataloader = dict(batch_size=4, num_workers=4, dataset=dict(pipeline=train_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=18)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=5e-4, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.2), reid_head=dict(lr_mult=0.2))),
    clip_grad=dict(max_norm=10),
)
default_hooks = dict(logger=dict(interval=10))  # a step can take seconds
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=500, by_epoch=False),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
auto_scale_lr = dict(base_batch_size=4)
