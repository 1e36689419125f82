"""Crops whose people only a trained model can tell apart, and a small model for them."""

import itertools

import numpy as np
from PIL import Image

import mmps_tools.train
from tests.conftest import CONFIGS

CROPS = CONFIGS / "examples/reid_crops.py"
SMALL = [
    "pretrained=None",
    "frozen_norm=False",
    "frozen_stages=-1",
    "model.backbone.block_layers=(1,1,1,1)",
    "model.backbone.growth_rate=8",
    "model.head.in_channels=154",
    "optim_wrapper.optimizer.lr=1e-2",
]


def write_crops(root):
    """Give each person a dull colour below, and each crop a loud and random one above."""
    rng = np.random.default_rng(0)
    colours = rng.permutation(list(itertools.product((88, 128, 168), repeat=3)))
    for person, colour in enumerate(colours):
        folder = root / ("train" if person < 18 else "test") / f"person {person}"
        folder.mkdir(parents=True)
        for sighting in range(8 if person < 18 else 4):
            pixels = np.repeat([rng.integers(256, size=3), colour], 32, axis=0)[:, None]
            Image.fromarray(pixels.repeat(32, 1).astype(np.uint8)).save(folder / f"{sighting}.png")
    return root


def train_on_crops(data, work, *options):
    arguments = [CROPS, "--data-root", data, "--work-dir", work, "--cfg-options", *SMALL, *options]
    mmps_tools.train.main(list(map(str, arguments)))
    return work
