"""Our own dataset form: a COCO file for each split, whose annotations carry ``person_id``."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from sipn.datasets.layout import check_layout
from sipn.datasets.records import UNLABELLED, Dropped, Scene
from sipn.datasets.sources.annotations import Annotations
from sipn.datasets.sources.coco import add_document, load_coco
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
    check_layout(root, "A dataset", LAYOUT, "Write one there with tools/convert.py", "images")
    if not (path := root / f"{split}.json").exists():
        return []
    document, marked = load_coco(path), Annotations(dropped=dropped)
    info = document["info"] if isinstance(document.get("info"), dict) else {}
    if info.get("mmps_format", 1) not in range(1, FORMAT_VERSION + 1):
        raise UserError(f"{path} was written by a newer mmps. Upgrade mmps to open it.")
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
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (TypeError, ValueError) as error:
        raise UserError(f"{path} is damaged. Convert again, into a new folder.") from error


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
