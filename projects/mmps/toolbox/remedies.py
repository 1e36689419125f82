"""The broken installs that users meet, and the command that mends each."""

import re
import shlex
import sys
from collections.abc import Mapping
from importlib import metadata

# A bare `pip` may be another environment's.
PIP = f"{shlex.quote(sys.executable)} -m pip"
#: The extra ``[toolbox]``. A command never names mmps, since the index's package is not ours.
TOOLBOX = (
    *("mmcv-lite==2.1.0", "mmdet==3.3.0", "mmengine==0.10.7", "mmpretrain==1.2.0"),
    *("motmetrics>=1.4", "setuptools<81"),
)
INSTALL = f"Run: {PIP} install {shlex.join(TOOLBOX)}"
_TOO_NEW = "If ONNX Runtime has no build for this Python yet, use 3.14. "
INSTALL_ONNX = f"{_TOO_NEW * (sys.version_info >= (3, 15))}Run: {PIP} install onnx onnxruntime"
ASK_THE_DOCTOR = " Run: mmps doctor"
MMCV_PACKAGES = ("mmcv", "mmcv-lite", "mmcv-full", "onedl-mmcv")
_PLAIN_MMCV = f"{PIP} uninstall -y mmcv mmcv-lite mmcv-full && {PIP} install mmcv-lite==2.1.0"
_REINSTALL_TORCH = f"{PIP} install --force-reinstall torch torchvision"
_DESKTOP_LIBRARY = r"lib(GL|gthread-2\.0|glib-2\.0|xcb|X11|Xext|SM|ICE)\.so"

#: By what the error says. The first that fits applies.
_BY_ERROR = {
    r"MMCV==\S+ is used but incompatible": (
        f"mmdet 3.3 takes only mmcv 2.0 and 2.1. Run: {_PLAIN_MMCV}"
    ),
    r"MMEngine==\S+ is used but incompatible": f"Run: {PIP} install mmengine==0.10.7",
    r"torchvision::\w+ does not exist|PyTorch and torchvision|load custom C\+\+ ops": (
        f"torchvision was built for another torch or CUDA. Run: {_REINSTALL_TORCH}"
    ),
    r"(libtorch|libcu|libnv)\S*: undefined symbol": (
        "torch has met another version's libraries. "
        f"Run: unset LD_LIBRARY_PATH && {_REINSTALL_TORCH}"
    ),
    r"_ext\S*: undefined symbol|lib(cudart|c10_cuda|torch_cuda)\S*: cannot|for device \S+ not": (
        "mmcv was compiled for another torch or CUDA, and mmps needs no compiled one. "
        f"Run: {_PLAIN_MMCV}"
    ),
    r"no kernel image is available": (
        f"This torch has no code for this GPU. For a new GPU, run: {PIP} install --upgrade torch "
        f"torchvision. For an old one, on Python 3.13 or older: "
        f"{PIP} install torch==2.7.1 torchvision==0.22.1"
    ),
    r"Numpy is not available|compiled using NumPy 1|numpy\.core\.multiarray failed": (
        f'A package was built for NumPy 1. Run: {PIP} install "numpy<2"'
    ),
    r"No module named 'pkg_resources'": f'Run: {PIP} install "setuptools<81"',
    r"No module named 'onnx": f"`mmps export` needs ONNX. {INSTALL_ONNX}",
    r"No module named '(mm(cv|det|engine|pretrain)|cv2|motmetrics)\b": (
        f"This needs the OpenMMLab toolbox. {INSTALL}"
    ),
    r"No module named": f"A package is missing. To see which, run: {PIP} check",
}


def remedy_for(error: str) -> str | None:
    if re.search(_DESKTOP_LIBRARY, error):
        return f"OpenCV wants a desktop's libraries, such as libGL. Run: {_headless_opencv()}"
    return next((fix for sign, fix in _BY_ERROR.items() if re.search(sign, error)), None)


def _headless_opencv() -> str:
    # Over the desktop build's files. Were that uninstalled, pip would bring it back for mmcv.
    same = next((f"=={each.version}" for each in metadata.distributions(name="opencv-python")), "")
    return f"{PIP} install --force-reinstall --no-deps opencv-python-headless{same}"


def remedy_for_packages(versions: Mapping[str, str]) -> str | None:
    if len(found := [name for name in MMCV_PACKAGES if name in versions]) < 2:
        return None
    return (
        f"{' and '.join(found)} have written over each other's files. "
        f"Run: {PIP} uninstall -y {' '.join(found)} && {PIP} install mmcv-lite==2.1.0"
    )


def remedy_for_unused_gpu(driver_cuda: str, torch_cuda: str | None) -> str:
    """Say why torch sees no GPU where the driver does. Each gives its CUDA, such as ``12.4``."""
    if torch_cuda is None:
        return f"This torch is for CPUs only. Run: {_REINSTALL_TORCH}"
    driver, needed = (int(version.partition(".")[0]) for version in (driver_cuda, torch_cuda))
    if needed <= driver:
        return "The versions fit, so the GPU may be hidden. Run: unset CUDA_VISIBLE_DEVICES"
    older = f"{PIP} install torch==2.9.1 torchvision==0.24.1"  # a build for CUDA 12
    return f"torch is built for CUDA {torch_cuda}, and the driver offers {driver_cuda}. " + (
        f"Update the driver, or on Python 3.14 or older, run: {older}"
        if driver == 12
        else f"Update the NVIDIA driver to one for CUDA {needed}."
    )
