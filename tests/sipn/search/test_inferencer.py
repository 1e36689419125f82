import json
import shutil

import cv2
import numpy as np
import pytest
from mmengine.registry import DefaultScope
from PIL import Image

from mmps.errors import UserError
from mmps.model_file import StoredModel, read_model, write_model
from sipn.boxes import box_iou
from sipn.datasets.drawing import draw_scene, make_looks
from sipn.datasets.prw import read_prw
from sipn.search import PersonSearchInferencer


@pytest.fixture(scope="module")
def scenes(drawn):
    return read_prw(drawn, "test")


@pytest.fixture(scope="module")
def asked(scenes):
    """Six queries: a scene, a box in it, the person's key, and every other scene."""
    return [
        (
            scene,
            scene.queries.boxes[0],
            scene.queries.keys[0],
            [s for s in scenes if s is not scene],
        )
        for scene in scenes
        if len(scene.queries)
    ][:6]


@pytest.fixture(scope="module")
def everyone(search, scenes, tmp_path_factory):
    search.index([scene.path for scene in scenes], path := tmp_path_factory.mktemp("all") / "i.db")
    return path


def person_of(hit, scenes):
    (scene,) = (scene for scene in scenes if str(scene.path) == hit.source)
    overlap = box_iou(scene.people.boxes, np.array([hit.box]))[:, 0]
    return scene.people.keys[overlap.argmax()] if overlap.max() >= 0.5 else None


@pytest.mark.parametrize("form", ["frame and box", "crop", "enlarged crop", "crop and box"])
def test_the_top_hit_is_the_person(search, asked, everyone, form):
    right = 0
    for scene, box, key, others in asked:
        x1, y1, x2, y2 = box.round().astype(int)
        crop = cv2.imread(str(scene.path))[y1:y2, x1:x2]
        query, box = {
            "frame and box": (scene.path, box),
            "crop": (crop, None),
            "enlarged crop": (cv2.resize(crop, None, fx=6, fy=6), None),
            "crop and box": (crop, [0, 0, x2 - x1, y2 - y1]),
        }[form]
        (hit,) = search(query, everyone, box, top_k=1, sources=[other.path for other in others])
        right += person_of(hit, others) == key
    assert right >= 5  # of 6, among 20 people


@pytest.mark.parametrize("height", [20, 600])
def test_a_tight_crop_is_embedded_at_a_persons_scale(search, scenes, monkeypatch, height):
    seen, embed = [], search._network.embed
    monkeypatch.setattr(
        search._network, "embed", lambda *given: seen.append(given) or embed(*given)
    )
    search(np.full((height, height * 2 // 5, 3), 255, np.uint8), scenes[0].path)
    frame, ((x1, y1, x2, y2),) = seen[-1]
    heights = np.concatenate([np.diff(scene.people.boxes[:, 1::2]) for scene in scenes])
    assert frame.shape == (192, 256, 3)
    assert y2 - y1 == pytest.approx(np.median(heights), rel=0.1)
    assert (frame == 255).all(axis=2).sum() == pytest.approx((x2 - x1) * (y2 - y1))


def test_arrays_give_what_their_paths_give(search, asked):
    scene, box, _, others = asked[0]
    paths = [str(other.path) for other in others[:5]]
    from_paths = search(scene.path, paths, box)
    from_arrays = search(cv2.imread(str(scene.path)), [cv2.imread(path) for path in paths], box)
    assert [paths[hit.source] for hit in from_arrays] == [hit.source for hit in from_paths]
    assert [h.score for h in from_arrays] == pytest.approx([h.score for h in from_paths], abs=0.01)


def test_hits_json_is_a_ranked_list_that_may_be_shorter_than_top_k(search, asked, tmp_path):
    scene, box, *_ = asked[0]
    search(scene.path, [scene.path, scene.path], box, top_k=99, out_dir=tmp_path)
    hits = json.loads((tmp_path / "hits.json").read_text())
    assert len(hits) == len(search.detect(scene.path))
    assert list(hits[0])[:6] == ["source", "frame", "time", "box", "score", "match"]
    assert hits[0]["frame"] is hits[0]["time"] is hits[0]["match"] is None
    assert hits == sorted(hits, key=lambda hit: -hit["score"])
    assert Image.open(tmp_path / "hits.png").width > 150 * len(hits)


def test_a_folder_of_odd_files_is_searched_and_its_bad_ones_named(search, asked, tmp_path, caplog):
    scene, box, *_ = asked[0]
    frame = Image.open(scene.path)
    exif = Image.Exif()
    exif[0x0112] = 6
    frame.rotate(90, expand=True).save(tmp_path / "转 动.JPG", exif=exif, quality=95)
    frame.convert("RGBA").save(tmp_path / "alpha.png")
    frame.convert("L").save(tmp_path / "grey.png")
    frame.resize((7680, 5760), Image.Resampling.NEAREST).save(tmp_path / "8k.jpg")
    for size in [(8, 8), (2000, 1), (1, 2000)]:
        frame.resize(size).save(tmp_path / f"{size}.png")
    (tmp_path / "cut.jpg").write_bytes(scene.path.read_bytes()[:2000])
    (tmp_path / "Thumbs.db").write_text("stray")

    for _ in range(2):  # the second search must not find the first one's picture
        hits = search(scene.path, tmp_path, box, top_k=99, out_dir=tmp_path / "out")

    assert not any("hits.png" in hit.source for hit in hits)
    for name, scale in [("转 动.JPG", 1), ("alpha.png", 1), ("8k.jpg", 30)]:
        best = next(hit for hit in hits if hit.source.endswith(name))
        assert box_iou(np.array([best.box]) / scale, box[None]) > 0.5
    assert "cut.jpg" in caplog.text
    assert "Thumbs" not in caplog.text


@pytest.mark.parametrize(
    "box", [[5, 5, 5, 50], [50, 50, 10, 10], [300, 0, 340, 90], [0, 0, np.nan, 9]], ids=str
)
def test_an_empty_or_outside_box_gives_the_images_size(search, scenes, box):
    with pytest.raises(UserError, match="which is 256x192"):
        search(scenes[0].path, scenes[1].path, box)


def test_a_frame_with_one_person_needs_no_box(search, scenes):
    rng = np.random.default_rng(0)
    frames = (np.array(draw_scene([look], rng)[0])[..., ::-1] for look in make_looks(20, rng))
    frame = next(frame for frame in frames if len(search.detect(frame)) == 1)
    (box,) = search.detect(frame).boxes
    assert search(frame, scenes[0].path) == search(frame, scenes[0].path, box) != []


def test_several_people_and_no_box_give_a_picture_to_choose_from(search, scenes, tmp_path):
    with pytest.raises(UserError, match=r"(?s)choices\.png.*1: --box \d+.*2: --box"):
        search(scenes[0].path, scenes[1].path, out_dir=tmp_path)
    assert Image.open(tmp_path / "choices.png").size == Image.open(scenes[0].path).size


def test_a_gallery_with_nothing_to_read_is_an_error(search, asked, tmp_path):
    scene, box, *_ = asked[0]
    for gallery, message in [(tmp_path, "holds no image"), (tmp_path / "no", "does not exist")]:
        with pytest.raises(UserError, match=message):
            search(scene.path, gallery, box)
    (tmp_path / "a.jpg").write_text("no image")
    with pytest.raises(UserError, match="No image in the gallery can be read"):
        search(scene.path, tmp_path, box)


def test_a_failed_imread_is_an_error(search, scenes):
    for query, gallery in [(None, scenes[0].path), (scenes[0].path, None)]:
        with pytest.raises(UserError, match="is a NoneType"):
            search(query, gallery)


def test_an_unwritable_folder_is_an_error(search, asked):
    scene, box, *_ = asked[0]
    with pytest.raises(UserError, match="Cannot write to the folder"):
        search(scene.path, scene.path, box, out_dir=scene.path / "out")


def test_an_absent_device_is_an_error(model_file):
    with pytest.raises(UserError, match="cuda:99 is not available"):
        PersonSearchInferencer(model_file, "cuda:99")


def test_the_model_file_alone_and_a_checkpoint_give_the_same(search, trained, scenes, tmp_path):
    alone = shutil.copy(trained / "model.safetensors", tmp_path)
    for path in (alone, max(trained.glob("epoch_*.pth"))):
        found = PersonSearchInferencer(path).detect(scenes[0].path)
        assert np.array_equal(found.embeddings, search.detect(scenes[0].path).embeddings)


def test_weights_without_the_embedding_head_are_an_error(model_file, tmp_path):
    stored = read_model(model_file)
    tensors = {name: value for name, value in stored.tensors.items() if "oim_head" not in name}
    write_model(tmp_path / "m.safetensors", StoredModel(tensors, stored.description))
    with pytest.raises(UserError, match=r"lacks \d+ weights"):
        PersonSearchInferencer(tmp_path / "m.safetensors")


def test_a_model_file_cannot_name_code_to_run(model_file, tmp_path):
    stored = read_model(model_file)
    stored.description["pipeline"].append({"type": "os.mkdir", "path": str(tmp_path / "ran")})
    write_model(tmp_path / "m.safetensors", stored)
    with pytest.raises(UserError, match="not a registered part"):
        PersonSearchInferencer(tmp_path / "m.safetensors")
    assert not (tmp_path / "ran").exists()


def test_another_toolboxs_scope_is_left_as_it_was(model_file, scenes):
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        assert len(PersonSearchInferencer(model_file).detect(scenes[0].path)) > 0
        assert DefaultScope.get_current_instance().scope_name == "mmpretrain"
