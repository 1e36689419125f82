# The default model on VGG-16.
_base_ = "sipn_resnet50.py"

model = dict(detector=dict(backbone=dict(name="vgg16.tv_in1k")))
