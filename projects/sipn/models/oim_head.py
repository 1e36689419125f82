"""The OIM head, in mmdet's registry."""

from mmdet.registry import MODELS

from sipn.ops import OIMHead

MODELS.register_module(module=OIMHead)
