"""Import this module to add SIPN's parts to mmdet's registries."""

import importlib
import pkgutil

from mmps import toolbox

toolbox.install("mmdet")

for _package in map(importlib.import_module, ("sipn.engine", "sipn.models")):
    for _part in pkgutil.iter_modules(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_part.name)
for _module in ("datasets.collage", "datasets.dataset", "datasets.transforms", "evaluation.metric"):
    importlib.import_module(f"sipn.{_module}")
for _module in ("assigner", "precision"):
    importlib.import_module(f"mmps.toolbox.{_module}")
