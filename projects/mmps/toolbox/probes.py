"""Small trials of the installed stack. Run as a module, it prints a line of JSON for each.

They have a process to themselves, because a mismatched library may crash it.
"""

import importlib
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress

from mmps import toolbox
from mmps.errors import UserError
from mmps.toolbox.remedies import INSTALL, remedy_for_unused_gpu


def _torch(device: str = "cpu") -> str:
    import torch
    import torchvision

    boxes = torch.ones(1, 4, device=device)
    torchvision.ops.nms(boxes, boxes[:, 0], 0.5).cpu().numpy()
    return ""


def _importing(*modules: str) -> Callable[[], str]:
    def probe() -> str:
        for module in modules:
            importlib.import_module(module)
        return ""

    return probe


def _ops(device: str = "cpu") -> str:
    toolbox.install()
    import torch
    from mmcv import ops

    ops.nms(torch.ones(1, 4, device=device), torch.ones(1, device=device), 0.5)
    ops.roi_align(torch.ones(1, 1, 4, 4, device=device), torch.zeros(1, 5, device=device), 2)
    return "compiled" if toolbox.mmcv_is_compiled() else "from torchvision"


def _models(package: str) -> Callable[[], str]:
    def probe() -> str:
        toolbox.install(package)
        return _importing(f"{package}.models")()

    return probe


def _cuda() -> str:
    import torch

    if torch.cuda.is_available():
        _torch("cuda")
        with suppress(toolbox.NotInstalled):
            _ops("cuda")
        return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    if program := shutil.which("nvidia-smi"):
        report = subprocess.run([program], capture_output=True, text=True, check=False).stdout
        if driver := re.search(r"CUDA Version: ([\d.]+)", report):
            raise UserError(remedy_for_unused_gpu(driver[1], torch.version.cuda))
    return "there is no GPU, so the CPU is used"


def _processes() -> str:
    from torch import distributed

    backends = [name for name in ("gloo", "nccl") if getattr(distributed, f"is_{name}_available")()]
    return ", ".join(backends)


PROBES = {
    "The cores and scoring": _torch,
    "Video": _importing("av"),
    "mmcv's NMS and RoIAlign": _ops,
    "SIPN, in mmdet": _models("mmdet"),
    "SALR, in mmpretrain": _models("mmpretrain"),
    "CUDA": _cuda,
    "Many processes": _processes,
    "`mmdet::` in a config's _base_": _importing("pkg_resources"),
    "ONNX": _importing("onnx", "onnxruntime"),
}
#: These may be missing from a sound install.
OPTIONAL = ("`mmdet::` in a config's _base_", "ONNX")

if __name__ == "__main__":
    for name in sys.argv[1:]:
        try:
            with redirect_stdout(sys.stderr):
                outcome = {"works": True, "note": PROBES[name]()}
        except toolbox.NotInstalled:
            advice = f"Training, and searching with SIPN, need the OpenMMLab toolbox. {INSTALL}"
            outcome = {"works": False, "note": "", "remedy": advice, "absent": True}
        except UserError as error:
            outcome = {"works": False, "note": str(error.__cause__ or ""), "remedy": str(error)}
        except Exception as error:  # a broken import can raise anything
            outcome = {"works": False, "note": f"{type(error).__name__}: {error}"}
        print(json.dumps(outcome), flush=True)
