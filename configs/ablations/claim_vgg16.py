# Table 6: VGG-16.
_base_ = "claim_pst.py"

model = dict(
    detector=dict(backbone=dict(name="vgg16.tv_in1k"), neck=dict(in_channels=[256, 512, 512])),
    reid_head=dict(
        roi_extractor=dict(out_channels=1280),
        stripes=[(256, 8), (512, 4), (512, 2)],
        oim_head=dict(in_channels=5120),
    ),
)
