"""An exported model, run by ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnxruntime

from mmps.description import METADATA_KEY, damaged, decode_description, is_sealed
from mmps.errors import UserError
from mmps.files import PathLike
from mmps.limits import MAX_ONNX_BYTES, check_file
from sipn.evaluation.predictions import Detections
from sipn.search.runtime import Runtime, is_exported

#: The graph's tensors, each with its axes that vary.
INPUTS = {"image": ("height", "width"), "query_boxes": ("queries",)}
OUTPUTS = {
    **dict.fromkeys(("boxes", "scores", "embeddings"), ("people",)),
    "query_embeddings": ("queries",),
}
_FATAL_ONLY = 4


class OnnxNetwork(Runtime):
    """Runs an ``.onnx`` file, or ``exported`` bytes. Any other model is exported first."""

    def __init__(
        self, path: PathLike, device: str | None = None, exported: bytes | None = None
    ) -> None:
        providers = _providers(device)
        exported = exported or _exported(path)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # errors are raised as well as logged
        # Spinning threads would take the cores that decode the next frames.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        refusal = UserError(
            f"{path} is damaged, or is not as `mmps export` wrote it. Export the model again."
        )
        if not is_sealed(exported):
            raise refusal
        try:
            self._session = onnxruntime.InferenceSession(exported, options, providers)
            stored = self._session.get_modelmeta().custom_metadata_map[METADATA_KEY]
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise refusal from error
        super().__init__(decode_description(stored, path, "sipn"), path)
        if not isinstance(self.description.get("fingerprint"), str):
            raise damaged(path, "it has no fingerprint")
        self.fingerprint = self.description["fingerprint"]

    def __call__(
        self, image: np.ndarray, query_boxes: np.ndarray | None = None
    ) -> tuple[Detections, np.ndarray]:
        boxes = np.zeros((0, 4)) if query_boxes is None else query_boxes
        inputs = dict(zip(INPUTS, (image, boxes.astype(np.float32)), strict=True))
        try:
            *people, queries = self._session.run(list(OUTPUTS), inputs)
        except Exception as error:
            raise UserError(f"{self.path} fails in ONNX Runtime: {error}") from error
        return self._checked(Detections(*people), queries)


def _exported(path: PathLike) -> bytes:
    if not is_exported(path):
        from sipn.search.onnx_export import export  # which brings in torch and the toolbox

        return export(path)
    check_file(Path(path), MAX_ONNX_BYTES, "Write one with `mmps export`.")
    return Path(path).read_bytes()


def _providers(device: str | None) -> list:
    has_cuda = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    kind, _, number = (device or ("cuda" if has_cuda else "cpu")).partition(":")
    if kind == "cpu":
        return ["CPUExecutionProvider"]
    if kind != "cuda" or not has_cuda:
        raise UserError(
            f"The device {device} is not available to ONNX Runtime here. "
            "Use cpu, or for CUDA install onnxruntime-gpu."
        )
    return [("CUDAExecutionProvider", {"device_id": number or "0"}), "CPUExecutionProvider"]
