"""Import this module to add SIPN's parts to mmdet's registries."""

import importlib

from mmps import toolbox

toolbox.install("mmdet")

for _module in (
    "datasets.dataset",
    "datasets.transforms",
    "engine.person_table",
    "engine.runner",
    "evaluation.metric",
    "models.densenet",
    "models.oim_head",
    "models.person_search",
    "models.proposal_head",
    "models.pst_extractor",
    "models.reid_head",
    "models.single_pass",
):
    importlib.import_module(f"sipn.{_module}")
importlib.import_module("mmps.toolbox.assigner")
