# PRW on a CPU: several hundred frames in about half an hour on two cores.
_base_ = ["_base_/sipn_densenet121.py", "_base_/prw.py", "_base_/sipn_runtime.py"]

scale = (600, 480)
train_pipeline = [
    dict(type="LoadScene"),
    dict(type="LoadAnnotations"),
    # Mostly smaller than in testing, which is cheaper and scores as well.
    dict(type="RandomResize", scale=scale, ratio_range=(0.7, 1.1), keep_ratio=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackPersonSearchInputs"),
]
test_pipeline = [
    dict(type="LoadScene"),
    dict(type="Resize", scale=scale, keep_ratio=True),
    dict(type="LoadAnnotations"),
    dict(type="PackPersonSearchInputs"),
]
train_dataloader = dict(
    batch_size=4,
    collate_fn=dict(type="collage"),  # a step sees one picture, of these frames' people
    num_workers=0,
    dataset=dict(pipeline=train_pipeline),
)
test_dataloader = dict(num_workers=0, dataset=dict(pipeline=test_pipeline))

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=6)
optim_wrapper = dict(
    type="AutoAmpOptimWrapper",
    optimizer=dict(type="AdamW", lr=5e-4, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.2), "reid_head": dict(lr_mult=0.4)}),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=100, by_epoch=False),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
auto_scale_lr = dict(base_batch_size=4)
