"""Configs inside data files: checked before a registry sees them.

mmengine imports whatever a ``type`` or ``_scope_`` names and calls it, and mmcv passes the
``type`` of an NMS to ``eval``. A stored config may therefore name registered parts only.
"""

import logging
import re
from collections.abc import Iterator
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import MODELS, RUNNERS, TASK_UTILS, TRANSFORMS, WEIGHT_INITIALIZERS, Registry

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.model_file import read_description
from mmps.toolbox.config import nested_dicts

_SCOPES = ("mmengine", "mmdet", "mmpretrain")
_UNREGISTERED_OPS = {"nms", "soft_nms", "RoIAlign", "RoIPool"}
_EVALUATE_ARGUMENTS = {"CameraMotionCompensation", "torchvision"}
#: The modules whose parts download, unpickle or run a file that their arguments name.
_OPEN_FILES = re.compile(
    r"mmdet\..*\.(kd_one_stage|lad|glip|grounding_dino|atss_vlfusion_head|bert|aflink"
    r"|text_transformers)$"
    r"|mmpretrain\.models\.(multimodal|selfsup|retrievers|.*(timm|hugging_?face|quantizer))"
)

logger = logging.getLogger(__name__)


def checked_config(stored: dict[str, Any], source: str) -> ConfigDict:
    """Return a stored config, refusing one that could import or evaluate anything."""
    config = ConfigDict(stored)
    names = set(_UNREGISTERED_OPS)
    for root in (MODELS, TASK_UTILS, TRANSFORMS, WEIGHT_INITIALIZERS):
        names.update(_registered_names(root))
    allowed = {"type": names, "_scope_": set(_SCOPES)}
    for key, value in (entry for part in nested_dicts(config) for entry in part.items()):
        if key in allowed and not (isinstance(value, str) and value in allowed[key]):
            raise UserError(
                f"{source} names {value!r}, which is not a registered part that is safe to "
                "build from a file. If the part is your own, import its module first."
            )
    return config


def adopt_stored_model(cfg: Config, path: PathLike) -> None:
    """Make ``cfg`` describe the model in ``path``, whose weights suit no other settings."""
    description = read_description(path, RUNNERS.get(cfg.runner_type).method)
    if "model" not in description:  # the runner takes all from the file, and refuses changes
        cfg.model = {}
    places = {"model": cfg, "pipeline": cfg.get("test_dataloader", {}).get("dataset")}
    stored = checked_config(
        {key: description[key] for key in places if key in description}, str(path)
    )
    for key, value in stored.items():
        differs, places[key][key] = places[key][key] != value, value
        if differs and description.get("trained", True):
            logger.warning(
                f"The config's {key} is not the one that {path} was trained with, which is used "
                "instead. To change a setting of that, use --cfg-options."
            )


def _registered_names(registry: Registry) -> Iterator[str]:
    if registry.scope in _SCOPES:
        for name, part in registry.module_dict.items():
            opens_files = any(
                _OPEN_FILES.match(getattr(kin, "__module__", ""))
                for kin in getattr(part, "__mro__", [part])
            )
            if not opens_files and name.partition("/")[0] not in _EVALUATE_ARGUMENTS:
                yield from (name, f"{registry.scope}.{name}")
    for child in registry.children.values():
        yield from _registered_names(child)
