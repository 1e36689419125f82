# The default model, shrunk until it learns drawn scenes from a random start in a minute or two.
_base_ = "sipn_prw_cpu.py"

data_root = "work_dirs/demo/data"
model = dict(
    detector=dict(
        backbone=dict(
            block_layers=(2, 2, 4, 2),
            growth_rate=16,
            frozen_stages=-1,
            pretrained=None,
            frozen_norm=False,
            bfloat16_inference=False,  # it is too small to gain
        ),
        neck=dict(in_channels=[32, 32, 48], out_channels=48),
        rpn_head=dict(
            in_channels=48,
            feat_channels=48,
            anchor_generator=dict(scales=[4, 5.5], ratios=[2.6]),
        ),
        roi_head=dict(
            bbox_roi_extractor=dict(out_channels=48),
            bbox_head=dict(in_channels=48, fc_out_channels=128),
        ),
        train_cfg=dict(rcnn=dict(sampler=dict(num=48))),
    ),
    reid_head=dict(
        roi_extractor=dict(out_channels=32 + 32 + 48),
        stripes=[(32, 8), (32, 4), (48, 2)],
        oim_head=dict(in_channels=480, embed_dim=64, queue_size=50),
    ),
)

train_pipeline = [
    dict(type="LoadScene"),
    dict(type="LoadAnnotations"),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackPersonSearchInputs"),
]
test_pipeline = [
    dict(type="LoadScene"),
    dict(type="Resize", scale=(256, 192), keep_ratio=True),
    dict(type="LoadAnnotations"),
    dict(type="PackPersonSearchInputs"),
]
train_dataloader = dict(
    collate_fn=dict(type="pseudo_collate"),  # people fill these frames, so a collage saves nothing
    dataset=dict(data_root=data_root, pipeline=train_pipeline),
)
test_dataloader = dict(dataset=dict(data_root=data_root, pipeline=test_pipeline))

train_cfg = dict(max_epochs=6)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(lr=3e-3), paramwise_cfg=None)
