# What the paper's claims are tried on: the default model on ResNet-50, as in its table 5, for a few
# minutes. Colour and whitening are off, so that only what was learned is compared.
_base_ = "../sipn_prw_cpu.py"

model = dict(
    detector=dict(
        backbone=dict(
            _delete_=True,
            type="TimmBackbone",
            name="resnet50.tv_in1k",
            pretrained=True,
            frozen_norm=True,
            bfloat16_inference=True,
        ),
        rpn_head=dict(anchor_generator=dict(scales=[4.5, 6.5, 9.5])),
        neck=dict(in_channels=[256, 512, 1024]),
        data_preprocessor=dict(pad_size_divisor=32),
    ),
    reid_head=dict(
        roi_extractor=dict(out_channels=256 + 512 + 1024),
        stripes=[(256, 8), (512, 4), (1024, 2)],
        oim_head=dict(in_channels=3 * 2048),
        colour_stripes=0,
    ),
)
train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[2].ratio_range = (0.56, 1.12)
train_pipeline.insert(-1, dict(type="RandomLighting"))
train_dataloader = dict(collate_fn=dict(uncut=0), dataset=dict(pipeline=train_pipeline))
test_pipeline[1].scale = (480, 384)
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
train_cfg = dict(max_epochs=2, val_begin=3)
