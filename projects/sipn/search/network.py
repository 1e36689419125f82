"""A stored model, rebuilt in torch."""

import hashlib
from collections.abc import Sequence

import sipn.register  # noqa: F401  # isort: skip  (first: it installs the toolbox's adapter)

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.model_file import read_model
from mmps.stored_settings import blamed_on
from sipn.engine.person_table import memory_state
from sipn.engine.stored_network import rebuild
from sipn.evaluation.metric import as_detections
from sipn.evaluation.predictions import Detections
from sipn.models.crop_search import CropPersonSearch
from sipn.search.runtime import Runtime
from sipn.starter.assembly import starter_file
from sipn.starter.names import is_starter

_GPU_BATCH, _CPU_BATCH = 8, 2
_NO_BOXES = np.zeros((0, 4))


class Network(Runtime):
    """Runs the starter, a model file or a checkpoint, with the test pipeline that it describes."""

    def __init__(self, path: PathLike, device: str | None = None) -> None:
        chosen = _device(device)
        path = starter_file(path) if is_starter(path) else path
        stored = read_model(path, "sipn")
        super().__init__(stored.description, path)
        model, self.pipeline = rebuild(stored, path, "mmdet")
        self.model, memory = model.to(chosen), memory_state(model)
        # A checkpoint holds the OIM memory too, and is the same model all the same.
        self.fingerprint = fingerprint({k: v for k, v in stored.tensors.items() if k not in memory})
        self.batch_size = _CPU_BATCH if chosen.type == "cpu" else _GPU_BATCH
        # Once glibc has freed a block this large, it reuses smaller ones instead of handing them
        # back to the kernel. Faulting the maps in afresh took a third of a frame's time.
        np.empty(31 * 2**20, np.uint8)

    def __call__(
        self, image: np.ndarray, query_boxes: np.ndarray | None = None
    ) -> tuple[Detections, np.ndarray]:
        return self._predict([image], _NO_BOXES if query_boxes is None else query_boxes)[0]

    def detect(self, images: Sequence[np.ndarray]) -> list[Detections]:
        return [people for people, _ in self._predict(images, _NO_BOXES)]

    @torch.no_grad()
    def embed(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        if not hasattr(self.model, "embed"):  # in the single pass, a box's warp is a proposal's
            return super().embed(image, boxes)
        with blamed_on(self.path):
            batch = self.model.data_preprocessor(self._packed([image], boxes))
            (found,) = self.model.embed(batch["inputs"], [batch["data_samples"][0].query_boxes])
        return self._finite(found.cpu().numpy())

    @torch.no_grad()
    def embed_query(self, image: np.ndarray, box: np.ndarray) -> np.ndarray:
        if isinstance(self.model, CropPersonSearch):  # which needs no scene around the person
            with blamed_on(self.path):
                return self._finite(self.model.reid_head(image, box[None])[0].cpu().numpy())
        return super().embed_query(image, box)

    def _packed(self, images: Sequence[np.ndarray], query_boxes: np.ndarray) -> dict:
        with DefaultScope.overwrite_default_scope("mmdet"):
            packed = [self.pipeline({"img": image, "query_boxes": query_boxes}) for image in images]
        return pseudo_collate(packed)

    @torch.no_grad()
    def _predict(
        self, images: Sequence[np.ndarray], query_boxes: np.ndarray
    ) -> list[tuple[Detections, np.ndarray]]:
        with blamed_on(self.path), DefaultScope.overwrite_default_scope("mmdet"):
            results = [
                (as_detections(sample.pred_instances), sample.query_embeddings.cpu().numpy())
                for sample in self.model.test_step(self._packed(images, query_boxes))
            ]
        return [self._checked(people.confident(), queries) for people, queries in results]


def fingerprint(weights: dict[str, torch.Tensor]) -> str:
    """Name a set of weights. Indexes store this, so it must never change."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(weights[name].detach().float().numpy().astype("<f4").tobytes())
    return digest.hexdigest()


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device)
    except (AssertionError, RuntimeError) as error:
        raise UserError(f"The device {name} is not available here. Use cpu.") from error
    return device
