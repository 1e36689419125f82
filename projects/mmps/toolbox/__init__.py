"""Every workaround for the OpenMMLab toolbox, each with its reason."""

import importlib.util
import sys

from mmps.errors import UserError


def install(*also_needed: str) -> None:
    """Make mmdet and mmpretrain importable. Call this before importing their models."""
    missing = [
        name for name in ("mmengine", "mmcv", *also_needed) if not importlib.util.find_spec(name)
    ]
    if missing:
        raise UserError(
            f"This needs the OpenMMLab toolbox, and {', '.join(missing)} cannot be found. "
            'In the mmps checkout, run: pip install ".[toolbox]"'
        )
    try:
        import cv2  # noqa: F401
    except ImportError as error:
        raise UserError(
            f"OpenCV does not load ({error}). On a server with no libGL, run: "
            "pip uninstall -y opencv-python && pip install opencv-python-headless"
        ) from error

    # mmdet imports mmcv's compiled ops as it loads, and mmcv-lite has none.
    if "mmcv._ext" not in sys.modules and not importlib.util.find_spec("mmcv._ext"):
        from mmps.toolbox.ops import extension_module

        sys.modules["mmcv._ext"] = extension_module()

    # mmdet imports mmpretrain's models, whose multimodal part fails beside transformers 5.
    if importlib.util.find_spec("mmpretrain") and importlib.util.find_spec("transformers"):
        from mmpretrain.utils import dependency

        dependency.WITH_MULTIMODAL = False
