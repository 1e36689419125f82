"""mmdet's own detectors, for use in a config. Importing this does not import torch."""

from mmengine.config import ConfigDict

from mmps.errors import UserError
from mmps.toolbox.config import import_custom_modules, nested_dicts, package_folder, read_any_config

_LOAD_FOR_THEMSELVES = ("SIPNDenseNet", "TimmBackbone")
_NEED_MMENGINES_LOADER = (
    "SwinTransformer",
    "PyramidVisionTransformer",
    "PyramidVisionTransformerV2",
    "DetectoRS_ResNet",
)


def stock_detector(name: str, pretrained: str | None) -> ConfigDict:
    """Return the ``model`` of an mmdet config, and nothing else of it.

    ``_base_`` would bring COCO's data and schedule too, and two bases may not share a key.

    Args:
        name: The config's path in mmdet's ``configs`` folder, or the absolute path of your own.
        pretrained: A Hugging Face repository or a file to take the place of the config's
            ImageNet weights, or None for a random start.
    """
    folder = package_folder("mmdet") / ".mim/configs"
    if not (folder / name).is_file():
        raise UserError(f"mmdet has no config {name}. Give a path inside {folder}.")
    cfg = read_any_config(folder / name)
    import_custom_modules(cfg)
    detector = cfg.model
    parts = [part for part in nested_dicts(detector) if _is_pretrained(part.get("init_cfg"))]
    for part in parts or [detector.backbone]:
        if part["type"] in _LOAD_FOR_THEMSELVES:
            part["pretrained"] = pretrained
        elif part["type"] in _NEED_MMENGINES_LOADER:
            if pretrained is not None:
                raise UserError(
                    f"mmdet's {part['type']} loads weights in its own way. Give pretrained=None, "
                    "then set its init_cfg to dict(type='Pretrained', checkpoint=FILE)."
                )
            part["init_cfg"] = None
        else:
            part["init_cfg"] = {"type": "StrictPretrained", "pretrained": pretrained}
    return detector


def _is_pretrained(init_cfg: object) -> bool:
    return isinstance(init_cfg, dict) and init_cfg.get("type") == "Pretrained"
