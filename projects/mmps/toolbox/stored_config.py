"""Configs inside data files: as JSON, and checked before a registry sees them.

mmengine imports whatever a ``type`` or ``_scope_`` names and calls it, and mmcv passes the
``type`` of an NMS to ``eval``. A stored config may therefore name registered parts only.
"""

import logging
from collections.abc import Iterator
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS, RUNNERS, TASK_UTILS, TRANSFORMS, WEIGHT_INITIALIZERS, Registry

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.model_file import read_model
from mmps.toolbox.config import nested_dicts

_TUPLE = "_tuple_"
_SCOPES = ("mmengine", "mmdet", "mmpretrain")
_UNREGISTERED_OPS = {"nms", "soft_nms", "RoIAlign", "RoIPool"}
_EVALUATE_ARGUMENTS = {"CameraMotionCompensation", "torchvision"}

logger = logging.getLogger(__name__)


def store_config(config: Any) -> Any:
    """Return ``config`` as JSON data. Tuples are marked, since mmcv refuses a list for some."""
    if isinstance(config, dict):
        return {key: store_config(value) for key, value in config.items()}
    if isinstance(config, list | tuple):
        items = [store_config(item) for item in config]
        return {_TUPLE: items} if isinstance(config, tuple) else items
    if not isinstance(config, str | int | float | None):
        raise UserError(
            f"A model file cannot hold the config value {config!r}. "
            "Use strings, numbers, lists and dicts, and name each type with a string."
        )
    return config


def restore_config(stored: Any, source: str) -> Any:
    """Undo ``store_config``, refusing a config that could import or evaluate anything."""
    config = _restored(stored)
    names = set(_UNREGISTERED_OPS)
    for root in (MODELS, TASK_UTILS, TRANSFORMS, WEIGHT_INITIALIZERS):
        names.update(_registered_names(root))
    allowed = {"type": names, "_scope_": set(_SCOPES)}
    for key, value in (entry for part in nested_dicts(config) for entry in part.items()):
        if key in allowed and not (isinstance(value, str) and value in allowed[key]):
            raise UserError(
                f"{source} names {value!r}, which is not a registered part, so it was not built. "
                "If the part is your own, import its module before opening the model."
            )
    return config


def adopt_stored_model(cfg: Config, path: PathLike) -> None:
    """Make ``cfg`` describe the model in ``path``, whose weights suit no other settings."""
    stored = restore_config(read_model(path).description, str(path))
    runner = RUNNERS.get(cfg.runner_type)
    if stored.get("method") != runner.method:
        raise UserError(f"{path} is a {stored.get('method')} model. Give a config of that method.")
    places = {"model": cfg, "pipeline": cfg.get("test_dataloader", {}).get("dataset")}
    for key, place in places.items():
        if key in stored and place[key] != stored[key]:
            place[key] = stored[key]
            logger.warning(
                f"The config's {key} is not the one that {path} was trained with, which is used "
                "instead. To change a setting of that, use --cfg-options."
            )


def _restored(stored: Any) -> Any:
    if isinstance(stored, list):
        return [_restored(item) for item in stored]
    if isinstance(stored, dict):
        parts = ConfigDict({key: _restored(value) for key, value in stored.items()})
        return tuple(parts[_TUPLE]) if _TUPLE in parts else parts
    return stored


def _registered_names(registry: Registry) -> Iterator[str]:
    if registry.scope in _SCOPES:
        for name in registry.module_dict:
            if name.partition("/")[0] not in _EVALUATE_ARGUMENTS:
                yield from (name, f"{registry.scope}.{name}")
    for child in registry.children.values():
        yield from _registered_names(child)
