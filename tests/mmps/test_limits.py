"""Small files that ask for much are refused before the memory is taken."""

import io
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat
from torch.profiler import ProfilerActivity, profile

from mmps import limits
from mmps.errors import UserError
from mmps.images import read_image
from mmps.model_file import read_checkpoint, read_model, write_model
from mmps.stored_settings import blamed_on
from mmps.toolbox.config import nested_dicts
from salr import storage
from sipn.datasets.conversion import read_sources
from sipn.datasets.matlab import read_mat
from sipn.datasets.prw import read_prw
from sipn.datasets.sources.annotations import Options
from sipn.evaluation.predictions import Predictions
from sipn.search import PersonSearchInferencer
from tests.sipn.evaluation.cases import random_predictions, random_scenes

KEPT = Path(__file__).parents[1] / "fixtures/format_1"
CAP = 20 * 2**20
MAT_HEADER = b"MATLAB".ljust(124) + b"\0\1IM"


def refused(message, read, path, *more):
    tracemalloc.start()  # which sees Python's and NumPy's memory
    try:
        with pytest.raises(UserError, match=f"{path.name}.*{message}"):
            read(path, *more)
        assert tracemalloc.get_traced_memory()[1] < CAP
    finally:
        tracemalloc.stop()


def annotations(path):
    return read_sources(
        {".json": "coco", ".xml": "cvat"}.get(path.suffix, "csv"), [path], Options()
    )


def element(kind, data):
    return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)


def matrix(kind, shape, content=b""):
    parts = [(6, struct.pack("<II", kind, 0)), (5, struct.pack("<II", *shape)), (1, b"x")]
    return element(14, b"".join(element(*part) for part in parts) + content)


def test_an_image_that_declares_too_many_pixels(tmp_path):
    (tmp_path / "a.png").write_bytes(b"P6 9000 9000 255 ")
    refused("more than 80,000,000 pixels", read_image, tmp_path / "a.png")


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.xml"])
def test_a_text_file_past_the_limit(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        file.truncate(limits.MAX_TEXT_BYTES + 1)
    refused("over 256 MB", annotations, tmp_path / name)


def test_xml_entities(tmp_path):
    nested = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    text = f'<!DOCTYPE a [<!ENTITY e0 "text">{nested}]><annotations>&e9;</annotations>'
    (tmp_path / "a.xml").write_text(text)
    refused("entities", annotations, tmp_path / "a.xml")


def test_too_many_boxes_in_a_frame(tmp_path, tiny_copy):
    count = limits.MAX_BOXES_IN_A_FRAME + 1
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    (tmp_path / "a.csv").write_text("image,id,x,y,w,h\n" + "a.png,1,1,1,5,5\n" * count)
    refused("over 5,000 boxes", annotations, tmp_path / "a.csv")

    savemat(path := tiny_copy / "annotations/c1s1_000000.jpg.mat", {"box_new": np.ones((count, 5))})
    refused("over 5,000 boxes", lambda _: read_prw(tiny_copy, "train"), path)

    arrays = vars(random_predictions(random_scenes(0), 0))
    crowd = {name: arrays[name][[0] * count] for name in arrays if name.startswith("det")}
    np.savez(tmp_path / "p.npz", **arrays | crowd)
    refused("over 5,000 boxes", Predictions.load, tmp_path / "p.npz")


def test_a_mat_file_that_declares_much(tmp_path):
    nested = matrix(6, (0, 0), element(9, b""))
    for _ in range(2000):
        nested = matrix(1, (1, 1), nested)
    packed = zlib.compress(struct.pack("<II", 14, 2**31) + bytes(2**20))
    for content, message in [
        (element(15, packed), "unpacks to more than 256 MB"),
        (matrix(1, (40_000, 40_000)), "damaged"),
        (matrix(4, (2**31 - 1, 1), element(16, b"a")), "damaged"),
        (nested, "damaged"),
    ]:
        (tmp_path / "a.mat").write_bytes(MAT_HEADER + content)
        refused(message, read_mat, tmp_path / "a.mat", "x")


@pytest.mark.parametrize(
    ("name", "read"), [("p.npz", Predictions.load), ("m.pth", read_checkpoint)]
)
def test_a_zip_file_that_unpacks_to_much(tmp_path, name, read):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("images.npy", bytes(2**20))
        archive.infolist()[0].file_size = 2**30
    refused("unpacks to more than 256 MB", read, tmp_path / name)


@pytest.mark.parametrize("dtype", ["<f4", "<U0"])
def test_an_array_that_declares_more_than_it_holds(tmp_path, dtype):
    header = io.BytesIO()
    fields = {"descr": dtype, "fortran_order": False, "shape": (2**28,)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "p.npz", "w") as archive:
        archive.writestr("images.npy", header.getvalue())
    refused("size that it declares", Predictions.load, tmp_path / "p.npz")


def test_a_weight_that_is_a_vast_view_of_one_number(tmp_path):
    torch.save({"weight": torch.ones(1).expand(2**20, 2**20)}, tmp_path / "m.pth")
    refused("unpacks to more", read_checkpoint, tmp_path / "m.pth")


@pytest.mark.parametrize(
    ("method", "key", "value", "message"),
    [
        ("sipn", "fc_out_channels", 10**9, "limit is 100,000"),
        ("sipn", "fc_out_channels", 50_000, "far larger than its weights"),
        ("sipn", "growth_rate", 9000, "far larger than its weights"),
        ("sipn", "output_size", (100, 100), "4,096 cells"),
        ("sipn", "max_per_img", 50_000, "limit is 5,000"),
        ("sipn", "pad_size_divisor", 50_000, "limit is 8,192"),
        ("sipn", "scale", (50_000, 50_000), "limit is 8,192"),
        ("sipn", "frame_size", (50_000, 50_000), "frame_size"),
        ("sipn", "pipeline", [{"type": "Resize", "scale_factor": 9.0}] * 2, "enlarges"),
        ("salr", "bins", (60, 60, 60), "4,096 cells"),
        ("salr", "scales", [1, 2, 3000], "1,024 pixels"),
        ("salr", "stripes", 50_000, "64 features or stripes"),
    ],
)
def test_a_model_that_asks_for_a_huge_network_or_input(tmp_path, method, key, value, message):
    stored = read_model(KEPT / f"{method}.safetensors")
    next(part for part in nested_dicts(stored.description) if key in part)[key] = value
    write_model(tmp_path / "m.safetensors", stored)
    read = {"sipn": PersonSearchInferencer, "salr": storage.load}[method]
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as torchs:
        refused(message, read, tmp_path / "m.safetensors")
    assert max(event.cpu_memory_usage for event in torchs.events()) < limits.ALWAYS_BUILT


@pytest.mark.parametrize("library", [np, torch])
def test_a_lack_of_memory_is_not_blamed_on_the_model(library):
    with pytest.raises(UserError, match="Memory ran out"), blamed_on("m.safetensors"):
        library.empty(2**58)
