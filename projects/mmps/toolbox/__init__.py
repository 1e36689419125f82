"""Every workaround for the OpenMMLab toolbox, each with its reason."""

import contextlib
import importlib.util
import sys
from types import SimpleNamespace
from typing import Any

from mmps.errors import UserError
from mmps.toolbox.noise import hide_noise
from mmps.toolbox.remedies import ASK_THE_DOCTOR, INSTALL, remedy_for

hide_noise()


class NotInstalled(UserError):
    """A package of the toolbox is missing, as it is for one who wants only the cores."""


def require(*packages: str) -> None:
    """Say how to get the toolbox if one of these is missing. None is imported."""
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        raise NotInstalled(f"This needs {', '.join(missing)}, of the OpenMMLab toolbox. {INSTALL}")


def install(*also_needed: str) -> None:
    """Make mmdet and mmpretrain importable. Call this before importing their models."""
    needed = ("mmengine", "mmcv", *also_needed)
    require(*needed)
    try:
        _load(needed)
    except (AssertionError, ImportError, RuntimeError) as error:
        raise UserError(
            remedy_for(str(error)) or f"The toolbox does not load: {error}.{ASK_THE_DOCTOR}"
        ) from error


def mmcv_is_compiled() -> bool:
    """Say, after ``install``, whether mmcv has its own ops, and not our stand-in."""
    return hasattr(sys.modules["mmcv._ext"], "__file__")


def _load(packages: tuple[str, ...]) -> None:
    for name in ("cv2", "torch", *packages):
        importlib.import_module(name)
    _fix_thread_count()

    # mmdet imports mmcv's compiled ops as it loads, and mmcv-lite has none.
    if "mmcv._ext" not in sys.modules and not importlib.util.find_spec("mmcv._ext"):
        from mmps.toolbox.ops import extension_module

        sys.modules["mmcv._ext"] = extension_module()
    importlib.import_module("mmcv._ext")
    # Every runner has mmengine ask pkgutil.find_loader about it, which Python 3.14 removed.
    asking: Any = importlib.import_module("mmengine.utils.dl_utils.misc")
    asking.pkgutil = SimpleNamespace(find_loader=lambda name: sys.modules[name].__loader__)

    if importlib.util.find_spec("transformers"):
        _tolerate_transformers()


def _fix_thread_count() -> None:
    """conda's OpenCV lets OpenMP drop threads on a busy machine, and torch waits for them."""
    from threadpoolctl import ThreadpoolController

    for runtime in ThreadpoolController().select(user_api="openmp").lib_controllers:
        runtime.dynlib.omp_set_dynamic(0)


def _tolerate_transformers() -> None:
    # One whose own requirements are not met raises ImportError, which mmdet takes for its absence.
    with contextlib.suppress(ImportError):
        # Beside a torch too old for it, this module raises a NameError instead.
        if not importlib.import_module("transformers").is_torch_available():
            sys.modules["transformers.modeling_utils"] = None  # type: ignore[assignment]

    # mmdet imports mmpretrain's models, whose multimodal part fails beside transformers 5.
    if importlib.util.find_spec("mmpretrain"):
        from mmpretrain.utils import dependency

        dependency.WITH_MULTIMODAL = False
