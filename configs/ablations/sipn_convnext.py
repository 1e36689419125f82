# The default model on ConvNeXt-T.
_base_ = "sipn_resnet50.py"

model = dict(detector=dict(backbone=dict(name="convnext_tiny.fb_in22k_ft_in1k")))
