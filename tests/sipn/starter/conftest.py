"""A starter that needs no download: the demo's detector, and a small network at random."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from mmps.model_file import read_model
from sipn.datasets.drawing import draw_scene, make_looks
from sipn.starter import assembly


@pytest.fixture(scope="package")
def downloads(model_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("downloads")
    tensors = read_model(model_file).tensors
    torch.manual_seed(0)
    weights = {
        "detr-resnet-50": {k[9:]: v for k, v in tensors.items() if k.startswith("detector.")},
        "resnet50.tv_in1k": timm.create_model("resnet10t").state_dict(),
    }
    for name, tensors in weights.items():
        (folder / name).mkdir()
        save_file(tensors, folder / name / "model.safetensors")
    return folder


@pytest.fixture(scope="package")
def small_starter(model_file, downloads, tmp_path_factory):
    """Makes the word `starter` mean that model. Yields the names of what is downloaded."""
    described, fetched = assembly.description(), []
    described["model"]["detector"] = read_model(model_file).description["model"]["detector"]
    head = described["model"]["reid_head"]
    head.update(channels=128, embed_dim=256, size=(32, 16), weight=0.3)
    head["backbone"]["name"] = "resnet10t"
    described["pipeline"][2]["scale"] = (256, 192)

    def download(repository, remedy):
        fetched.append(repository)
        return downloads / repository.partition("/")[2] / "model.safetensors"

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assembly.constants, "HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(assembly, "description", lambda: described)
        patch.setattr(assembly, "as_mmdet", dict)
        patch.setattr(assembly, "download", download)
        yield fetched


class Street:
    """Someone enters in every fourth of 100 frames and stays for 14, in new poses and light."""

    def __init__(self):
        rng = np.random.default_rng(1)
        self.looks = make_looks(100, rng)
        self.who = [range((frame + 2) // 4, frame // 4 + 4) for frame in range(100)]
        drawn = [draw_scene([self.looks[n] for n in who], rng) for who in self.who]
        self.frames = [np.array(picture)[..., ::-1] for picture, _ in drawn]
        self.boxes = [boxes for _, boxes in drawn]

    def query(self, person):
        picture, (box,) = draw_scene([self.looks[person]], np.random.default_rng(person))
        return np.array(picture)[..., ::-1], box


@pytest.fixture(scope="package")
def street():
    return Street()
