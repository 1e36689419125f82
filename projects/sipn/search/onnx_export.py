"""Exporting a model to ONNX, and refusing one that the graph would not reproduce."""

import io
import warnings
from collections.abc import Iterator
from textwrap import shorten
from typing import Any

import numpy as np
import torch

from mmps.description import METADATA_KEY, UNSEALED, encode_description, sealed
from mmps.errors import UserError
from mmps.files import PathLike
from sipn.models.pretrained_part import PretrainedBackbone
from sipn.search.network import Network
from sipn.search.onnx_graph import Graph
from sipn.search.onnx_network import INPUTS, OUTPUTS, OnnxNetwork
from sipn.search.runtime import need_onnx

_OPSET = 17
_TOLERANCE = 1e-3
_KEPT = ("method", "frame_size", "person_height", "calibration")
# Whatever the graph restates has to be just what it stands for. Other layers are traced.
_PARTS = {
    "": ("FasterRCNN", "SIPN"),
    "data_preprocessor": ("DetDataPreprocessor",),
    "rpn_head": ("RPNHead", "PedestrianProposalHead"),
    "rpn_head.prior_generator": ("AnchorGenerator",),
    "rpn_head.bbox_coder": ("DeltaXYWHBBoxCoder",),
    "roi_head": ("StandardRoIHead", "SinglePassRoIHead"),
    "roi_head.bbox_roi_extractor": ("PSTRoIExtractor",),
    "roi_head.bbox_head": ("Shared2FCBBoxHead", "ConvFCBBoxHead", "BBoxHead"),
    "roi_head.bbox_head.bbox_coder": ("DeltaXYWHBBoxCoder",),
    "roi_head.bbox_head.loss_cls": ("CrossEntropyLoss",),
}


def export(path: PathLike) -> bytes:
    """Return a model file or checkpoint as ONNX, having checked it against torch."""
    need_onnx("onnx")
    import onnx

    network = Network(path, "cpu")
    for part in network.model.modules():
        if isinstance(part, PretrainedBackbone):
            part.bfloat16_inference = False
    if obstacle := next(_obstacles(network), None):
        raise _refusal(path, obstacle)
    resize = _resizing(network)
    graph = Graph(network.model, resize[0].scale if resize else None).eval()
    try:
        model = onnx.load_from_string(_traced(graph))
    except (RuntimeError, TypeError) as error:
        raise _refusal(path, f"a layer has no ONNX form ({shorten(str(error), 100)})") from error
    for node in model.graph.node:
        for order in (attribute.ints for attribute in node.attribute if attribute.name == "perm"):
            order[:] = [axis % len(order) for axis in order]  # movedim leaves negative ones
    description = {key: network.description.get(key) for key in _KEPT}
    description |= UNSEALED | {"frame_size": [*network.frame_size]}  # as plain JSON
    description |= {"fingerprint": network.fingerprint}
    onnx.helper.set_model_props(model, {METADATA_KEY: encode_description(description)})
    exported = bytes(sealed(model.SerializeToString()))

    # Of another shape than the traced image, which shows whether a layer froze its sizes.
    image, boxes = _example(331, 197)
    try:
        embeddings = OnnxNetwork(path, "cpu", exported)(image, boxes)[1]
    except UserError as error:
        raise _refusal(path, "a layer works at one size of image only") from error
    if not np.allclose(embeddings, network(image, boxes)[1], rtol=0, atol=_TOLERANCE):
        raise _refusal(path, "the exported embeddings differ from torch's")
    return exported


def _refusal(path: PathLike, reason: str) -> UserError:
    return UserError(
        f"{path} cannot be exported to ONNX: {reason}. The models of the sipn_* configs can. "
        "Use this one with --runtime torch."
    )


def _obstacles(network: Network) -> Iterator[str]:
    model: Any = network.model
    detector = getattr(model, "detector", model)
    for place, allowed in _PARTS.items():
        part = detector
        for name in filter(None, place.split(".")):
            part = getattr(part, name)
        if (kind := type(part).__name__) not in allowed:
            yield f"its {place or 'detector'} is a {kind}"
    if detector is not model:
        kinds = [type(part).__name__ for part in (model, model.reid_head.roi_extractor)]
        if kinds != ["PersonSearch", "PSTRoIExtractor"]:
            yield f"it is a {kinds[0]} with a {kinds[1]}"
    if detector.roi_head.bbox_head.num_classes != 1:
        yield "it detects more than people"
    for head, coder in [
        (detector.rpn_head, detector.rpn_head.bbox_coder),
        (detector.roi_head, detector.roi_head.bbox_head.bbox_coder),
    ]:
        nms = {"type": "nms", **head.test_cfg.nms}
        if nms["type"] != "nms" or nms.keys() != {"type", "iou_threshold"}:
            yield f"its NMS is {nms}"
        if not coder.clip_border:
            yield "it does not clip its boxes"
    steps = [type(step).__name__ for step in network.pipeline.transforms]
    if steps[1:-1] not in ([], ["Resize"]) or not all(map(_is_plain, _resizing(network))):
        yield "its test pipeline does more than a bilinear Resize with keep_ratio"


def _is_plain(resize: Any) -> bool:
    settings = (resize.keep_ratio, resize.backend, resize.interpolation)
    return bool(resize.scale) and settings == (True, "cv2", "bilinear")


def _resizing(network: Network) -> list[Any]:
    return network.pipeline.transforms[1:-1]


def _traced(graph: Graph) -> bytes:
    # The tracing exporter takes seconds where torch.export takes minutes, and torch 2.1 has it.
    written = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # of Python checks that a trace leaves out
        torch.onnx.utils.export(
            graph,
            tuple(map(torch.from_numpy, _example(160, 120))),
            written,  # type: ignore[arg-type]
            input_names=list(INPUTS),
            output_names=list(OUTPUTS),
            dynamic_axes={name: dict(enumerate(axes)) for name, axes in (INPUTS | OUTPUTS).items()},
            opset_version=_OPSET,
        )
    return written.getvalue()


def _example(width: int, height: int) -> tuple[np.ndarray, np.ndarray]:
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return image, np.array([[10, 20, 50, 110], [width - 30, 0, width, height]], np.float32)
