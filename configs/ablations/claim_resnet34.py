# Table 6: ResNet-34.
_base_ = "claim_pst.py"

model = dict(
    detector=dict(backbone=dict(name="resnet34.tv_in1k"), neck=dict(in_channels=[64, 128, 256])),
    reid_head=dict(
        roi_extractor=dict(out_channels=448),
        stripes=[(64, 8), (128, 4), (256, 2)],
        oim_head=dict(in_channels=1536),
    ),
)
