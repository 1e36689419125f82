"""Our own dataset form: a COCO file for each split, whose annotations carry ``person_id``."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from mmps.description import check_version
from mmps.errors import UserError
from mmps.files import PathLike
from sipn.datasets.layout import check_layout
from sipn.datasets.records import UNLABELLED, Dropped, Scene
from sipn.datasets.sources.annotations import Annotations
from sipn.datasets.sources.coco import add_document, load_coco, read_json
from sipn.datasets.sources.media import REPORT_FILE

FORMAT_VERSION = 1
LAYOUT = {
    "images": "the frames",
    "train.json": "COCO annotations with a person_id",
    "test.json": "the same, with queries. holdout.json is optional",
}


def read_custom(
    root: PathLike, split: str, source: str | None = None, dropped: Dropped | None = None
) -> list[Scene]:
    """Read the annotations of ``train``, ``holdout`` or ``test``.

    ``source`` names the numbering of people. The default is the ``info.source`` of the file or,
    where it has none, a digest of ``train.json``.
    """
    root = Path(root)
    check_layout(root, "A dataset", LAYOUT, "Write one there with `mmps convert`", "images")
    if not (path := root / f"{split}.json").exists():
        return []
    document, marked = load_coco(path), Annotations(dropped=dropped)
    info = document["info"] if isinstance(document.get("info"), dict) else {}
    check_version(info.get("mmps_format", 1), FORMAT_VERSION, path)
    source = source or info.get("source") or _digest((root / "train.json").read_bytes())
    marked.begin(path, str(source))
    add_document(document, marked, lambda name: root / name)
    scenes = [scene.clipped(marked.dropped) for scene in marked.scenes()]
    if (scenes or split == "train") and not any(len(scene.people) for scene in scenes):
        raise UserError(f"{path} holds no person. {marked.categories_seen()}")
    return scenes


def read_report(root: Path) -> dict[str, Any]:
    """Return what the converter recorded of the dataset in ``root``, if it wrote it."""
    path = root / REPORT_FILE
    report = read_json(path) if path.exists() else {}
    is_sound = isinstance(report, dict) and isinstance(report.get("dropped", {}), dict)
    images = report.get("images", []) if is_sound else None
    if not (isinstance(images, list) and all(isinstance(name, str) for name in images)):
        raise UserError(f"{path} is damaged. Convert again, into a new folder.")
    return report


def as_documents(splits: dict[str, list[Scene]], person_ids: dict[int, int]) -> dict[str, Any]:
    """Return each split's COCO document. A scene's name is its path in the dataset's folder."""
    everything = [scene for scenes in splits.values() for scene in scenes]
    source = _digest(repr([(s.name, s.people.boxes.tolist()) for s in everything]).encode())
    documents, image_id, box_id = {}, 0, 0
    for split, scenes in splits.items():
        images, annotations = [], []
        for scene in scenes:
            image_id += 1
            images.append({"id": image_id} | _image(scene))
            for annotation in _annotations(scene, person_ids):
                box_id += 1
                annotations.append({"id": box_id, "image_id": image_id} | annotation)
        documents[split] = {
            "info": {"mmps_format": FORMAT_VERSION, "source": source},
            "categories": [{"id": 1, "name": "person"}],
            "images": images,
            "annotations": annotations,
        }
    return documents


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _image(scene: Scene) -> dict[str, Any]:
    assert scene.size is not None
    place = {key: getattr(scene, key) for key in ("camera", "video", "frame", "time")}
    place |= {"model_labelled": True} if scene.model_labelled else {}
    return {"file_name": scene.name, "width": scene.size[0], "height": scene.size[1]} | place


def _annotations(scene: Scene, person_ids: dict[int, int]) -> list[dict[str, Any]]:
    asked, annotations = scene.queries.boxes.tolist(), []
    for is_crowd, people in enumerate([scene.people, scene.ignored]):
        for box, key in zip(people.boxes, people.keys.tolist(), strict=True):
            x, y, w, h = np.round([*box[:2], *(box[2:] - box[:2])], 3).tolist()
            annotations.append(
                {
                    "category_id": 1,
                    "bbox": [x, y, w, h],
                    "area": round(w * h, 3),
                    "iscrowd": is_crowd,
                    "person_id": person_ids.get(key, UNLABELLED),
                    "query": not is_crowd and box.tolist() in asked,
                }
            )
    return annotations
