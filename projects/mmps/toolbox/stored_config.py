"""Configs inside data files, which may name only the parts in ``safe_parts`` and our own.

mmengine imports whatever a ``type`` or ``_scope_`` names and calls it, and mmcv passes the
``type`` of an NMS to ``eval``. So those are checked first. A part may also look up any other of
its arguments, so while a stored config is built, the registries hold nothing else.
"""

import logging
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from mmengine.config import Config, ConfigDict
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, RUNNERS, TASK_UTILS, TRANSFORMS, DefaultScope, Registry

from mmps.description import damaged, settings_in
from mmps.errors import UserError
from mmps.files import PathLike
from mmps.limits import MAX_FACTOR, MAX_STEPS
from mmps.model_file import StoredModel, read_description, read_model
from mmps.stored_settings import BuildingBudget, blamed_on, check_numbers
from mmps.toolbox.config import nested_dicts
from mmps.toolbox.safe_parts import is_safe, is_stock

_SCOPES = ("mmengine", "mmdet", "mmpretrain")
# Types that parts read for themselves: of an NMS, a RoI layer, and in Cascade RPN and FPG.
_UNREGISTERED = {
    *("nms", "soft_nms", "RoIAlign", "RoIPool", "SimpleRoIAlign", "DeformRoIPoolPack"),
    *("ModulatedDeformRoIPoolPack", "offset", "dilation"),
    *("conv", "interpolation_conv", "last_conv"),
}
# A run's copy of its config is Python. mmengine escapes no key in it, and expands {{ in a text.
_PLAIN_KEY = re.compile(r"[\w.-]*")

_allowed: ContextVar[Mapping[str, type] | None] = ContextVar("allowed", default=None)
_stock_get = Registry.get

logger = logging.getLogger(__name__)


def _guarded_get(registry: Registry, key: str) -> Any:
    if (allowed := _allowed.get()) is None:
        return _stock_get(registry, key)
    part = _stock_get(registry, key) if key in allowed else None
    return part if is_safe(part) else None


Registry.get = _guarded_get


def checked_config(stored: Any, path: PathLike) -> ConfigDict:
    """Return a stored config with no source of weights, if it can import or evaluate nothing."""
    if not isinstance(stored, dict):
        raise damaged(path, "it does not describe its network")
    config, parts = ConfigDict(stored), _safe_parts()
    for part in nested_dicts(config):
        if "init_cfg" in part:  # which some parts act on as they are built
            part["init_cfg"] = None
        kind = parts.get(str(part.get("type")))
        if "pretrained" in part and (kind is None or is_stock(kind)):
            part["pretrained"] = None
    allowed = {"type": parts.keys() | _UNREGISTERED, "_scope_": _SCOPES}
    for _, key, value in settings_in(config):
        # A part may make a dict of a list of pairs, in which a key would pass for a value.
        is_odd = isinstance(value, str) and (value in allowed or "{{" in value)
        if is_odd or not _PLAIN_KEY.fullmatch(key):
            raise damaged(path, f"its config holds {key!r:.40}: {value!r:.40}")
        if key == "type" and str(value).endswith("LoadImageFromFile"):
            raise UserError(f"{path} names {value!r:.80}. Start the test pipeline with LoadScene.")
        if key in allowed and not (isinstance(value, str) and value in allowed[key]):
            raise UserError(
                f"{path} names {value!r:.80}, which is not a registered part that is safe to "
                "build from a model file. docs/formats.md says which are. If the part is your "
                "own, import its module first."
            )
    check_numbers(config, path)
    return config


@contextmanager
def only_safe_parts() -> Iterator[None]:
    token = _allowed.set(_safe_parts())
    try:
        yield
    finally:
        _allowed.reset(token)


def build_stored(stored: StoredModel, path: PathLike, scope: str) -> tuple[Any, Compose]:
    """Return a file's network, as yet without its weights, and its pipeline for an ``img``."""
    settings = network_settings(stored.description, path)
    with blamed_on(path), DefaultScope.overwrite_default_scope(scope), only_safe_parts():
        steps = [step for step in settings.pipeline if step["type"] != "LoadAnnotations"]
        with BuildingBudget(stored.tensors):
            model = MODELS.build(settings.model)
        return revert_sync_batchnorm(model).eval(), Compose(steps)


def adopt_stored_model(cfg: Config, path: PathLike) -> None:
    """Make ``cfg`` describe the model in ``path``, whose weights suit no other settings."""
    description = read_description(path, RUNNERS.get(cfg.runner_type).method)
    if "test_dataloader" not in cfg:  # the runner takes all from the file, and refuses changes
        cfg.model = {}
        return
    places = {"model": cfg, "pipeline": cfg.test_dataloader.dataset}
    if not (differing := [key for key in places if places[key][key] != description.get(key)]):
        return
    # The Runner builds with no guard, so it gets only what has been built and run under one.
    model, pipeline = build_stored(read_model(path), path, cfg.default_scope)
    with blamed_on(path), DefaultScope.overwrite_default_scope(cfg.default_scope), torch.no_grad():
        model.test_step(pseudo_collate([pipeline({"img": np.zeros((96, 128, 3), np.uint8)})]))
    settings = network_settings(description, path)
    for key in differing:
        places[key][key] = settings[key]
        if description.get("trained", True):
            logger.warning(
                f"The config's {key} is not the one that {path} was trained with, which is used "
                "instead. To change a setting of that, use --cfg-options."
            )


def network_settings(description: dict[str, Any], path: PathLike) -> ConfigDict:
    """Return the checked ``model`` and ``pipeline`` of a description."""
    model, steps = description.get("model"), description.get("pipeline")
    is_list = isinstance(steps, list | tuple) and all(isinstance(step, dict) for step in steps)
    if not (isinstance(model, dict) and is_list):
        raise damaged(path, "it does not describe its network and its pipeline")
    settings = checked_config({"model": model, "pipeline": steps}, path)
    factors = (
        value
        for _, key, value in settings_in(steps)
        if key == "scale_factor" and isinstance(value, int | float) and value > 1
    )
    if len(settings.pipeline) > MAX_STEPS or math.prod(factors) > MAX_FACTOR:
        raise damaged(path, "its pipeline is too long, or enlarges a frame too much")
    return settings


def _safe_parts() -> dict[str, type]:
    parts, registries = {}, [MODELS, TASK_UTILS, TRANSFORMS]
    for registry in registries:
        registries.extend(registry.children.values())
        for name, part in registry.module_dict.items():
            if registry.scope in _SCOPES and is_safe(part):
                parts[name] = parts[f"{registry.scope}.{name}"] = part
    return parts
