"""Import this module to add SALR's parts to mmpretrain's registries."""

import importlib

from mmps import toolbox

toolbox.install("mmpretrain")

for _module in ("adapter", "datasets.dataset", "evaluation.evaluator", "evaluation.runner"):
    importlib.import_module(f"salr.{_module}")
