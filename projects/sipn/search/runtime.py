"""What a search needs of a network, whichever library runs it."""

import importlib.util
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmps.description import damaged
from mmps.errors import UserError
from mmps.files import PathLike
from mmps.limits import MAX_PIXELS
from mmps.toolbox.remedies import INSTALL_ONNX
from sipn.evaluation.predictions import Detections
from sipn.search.calibration import Calibration
from sipn.search.linking import USUAL_SPREAD
from sipn.search.query import at_scene_scale
from sipn.starter.names import is_starter

RUNTIMES = ("torch", "onnx")


class Runtime(ABC):
    """From BGR pixels to boxes and embeddings.

    Attributes:
        fingerprint: Names the weights. Embeddings compare only if theirs is the same.
        frame_size: The usual (width, height) of the training frames.
        person_height: The median height of a person in such a frame.
        batch_size: How many frames ``detect`` is fastest with.
        spread: The usual distance of two strangers, as in ``Linker``.
        adapts: Whether its embeddings are adapted to the footage, unless the user says not to.
    """

    fingerprint: str
    batch_size = 1

    def __init__(self, description: dict[str, Any], path: PathLike) -> None:
        self.path, self.description = path, description
        self.adapts = bool(description.get("adapts"))
        try:
            width, height = self.frame_size = _pair(description["frame_size"])
            self.person_height = float(description["person_height"])
            self.spread = float(description.get("spread", USUAL_SPREAD))
            stored = description.get("calibration")
            self.calibration = None if stored is None else Calibration.from_json(stored)
        except (LookupError, OverflowError, TypeError, ValueError) as error:
            raise damaged(path, f"{error!r:.120}") from error
        if not (width > 0 and 1 <= self.person_height <= 2 * height):
            raise damaged(path, "its person_height does not fit its frame_size")
        if width * height > MAX_PIXELS or not 1e-3 <= self.spread <= 2:
            raise damaged(path, "its frame_size or spread is out of range")

    @abstractmethod
    def __call__(
        self, image: np.ndarray, query_boxes: np.ndarray | None = None
    ) -> tuple[Detections, np.ndarray]:
        """Return the people in an image, and an embedding for each of ``query_boxes``."""

    def detect(self, images: Sequence[np.ndarray]) -> list[Detections]:
        """Return the people in each of some images of one size."""
        return [self(image)[0] for image in images]

    def embed(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return an embedding for each of ``boxes``."""
        return self(image, boxes)[1]

    def embed_query(self, image: np.ndarray, box: np.ndarray) -> np.ndarray:
        """Return the embedding of a person in a frame or in a cut-out."""
        scene, corners = at_scene_scale(image, box, self.frame_size, self.person_height)
        return self.embed(scene, corners[None])[0]

    @cached_property
    def dimensions(self) -> int:
        """The length of an embedding."""
        return len(self.embed_query(np.zeros((64, 64, 3), np.uint8), np.array([0, 0, 16, 32])))

    def _checked(self, people: Detections, queries: np.ndarray) -> tuple[Detections, np.ndarray]:
        for array in (*vars(people).values(), queries):
            self._finite(array)
        return people, queries

    def _finite(self, array: np.ndarray) -> np.ndarray:
        if not np.isfinite(array).all():
            raise damaged(self.path, "its results are NaN")
        return array


def _pair(numbers: Any) -> tuple[int, int]:
    first, second = map(operator.index, numbers)
    return first, second


def open_runtime(model: PathLike, device: str | None, runtime: str | None) -> Runtime:
    """Open a model file, a checkpoint or an exported model. Each imports only what it needs."""
    exported = is_exported(model)
    if runtime not in (None, *RUNTIMES):
        raise UserError(f"The runtime is {runtime!r}. Use {' or '.join(RUNTIMES)}.")
    if exported and runtime == "torch":
        raise UserError(f"torch cannot run {model}. Give the model file that it was exported from.")
    if is_starter(model) and runtime == "onnx":
        raise UserError(f"ONNX needs a model file, and {model} is none. Leave out --runtime.")
    if exported or runtime == "onnx":
        need_onnx("onnxruntime")
        from sipn.search.onnx_network import OnnxNetwork

        return OnnxNetwork(model, device)
    from sipn.search.network import Network

    return Network(model, device)


def is_exported(model: PathLike) -> bool:
    return Path(model).suffix.lower() == ".onnx"


def need_onnx(package: str) -> None:
    if not importlib.util.find_spec(package):
        raise UserError(f"This needs {package}, which cannot be found. {INSTALL_ONNX}")
