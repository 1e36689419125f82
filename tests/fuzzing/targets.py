"""Each kind of file that we read: a sound one, the ways to spoil it, and what is done with it."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mmps.images import checked_size, read_image
from mmps.model_file import read_model
from mmps_tools import convert, export, test
from salr import storage
from salr.datasets.readers import read_crop_folders
from sipn.datasets.cuhk_sysu import read_cuhk_sysu
from sipn.datasets.custom import read_custom
from sipn.datasets.prw import read_prw
from sipn.datasets.summary import counts_table
from sipn.evaluation.predictions import Predictions
from sipn.evaluation.protocols import Protocol, make_trials
from sipn.evaluation.report import Report
from sipn.search import PersonSearchInferencer
from tests.fixtures.make import CONFIG, crops_of, make, new_run, query_of, run_training
from tests.fuzzing import mutations as m
from tests.salr.crops import save_crop
from tests.sipn.datasets.cuhk_layout import write_cuhk
from tests.sipn.datasets.sources import footage
from tests.sipn.evaluation.cases import random_predictions, random_scenes

_BY_SUFFIX = {
    ".json": [m.in_json, m.in_json, m.in_text],
    ".mat": [m.in_mat],
    ".npz": [m.in_npz, m.in_npz, m.in_zip_member],
    ".safetensors": [m.in_description, m.in_description, m.in_tensors],
    ".pth": [m.in_checkpoint, m.in_checkpoint, m.in_checkpoint, m.in_zip_member],
    ".onnx": [m.in_onnx_description],
    ".db": [m.in_sqlite, m.in_sqlite],
    **{suffix: [m.in_text, m.in_text] for suffix in (".txt", ".csv", ".xml", ".ini")},
}
#: Of 100 files. A slow target gets few.
SHARES = {"prw": 9, "cuhk": 9, "custom": 8, "mot": 7, "coco": 7, "csv": 7, "crops": 6}
SHARES |= {"cvat-images": 4, "cvat-tracks": 4}
SHARES |= {
    "predictions": 9,
    "sipn": 7,
    "sipn-test": 2,
    "salr": 7,
    "checkpoint": 2,
    "onnx": 3,
    "index": 9,
}


@dataclass
class Target:
    """``use`` returns numbers, which have to be finite.

    Attributes:
        has_checksum: Damage to its bytes may not change those numbers.
        folder: An error may name this in place of the file, where files contradict each other.
    """

    files: list[Path]
    use: Callable[[], object]
    has_checksum: bool = False
    folder: Path | None = None

    @staticmethod
    def mutations(file):
        return [m.in_bytes, *_BY_SUFFIX.get(file.suffix, [])]


def make_targets(folder):
    make(folder, epochs=2, kept_epoch=1)
    export.main([str(folder / "sipn.safetensors")])
    return _datasets(folder) | _annotations(folder / "clip") | _stored(folder)


def _datasets(folder):
    prw, cuhk, crops = folder / "scenes", folder / "cuhk", folder / "crops"
    write_cuhk(prw, cuhk)
    suffixes = ["jpg", "png", "bmp", "tif", "webp"]
    for number, (crop, suffix) in enumerate(zip(crops_of(folder, "test")[0], suffixes)):  # noqa: B905
        save_crop(crops / f"camera{number % 2}/{number // 2}_1.{suffix}", crop[::4, ::4])
    prw_files = [*prw.glob("*.mat"), prw / "query_info.txt", *sorted(prw.glob("*/*.mat"))[::4]]
    cuhk_files = sorted(cuhk.rglob("*.mat"))
    return {
        "prw": Target(sorted(prw_files), partial(_read, read_prw, prw), folder=prw),
        "cuhk": Target(cuhk_files, partial(_read, read_cuhk_sysu, cuhk), folder=cuhk),
        "crops": Target(sorted(crops.glob("*/*")), partial(_decode, crops)),
    }


def _annotations(clip):
    rows = [row for row in footage.tracks() if row[0] < 5]
    footage.write_mot(clip, rows, "1,1,0.9")
    for unused in sorted(clip.glob("img1/*"))[6:]:
        unused.unlink()
    shutil.copy(clip / "img1/000006.png", clip / "img1/000000.png")
    (clip / "seqinfo.ini").write_text(
        "[Sequence]\nimDir=img1\nframeRate=2\nimWidth=96\nimHeight=64"
    )
    coco = footage.coco_document(rows)
    coco["images"] = [
        image | {"video_id": 1, "frame_id": n, "camera": 2, "time": n / 2}
        for n, image in enumerate(coco["images"][:5])
    ]
    footage.write_json(clip / "coco.json", coco | {"videos": [{"id": 1, "name": "a", "fps": 2}]})
    timed = [(*row, row[0], row[0] / 2, "a", 0) for row in rows]
    header = "image,person_id,x,y,w,h,frame,time,camera,ignore"
    (clip / "boxes.csv").write_text(footage.csv_text(timed, header))
    images = footage.cvat_images(rows).partition('<image id="5"')[0]
    (clip / "images.xml").write_text(f"{images}</annotations>".replace("><", ">\n<"))
    (clip / "tracks.xml").write_text(footage.cvat_tracks(rows).replace("><", ">\n<"))
    for number in range(5):
        shutil.copy(clip / f"img1/{number:06d}.png", clip / f"frame_{number:06d}.png")

    custom = clip.with_name("custom")
    _convert("coco", clip / "coco.json")
    (clip / "converted").rename(custom)
    document = json.loads((custom / "train.json").read_text())
    document["annotations"][0]["query"] = True
    footage.write_json(custom / "test.json", document)
    splits = [custom / "train.json", custom / "test.json"]
    return {
        "custom": Target(splits, partial(_read, read_custom, custom)),
        "mot": Target(
            [clip / "gt/gt.txt"] * 3 + [clip / "seqinfo.ini"],
            partial(_convert, "mot", clip),
            folder=clip,
        ),
        **{
            name: Target([clip / file], partial(_convert, name.partition("-")[0], clip / file))
            for name, file in [
                ("coco", "coco.json"),
                ("csv", "boxes.csv"),
                ("cvat-images", "images.xml"),
                ("cvat-tracks", "tracks.xml"),
            ]
        },
    }


def _stored(folder):
    names = "sipn.safetensors salr.safetensors checkpoint.pth sipn.onnx index.db predictions.npz"
    sipn, salr, checkpoint, onnx, index, predictions = (folder / name for name in names.split())
    search, (image, box) = PersonSearchInferencer(sipn, "cpu"), query_of(folder)
    crops, scenes = crops_of(folder, "test")[0][:2], random_scenes(0)
    trials, work = make_trials(scenes, Protocol("whole")), folder / "work"
    random_predictions(scenes, 0).save(predictions)

    def hits(search, gallery):
        return [[hit.score, *hit.box] for hit in search(image, gallery, box, 3)]

    def searched(model):
        opened = PersonSearchInferencer(model, "cpu")
        return [opened.embed(crops[0], [0, 0, 99, 99]), hits(opened, image)]

    def tested():
        shutil.rmtree(work, ignore_errors=True)
        places = ["--data-root", folder / "scenes", "--work-dir", work]
        test.main([*map(str, [CONFIG, sipn, *places]), "--cfg-options", new_run()])
        return list(json.loads((work / "metrics.json").read_text()).values())

    def resumed():
        shutil.rmtree(work, ignore_errors=True)
        run_training(folder, work, 2, "--resume", checkpoint)
        return [t.numpy() for t in read_model(work / "model.safetensors").tensors.values()]

    def scored():
        str(Report(trials, [(str(predictions), Predictions.load(predictions))]))
        return [a for a in vars(Predictions.load(predictions)).values() if a.dtype.kind == "f"]

    return {
        "sipn": Target([sipn], partial(searched, sipn), has_checksum=True),
        "sipn-test": Target([sipn], tested, has_checksum=True),
        "salr": Target([salr], lambda: storage.load(salr).scores(crops, crops), has_checksum=True),
        "checkpoint": Target([checkpoint], resumed, has_checksum=True),
        "onnx": Target([onnx], partial(searched, onnx), has_checksum=True),
        "predictions": Target([predictions], scored, has_checksum=True),
        "index": Target([index], partial(hits, search, index)),
    }


def _read(reader, root):
    splits = {split: reader(root, split) for split in ("train", "test")}
    counts_table(splits)
    return _numbers_in(splits)


def _convert(kind, source):
    out = source.with_name("converted")
    shutil.rmtree(out, ignore_errors=True)
    options = ["--out", out, "--first-frame", 1, "--test", 0, "--holdout", 0]
    convert.main([kind, *map(str, [source, *options])])
    return _read(read_custom, out)


def _decode(root):
    for crop in read_crop_folders(root):
        assert read_image(crop.path).shape == (*checked_size(crop.path)[::-1], 3)
    return []


def _numbers_in(splits):
    scenes = [scene for split in splits.values() for scene in split]
    for people in (part for s in scenes for part in (s.people, s.queries, s.ignored)):
        assert (people.boxes[:, 2:] > people.boxes[:, :2]).all() and (people.boxes >= 0).all()
    places = np.array([[scene.frame or 0, scene.time or 0] for scene in scenes], float)
    return [places, *(np.square(scene.people.boxes) for scene in scenes)]
