# The OIM head in an mmpretrain classifier. Crops lie in DATA/train/PERSON/ and DATA/test/PERSON/.
custom_imports = dict(imports=["sipn.crops"])
default_scope = "mmpretrain"
runner_type = "mmpretrain.CropRunner"

model = dict(
    type="ImageClassifier",
    data_preprocessor=dict(
        type="ClsDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        to_rgb=True,
    ),
    backbone=dict(
        type="mmdet.SIPNDenseNet",
        out_stages=(1, 2, 3),
        frozen_stages=1,
        pretrained="timm/densenet121.tv_in1k",
        frozen_norm=True,
    ),
    head=dict(
        type="OIMCropHead",
        stripes=(8, 4, 2),
        in_channels=128 * 8 + 256 * 4 + 512 * 2,
        standardize=True,
        scale=10,
    ),
)

load = [dict(type="mmdet.LoadScene"), dict(type="Resize", scale=(64, 128))]
vary = [dict(type="RandomCrop", crop_size=(128, 64), padding=6), dict(type="RandomFlip", prob=0.5)]
pack = [dict(type="PackInputs")]
crops = dict(type="CustomDataset", data_root="data/crops")
train_dataloader = dict(
    batch_size=32,
    sampler=dict(type="DefaultSampler", shuffle=True),
    collate_fn=dict(type="default_collate"),
    dataset=dict(crops, data_prefix="train", pipeline=load + vary + pack),
)
test_dataloader = dict(
    train_dataloader,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(crops, data_prefix="test", pipeline=load + pack),
)
del load, vary, pack, crops

train_cfg = dict(by_epoch=True, max_epochs=4)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=2e-4, weight_decay=0.05))
param_scheduler = dict(type="CosineAnnealingLR", by_epoch=False)
auto_scale_lr = dict(base_batch_size=32)
test_cfg = dict()
test_evaluator = dict(type="CropRetrievalMetric")
default_hooks = dict(
    person_table=dict(type="mmdet.PersonTableHook"),
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=2),
)
randomness = dict(seed=0)
