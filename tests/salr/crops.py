"""Drawn crops, and a small estimator that needs no download."""

import functools

import numpy as np
from PIL import Image

from salr.distances import CosineKISSME
from salr.estimator import SALR
from salr.features import ColourStripes, GaussianStripes
from salr.forest import Forest
from sipn.datasets.drawing import draw_scene, make_looks


@functools.cache
def drawn_crops(people=40, each=4):
    """Return ``each`` BGR crops of each person, of mixed sizes."""
    rng, crops = np.random.default_rng(0), []
    looks = make_looks(people, rng)
    for start in range(0, people, 4):
        scenes = [draw_scene(looks[start : start + 4], rng) for _ in range(each)]
        for row in range(4):
            crops.append([np.array(f.crop(tuple(boxes[row])))[..., ::-1] for f, boxes in scenes])
    return crops


def save_crop(path, crop):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(crop[..., ::-1]).save(path)


def small_salr(**settings):
    parts = {
        "features": [ColourStripes(stripes=4), GaussianStripes(stripes=3)],
        "distance": CosineKISSME(components=30),
        "forest": Forest(trees=20, extra=True, min_leaf=5),
    }
    return SALR(**parts | settings)
