# All but the model: PRW at the input size of mmdet's own configs, and a schedule for one GPU.
_base_ = ["prw.py", "sipn_runtime.py"]

loading = [dict(type="LoadScene"), dict(type="LoadAnnotations"), dict(type="HideIgnoredRegions")]
train_pipeline = [
    *loading,
    dict(type="RandomResize", scale=(1333, 800), ratio_range=(0.8, 1.1), keep_ratio=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackPersonSearchInputs"),
]
test_pipeline = [
    dict(type="LoadScene"),
    dict(type="Resize", scale=(1333, 800), keep_ratio=True),
    dict(type="LoadAnnotations"),
    dict(type="PackPersonSearchInputs"),
]
train_dataloader = dict(batch_size=4, num_workers=4, dataset=dict(pipeline=train_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=12)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=2e-4, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.3)), bypass_duplicate=True),
    clip_grad=dict(max_norm=10),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=100, by_epoch=False),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
auto_scale_lr = dict(base_batch_size=4)
