"""The broken installs that users meet, and the command that mends each."""

import re
from collections.abc import Mapping

INSTALL = 'In the mmps checkout, run: pip install ".[toolbox]"'
MMCV_PACKAGES = ("mmcv", "mmcv-lite", "mmcv-full", "onedl-mmcv")
_PLAIN_MMCV = "pip uninstall -y mmcv mmcv-lite mmcv-full && pip install mmcv-lite==2.1.0"

#: By what the error says. The first that fits applies.
_BY_ERROR = {
    r"libGL\.so|libg(thread|lib)-2|libxcb": (
        "OpenCV wants a desktop's libraries, such as libGL. Run: pip uninstall -y opencv-python "
        "&& pip install --force-reinstall --no-deps opencv-python-headless"
    ),
    r"MMCV==\S+ is used but incompatible": (
        f"mmdet 3.3 takes only mmcv 2.0 and 2.1. Run: {_PLAIN_MMCV}"
    ),
    r"MMEngine==\S+ is used but incompatible": "Run: pip install mmengine==0.10.7",
    r"torchvision::\w+ does not exist|PyTorch and torchvision|load custom C\+\+ ops": (
        "torchvision was built for another torch or CUDA. "
        "Run: pip install --force-reinstall torch torchvision"
    ),
    r"(libtorch|libcu|libnv)\S*: undefined symbol": (
        "torch has met another version's libraries. "
        "Run: unset LD_LIBRARY_PATH && pip install --force-reinstall torch torchvision"
    ),
    r"_ext\S*: undefined symbol|lib(cudart|c10_cuda|torch_cuda)\S*: cannot|for device \S+ not": (
        "mmcv was compiled for another torch or CUDA, and mmps needs no compiled one. "
        f"Run: {_PLAIN_MMCV}"
    ),
    r"no kernel image is available": (
        "This torch has no code for this GPU. For a new GPU, run: pip install --upgrade torch "
        "torchvision. For an old one: pip install torch==2.7.1 torchvision==0.22.1"
    ),
    r"Numpy is not available|compiled using NumPy 1|numpy\.core\.multiarray failed": (
        'A package was built for NumPy 1. Run: pip install "numpy<2"'
    ),
    r"No module named 'pkg_resources'": 'Run: pip install "setuptools<81"',
    r"No module named 'onnx": 'In the mmps checkout, run: pip install ".[onnx]"',
    r"No module named": INSTALL,
}


def remedy_for(error: str) -> str | None:
    return next((fix for sign, fix in _BY_ERROR.items() if re.search(sign, error)), None)


def remedy_for_packages(versions: Mapping[str, str]) -> str | None:
    if len(found := [name for name in MMCV_PACKAGES if name in versions]) < 2:
        return None
    return (
        f"{' and '.join(found)} have written over each other's files. "
        f"Run: pip uninstall -y {' '.join(found)} && pip install mmcv-lite==2.1.0"
    )


def remedy_for_unused_gpu(driver_cuda: str, torch_cuda: str | None) -> str:
    """Say why torch sees no GPU where the driver does. Each gives its CUDA, such as ``12.4``."""
    if torch_cuda is None:
        return "This torch is for CPUs only. Run: pip install --force-reinstall torch torchvision"
    driver, needed = (int(version.partition(".")[0]) for version in (driver_cuda, torch_cuda))
    if needed <= driver:
        return "The versions fit, so the GPU may be hidden. Run: unset CUDA_VISIBLE_DEVICES"
    older = "pip install torch==2.9.1 torchvision==0.24.1"  # a build for CUDA 12
    return f"torch is built for CUDA {torch_cuda}, and the driver offers {driver_cuda}. " + (
        f"Update the driver, or run: {older}"
        if driver == 12
        else f"Update the NVIDIA driver to one for CUDA {needed}."
    )
