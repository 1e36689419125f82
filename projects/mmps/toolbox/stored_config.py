"""Configs inside data files: as JSON, and checked before a registry sees them.

mmengine imports whatever a ``type`` or ``_scope_`` names and calls it, and mmcv passes the
``type`` of an NMS to ``eval``. A stored config may therefore name registered parts only.
"""

from collections.abc import Iterator
from typing import Any

from mmengine.config import ConfigDict
from mmengine.registry import MODELS, TASK_UTILS, TRANSFORMS, WEIGHT_INITIALIZERS, Registry

from mmps.errors import UserError
from mmps.toolbox.config import nested_dicts

_TUPLE = "_tuple_"
_SCOPES = ("mmengine", "mmdet", "mmpretrain")
_UNREGISTERED_OPS = {"nms", "soft_nms", "RoIAlign", "RoIPool"}
_EVALUATE_ARGUMENTS = {"CameraMotionCompensation", "torchvision"}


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
