# The default model on ResNet-50. For any other timm backbone, change the name and nothing else.
_base_ = "../sipn_prw_cpu.py"

pretrained = True
model = dict(
    detector=dict(
        backbone=dict(
            _delete_=True,
            type="TimmBackbone",
            name="resnet50.tv_in1k",
            pretrained=pretrained,
            strides=(4, 8, 16),
            out_channels=(128, 256, 512),  # the DenseNet's
            frozen_norm=True,
        ),
        data_preprocessor=dict(pad_size_divisor=32),
    )
)
