import os
import subprocess
import sys

import pytest

from mmps.toolbox.remedies import remedy_for, remedy_for_unused_gpu
from tests.tools.test_commands import TOOLS


def run(folder, *arguments):
    """Run a tool with ``folder`` in front of the installed packages and programs."""
    paths = {"PYTHONPATH": str(folder), "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    env = os.environ | paths | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, TOOLS / arguments[0], *arguments[1:]]
    return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)


def test_each_fault_of_a_broken_stack_gets_its_command(tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object')")
    (tmp_path / "av.py").write_text("import os; os.abort()")
    (second := tmp_path / "mmcv_full-1.7.2.dist-info").mkdir()
    (second / "METADATA").write_text("Name: mmcv-full\nVersion: 1.7.2\n")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '| CUDA Version: 10.2 |'")
    (tmp_path / "nvidia-smi").chmod(0o755)

    result = run(tmp_path, "doctor.py")
    assert result.returncode == 1
    for line in ["ok     Many proc", "FAILS  Video: Python crashed", "FAILS  SIPN", "FAILS  CUDA"]:
        assert line in result.stdout
    assert result.stdout.count("--no-deps opencv-python-headless") == 1
    assert "and mmcv-full have written over each other" in result.stdout


def test_an_install_without_the_toolbox_is_sound(tmp_path):
    hidden = dict.fromkeys(["mmengine", "mmcv", "mmdet", "mmpretrain", "cv2"])
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update({hidden})")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    result = run(tmp_path, "doctor.py")
    assert result.returncode == 0
    assert "ok     The cores" in result.stdout and "absent SIPN" in result.stdout
    assert result.stdout.count("mmdet==3.3.0") == 1


def test_loading_mmdet_on_too_new_an_mmcv_says_how_to_mend_it(tmp_path):
    (tmp_path / "mmcv.py").write_text("__version__ = '2.2.0'\n__path__ = []")
    code = "from mmps import toolbox; toolbox.install('mmdet')"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stderr.strip().endswith("pip install mmcv-lite==2.1.0")


@pytest.mark.parametrize(
    ("error", "command"),
    [
        ("mmcv/_ext.cpython-310-x86_64-linux-gnu.so: undefined symbol: _ZN2at", "mmcv-lite==2.1.0"),
        ("libcudart.so.11.0: cannot open shared object file", "mmcv-lite==2.1.0"),
        ("nms_impl: implementation for device cuda:0 not found.", "mmcv-lite==2.1.0"),
        ("operator torchvision::nms does not exist", "--force-reinstall torch torchvision"),
        ("Numpy is not available", '"numpy<2"'),
    ],
)
def test_mismatched_builds_are_known_by_their_errors(error, command):
    assert remedy_for(error).endswith(command)


@pytest.mark.parametrize(
    ("driver", "built", "advice"),
    [
        ("12.4", "13.0", "torch==2.9.1"),
        ("11.8", "13.0", "driver to one for CUDA 13"),
        ("12.4", None, "CPUs only"),
        ("12.4", "12.8", "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_gpu_that_torch_does_not_see_is_explained(driver, built, advice):
    assert advice in remedy_for_unused_gpu(driver, built)
