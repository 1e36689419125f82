import os
import shutil
from pathlib import Path

import pytest
import torch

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


@pytest.fixture(scope="session")
def drawn(tmp_path_factory):
    root = tmp_path_factory.mktemp("drawn")
    write_drawn_dataset(root, seed=3, train_frames=200, test_frames=40)
    return root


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
    work = tmp_path_factory.mktemp("trained")
    train.main([str(DEMO), "--data-root", str(drawn), "--work-dir", str(work)])
    return work


@pytest.fixture(scope="session")
def model_file(trained):
    return trained / "model.safetensors"
