"""The OIM head on cropped people. Import this package to add its parts to mmpretrain."""

import importlib

from mmps import toolbox

toolbox.install("mmpretrain")

for _module in ("register", "crops.head", "crops.metric", "crops.runner"):
    importlib.import_module(f"sipn.{_module}")
# A model file may name registered parts only, and mmpretrain registers its own on first use.
for _module in ("datasets", "models"):
    importlib.import_module(f"mmpretrain.{_module}")
