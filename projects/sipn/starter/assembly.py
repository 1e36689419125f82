"""Making the starter's model file from public weights, once."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

import sipn.register  # noqa: F401  # isort: skip  (first: it installs the toolbox's adapter)

import torch
from huggingface_hub import constants
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.registry import DefaultScope

from mmps.description import encode_description
from mmps.errors import UserError
from mmps.files import PathLike, writable_folder
from mmps.model_file import (
    StoredModel,
    read_checkpoint,
    unmatched_weights,
    write_model,
)
from mmps.pretrained import download
from mmps.toolbox.stock import stock_detector
from sipn.starter.coco_detr import as_mmdet
from sipn.starter.names import STARTER

DETECTOR, FEATURES = "facebook/detr-resnet-50", "timm/resnet50.tv_in1k"
_FRAME = (854, 480)  # the most that the detector sees

logger = logging.getLogger(__name__)


def description() -> dict:
    """Indexes hold this recipe's embeddings, so another ``reid_head`` needs another name."""
    detector = stock_detector("detr/detr_r50_8xb2-150e_coco.py", None)
    detector.update(type="MixedPrecisionDETR", train_cfg=None)
    detector.backbone.init_cfg = None
    return {
        "method": "sipn",
        "trained": False,
        "adapts": True,
        "spread": 0.15,
        "frame_size": _FRAME,
        "person_height": _FRAME[1] / 4,
        "model": {
            "type": "CropPersonSearch",
            "detector": detector.to_dict(),
            "person_score": 0.8,
            "nms_iou": 0.6,
            "reid_head": {
                "type": "CropStripesHead",
                "backbone": {
                    "type": "TimmBackbone",
                    "name": FEATURES.removeprefix("timm/"),
                    "pretrained": None,
                    "strides": (8,),
                },
                "channels": 512,
            },
        },
        "pipeline": [
            {"type": "LoadScene"},
            {"type": "KeepScene"},
            {"type": "Resize", "scale": _FRAME, "keep_ratio": True},
            {"type": "LoadAnnotations"},
            {
                "type": "PackPersonSearchInputs",
                "meta_keys": ("img_path", "ori_shape", "img_shape", "scale_factor", "ori_img"),
            },
        ],
    }


def starter_file(name: PathLike) -> Path:
    """Return the model file for the word ``starter``, or for a folder of the two downloads."""
    files = [
        Path(name, repo.partition("/")[2], "model.safetensors") for repo in (DETECTOR, FEATURES)
    ]
    # A folder that happens to be called starter, such as a search's results, holds no weights.
    is_local = str(name).lower() != STARTER or any(file.exists() for file in files)
    if is_local and not all(file.is_file() for file in files):
        raise UserError(
            f"{name} is a folder. Give a model file, such as {Path(name, 'model.safetensors')}. "
            f"A folder for the starter has to hold {files[0]} and {files[1]}."
        )
    described = description()
    versions = [(f.resolve(), f.stat().st_size, f.stat().st_mtime_ns) for f in files if is_local]
    key = hashlib.sha256(repr((encode_description(described), versions)).encode()).hexdigest()
    try:
        path = Path(constants.HF_ASSETS_CACHE, "mmps") / f"starter-{key[:16]}.safetensors"
        with suppress(UserError):  # it is missing or damaged, and is made again
            read_checkpoint(path)
            return path
        writable_folder(path.parent)
    except (OSError, UserError) as error:
        raise UserError(
            f"The starter is kept in {constants.HF_ASSETS_CACHE}, which cannot be written to. "
            "Set the variable HF_ASSETS_CACHE to another folder."
        ) from error
    if not is_local:
        logger.warning(f"Fetching the starter, once: {DETECTOR} and {FEATURES}, 270 MB.")
        remedy = (
            f"Check the network. Or, where there is one, save the model.safetensors of {DETECTOR} "
            f"as {Path('FOLDER', *files[0].parts[1:])} and that of {FEATURES} as "
            f"{Path('FOLDER', *files[1].parts[1:])}, and give FOLDER in place of starter."
        )
        files = [download(repo, remedy) for repo in (DETECTOR, FEATURES)]
    write_model(path, StoredModel(_weights(described["model"], *files), described))
    return path


def _weights(settings: dict, detector: Path, features: Path) -> dict[str, torch.Tensor]:
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(ConfigDict(settings))
    tensors = as_mmdet(read_checkpoint(detector)["state_dict"])
    if unmatched_weights(model.detector, tensors):
        raise UserError(f"{detector} is not the model.safetensors of {DETECTOR}. Fetch it again.")
    model.detector.load_state_dict(tensors, strict=False)
    model.reid_head.backbone.pretrained = str(features)
    model.reid_head.backbone.init_weights()
    return model.state_dict()
