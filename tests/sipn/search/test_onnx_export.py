import io
import json
import subprocess
import sys

import cv2
import mmcv
import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config

from mmps.description import UNSEALED, sealed
from mmps.errors import UserError
from mmps.images import write_image
from mmps.model_file import StoredModel, read_model, write_model
from sipn.search import PersonSearchInferencer, onnx_ops
from sipn.search.network import Network
from sipn.search.runtime import open_runtime
from tests.conftest import CONFIGS

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

SIZES = [(256, 192), (1920, 1080), (333, 251), (120, 90), (250, 400)]


def assert_same(first, second, image):
    """Compare two runtimes within the tolerance that the docs state, and count the people."""
    height, width = image.shape[:2]
    boxes = np.array([[0, 0, width / 4, height / 2], [width / 2, 9, width, height]])
    (ours, our_queries), (theirs, their_queries) = first(image, boxes), second(image, boxes)
    assert ours.embeddings.shape == theirs.embeddings.shape
    np.testing.assert_allclose(ours.boxes, theirs.boxes, atol=0.01)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-4)
    np.testing.assert_allclose(ours.embeddings, theirs.embeddings, atol=1e-4)
    np.testing.assert_allclose(our_queries, their_queries, atol=1e-4)
    return len(ours)


def test_onnx_gives_torchs_people_at_any_size_and_with_nobody(exported, model_file, walks):
    runtimes = open_runtime(exported, "cpu", None), Network(model_file, "cpu")
    for number, size in enumerate(SIZES):
        assert assert_same(*runtimes, cv2.resize(walks.frame(15 * number), size)) > 0
    for shape in [(192, 256, 3), (8, 8, 3)]:
        assert assert_same(*runtimes, np.full(shape, 128, np.uint8)) == 0


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_the_graph_resizes_to_opencvs_bits():
    class Resize(torch.nn.Module):
        def forward(self, image):
            return onnx_ops.resize(
                image, onnx_ops.fitted_size(onnx_ops.size_of(image, 1), (160, 90))
            )

    rng, written = np.random.default_rng(0), io.BytesIO()
    names = {"input_names": ["image"], "dynamic_axes": {"image": {0: "height", 1: "width"}}}
    torch.onnx.utils.export(Resize(), (torch.zeros(9, 9, 3).byte(),), written, **names)
    session = onnxruntime.InferenceSession(written.getvalue())
    for size in rng.integers(20, 700, (30, 2)):
        image = rng.integers(0, 256, (*size, 3), np.uint8)
        (resized,) = session.run(None, {"image": image})
        np.testing.assert_array_equal(resized, mmcv.imrescale(image, (160, 90)))


def test_the_papers_single_pass_exports_too(walks, tmp_path):
    cfg = Config.fromfile(CONFIGS / "sipn_prw_paper.py")
    small = {
        "block_layers": (1, 1, 2, 1),
        "growth_rate": 8,
        "pretrained": None,
        "frozen_norm": False,
    }
    cfg.model.backbone.update(small)
    cfg.model.rpn_head.update(in_channels=13, feat_channels=14)
    head = cfg.model.roi_head
    head.shared_head.update(small)
    head.bbox_roi_extractor.out_channels = 13
    head.bbox_head.in_channels = head.oim_head.in_channels = 21
    cfg.test_pipeline[1].scale = (160, 120)
    model = MODELS.build(cfg.model)
    with torch.no_grad():  # weights that warp, and that tell boxes apart with no tie
        for layer in (model.rpn_head.rpn_theta, model.roi_head.bbox_head.fc_cls):
            layer.weight.normal_(0, 0.3)
        model.roi_head.bbox_head.fc_cls.bias.copy_(torch.tensor([1.0, -1]))
    description = {"method": "sipn", "model": cfg.model, "pipeline": cfg.test_pipeline}
    description |= {"frame_size": (256, 192), "person_height": 70}
    write_model(path := tmp_path / "m.safetensors", StoredModel(model.state_dict(), description))
    runtimes = open_runtime(path, "cpu", "onnx"), Network(path, "cpu")
    for size in SIZES[::2]:
        assert assert_same(*runtimes, cv2.resize(walks.frame(0), size)) > 0


def test_either_runtime_searches_the_others_index(exported, find, walks, video, index, tmp_path):
    search = PersonSearchInferencer(exported)
    search.index(video, tmp_path / "i.db")
    image, box = walks.query(3)
    expected = find(3, index, top_k=3)
    for hits in (find(3, tmp_path / "i.db", top_k=3), search(image, index, box, 3)):
        assert [(hit.start, hit.end) for hit in hits] == [(hit.start, hit.end) for hit in expected]
        assert [h.score for h in hits] == pytest.approx([h.score for h in expected], abs=0.01)


def test_the_example_needs_only_onnx_runtime(exported, search, walks, tmp_path):
    image, box = walks.query(4)
    paths = [tmp_path / f"{name}.png" for name in ("query", 0, 30)]
    for path, pixels in zip(paths, [image, walks.frame(0), walks.frame(30)], strict=True):
        write_image(path, pixels)
    script = (
        "import runpy, sys; sys.modules.update(dict.fromkeys(['torch', 'mmps', 'sipn', 'cv2']));"
        f"runpy.run_path({str(CONFIGS.parent / 'examples/onnx_search.py')!r}, run_name='__main__')"
    )
    command = [sys.executable, "-c", script, exported, paths[0], *map(str, box), *paths[1:]]
    score, source, *corners = subprocess.check_output(command, text=True).splitlines()[0].split()
    (hit,) = search(paths[0], paths[1:], box, top_k=1)
    assert (source, float(score)) == (hit.source, pytest.approx(hit.score, abs=0.01))
    assert list(map(float, corners)) == pytest.approx(hit.box, abs=1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda d: d["model"]["detector"].update(type="MaskRCNN"), "detector is a MaskRCNN"),
        (
            lambda d: d["model"]["detector"]["test_cfg"]["rcnn"]["nms"].update(type="soft_nms"),
            "NMS",
        ),
        (lambda d: d["pipeline"][1].update(keep_ratio=False), "test pipeline"),
    ],
)
def test_what_the_graph_would_not_reproduce_is_refused(model_file, tmp_path, change, reason):
    stored = read_model(model_file)
    change(stored.description)
    write_model(tmp_path / "m.safetensors", stored)
    with pytest.raises(UserError, match=f"cannot be exported to ONNX: .*{reason}"):
        PersonSearchInferencer(tmp_path / "m.safetensors", runtime="onnx")


def test_a_bad_onnx_file_or_device_is_an_error(exported, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(exported.read_bytes()[:999])
    model = onnx.load(exported)
    newer = json.loads(model.metadata_props[0].value) | UNSEALED | {"format_version": 2}
    model.metadata_props[0].value = json.dumps(newer)
    (tmp_path / "newer.onnx").write_bytes(sealed(model.SerializeToString()))
    for arguments, message in [
        ([tmp_path / "cut.onnx"], "damaged"),
        ([tmp_path / "newer.onnx"], "newer mmps"),
        ([tmp_path / "none.onnx"], "no file"),
        ([exported, "mps"], "not available"),
        ([exported, None, "torch"], "torch cannot run"),
    ]:
        with pytest.raises(UserError, match=message):
            PersonSearchInferencer(*arguments)
