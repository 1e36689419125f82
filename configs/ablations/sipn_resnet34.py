# The default model on ResNet-34.
_base_ = "sipn_resnet50.py"

model = dict(detector=dict(backbone=dict(name="resnet34.a1_in1k")))
