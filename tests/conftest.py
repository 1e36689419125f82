import os
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from filelock import FileLock

os.environ["HF_HUB_OFFLINE"] = "1"  # no test may download anything

import sipn.register  # noqa: F401
from mmps_tools import train
from sipn.datasets.drawn import write_drawn_dataset

CONFIGS = Path(__file__).parents[1] / "configs"
DEMO = CONFIGS / "sipn_demo.py"


@pytest.fixture(autouse=True)
def seeded_in_mmdet_scope():
    from mmengine.registry import DefaultScope

    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


def made_once(tmp_path_factory, name, make):
    """Return a folder that ``make`` has filled, once for all of pytest-xdist's workers."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / name
    with FileLock(f"{folder}.lock"):
        if not (done := folder.with_suffix(".done")).exists():
            make(folder)
            done.touch()
    return folder


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    draw = partial(write_drawn_dataset, seed=3, train_frames=200, test_frames=40)
    return made_once(tmp_path_factory, "drawn", draw)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    write_drawn_dataset(root, seed=4, train_frames=12, test_frames=6)
    return root


@pytest.fixture
def tiny_copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "data")


@pytest.fixture(scope="session")
def trained(drawn, tmp_path_factory):
    """The work folder of a shortened demo, which is enough to find people."""
    command = [str(DEMO), "--data-root", str(drawn), "--work-dir"]
    return made_once(tmp_path_factory, "trained", lambda work: train.main([*command, str(work)]))


@pytest.fixture(scope="session")
def model_file(trained):
    return trained / "model.safetensors"
