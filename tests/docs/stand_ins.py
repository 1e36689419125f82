"""Tiny drawn stand-ins for the files that the manual names, and for the networks that it trains."""

import shutil

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.examples import fit_to_frames
from mmps.images import read_image
from mmps.toolbox.config import nested_dicts, read_config, set_everywhere
from mmps_tools import convert
from salr import storage
from sipn.datasets.drawing import FRAME_SIZE
from sipn.datasets.drawn import write_drawn_dataset
from sipn.search import PersonSearchInferencer
from tests.configs.small import narrowed, small, stock
from tests.salr.crops import drawn_crops, save_crop, small_salr
from tests.sipn.datasets.sources.footage import tracks, write_mot
from tests.videos import Walks, write_video

_VIDEO_SIZE = (512, 384)  # which holds the manual's --box
_PEOPLE = 12  # in the folders of crops


def write_files(root, drawn, model_file):
    data = root / "data"
    write_drawn_dataset(data / "PRW", seed=4, train_frames=20, test_frames=14)
    write_mot(root / "sequences/gate", tracks())
    convert.main(["mot", str(root / "sequences"), "--out", str(data / "custom")])
    for person, crops in enumerate(drawn_crops(_PEOPLE, 2)):
        for camera, crop in zip("ab", crops, strict=True):
            save_crop(data / f"VIPeR/cam_{camera}/{person:03d}_0.bmp", crop)
    for name, folder in {"PRW-c6": "data/PRW", "VIPeR": "data/VIPeR"}.items():
        (root / name).symlink_to(folder)

    _write_footage(root, drawn)
    for folder in ("run", "salr_run"):
        (root / folder).mkdir()
    shutil.copy(model_file, root / "run")
    storage.save(small_salr().fit(*_pairs()), root / "salr_run/model.safetensors")
    for name, detector in {"faster_rcnn_coco.pth": "faster_rcnn", "detr.pth": "detr"}.items():
        torch.save({"state_dict": stock(small(detector)).state_dict()}, root / name)


def given_names(page):
    """Return what a page's Python takes from its reader."""
    if page == "docs/salr.md":
        names = dict(
            zip(("probes", "gallery", "probe_people", "gallery_people"), _pairs(), strict=True)
        )
        return names | {"probe": names["probes"][0], "new_crops": names["gallery"][:3]}
    if page == "docs/head.md":
        return {"frames": [read_image("query.jpg")] * 2}
    if page == "docs/detectors.md":
        model = PersonSearchInferencer("run/model.safetensors")

        def detect(path):
            found = model.detect(path)
            return torch.tensor(found.boxes), torch.tensor(found.scores)

        def embed(path, boxes):
            return torch.nn.functional.normalize(torch.rand(len(boxes), 8))

        return {"detect": detect, "embed": embed}
    return {}


def shrunk(cfg, model_file):
    """Return a config that trains in a moment. Its keys stay, so that options fit it as before."""
    if cfg.model.type == "SALR":
        cfg.test_evaluator.protocol.update(trials=1, test_people=4)
        if "scales" in cfg.model:
            cfg.model.scales = cfg.model.scales[::19]
        return cfg

    backbone = cfg.model.get("detector", cfg.model).backbone
    if cfg.model.type == "ImageClassifier":
        _thin(backbone)
        backbone.frozen_stages = -1
        cfg.model.head.in_channels = 12 * 8 + 10 * 4 + 9 * 2
    elif cfg.model.type == "SIPN":
        _thin(backbone, cfg.model.roi_head.shared_head)
        for part in nested_dicts(cfg.model):
            for key in part.keys() & {"in_channels", "out_channels", "feat_channels"}:
                part[key] = {512: 9, 1024: 17}[part[key]]
        fit_to_frames(cfg, (128, 96))
        cfg.train_dataloader.dataset.indices = 2
    elif backbone.type == "SIPNDenseNet":
        # A page goes on to search with what it has trained, so this starts from a trained model.
        cfg.model, cfg.load_from = read_config("sipn_demo").model, str(model_file)
        fit_to_frames(cfg, FRAME_SIZE)
    else:
        narrowed(cfg)
    cfg.train_cfg.max_epochs = 1
    set_everywhere(cfg, "num_workers", 0)
    for name in ("train", "val", "test"):
        if loader := cfg.get(f"{name}_dataloader"):
            loader.dataset.serialize_data = False  # which collects garbage for half a second
    return cfg


def _thin(*dense_nets):
    for part in dense_nets:
        part.update(block_layers=(1, 1, 1, 1), growth_rate=8, pretrained=None, frozen_norm=False)


def _write_footage(root, drawn):
    shutil.copy(drawn / "query.jpg", root)
    box = np.loadtxt(drawn / "query_box.txt")
    Image.open(root / "query.jpg").crop(tuple(box)).save(root / "crop.jpg")
    for folder in ("videos", "frames"):
        (root / folder).mkdir()

    times, walks = [0, 0.5, 1, 1.5, 2, 65, 66], Walks()  # the manual asks for 1:05
    frames = [cv2.resize(walks.frame(3 * n), _VIDEO_SIZE) for n in range(len(times))]
    write_video(root / "videos/gate.mp4", frames, times)
    for number, frame in enumerate(frames[:3]):
        save_crop(root / f"frames/{number}.jpg", frame)


def _pairs():
    probes, gallery = map(list, zip(*drawn_crops(_PEOPLE, 2), strict=True))
    return probes, gallery, range(_PEOPLE), range(_PEOPLE)
