"""From footage with no labels to a report, and on to a trained model."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from sklearn.metrics import pair_confusion_matrix

from mmps.errors import UserError
from mmps.images import write_image
from mmps.search.query import cut_out
from mmps_tools import convert, label, train
from mmps_tools import index as index_tool
from mmps_tools import search as search_tool
from mmps_tools import test as test_tool
from sipn.boxes import box_iou
from sipn.datasets.custom import read_custom
from sipn.datasets.drawing import draw_scene
from sipn.search import PersonSearchInferencer, drop_sources, indexing, open_index
from sipn.search.calibration import Calibration
from sipn.search.sources import camera_of, place_of
from tests.conftest import CONFIGS, DEMO
from tests.videos import Walks, write_video

pytestmark = pytest.mark.usefixtures("small_starter")


def call(tool, *arguments):
    tool.main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def starter(small_starter):
    return PersonSearchInferencer("starter")


@pytest.fixture(scope="module")
def frames(street, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    for number, frame in enumerate(street.frames):
        write_image(folder / f"gate_{number}.png", frame)  # 10 sorts before 9 as text
    return folder


@pytest.fixture(scope="module")
def indexed(starter, frames, tmp_path_factory):
    path = tmp_path_factory.mktemp("indexed") / "frames.db"
    assert starter.index(frames, path).adapted
    return path


@pytest.fixture
def index_copy(indexed, tmp_path):
    return shutil.copy(indexed, tmp_path / "copy.db")


@pytest.fixture(scope="module")
def walks_video(tmp_path_factory):
    return Walks().write(tmp_path_factory.mktemp("video") / "walks.mp4")


def scores(search, street, gallery, **options):
    image, box = street.query(9)
    return np.array([hit.score for hit in search(image, gallery, box, top_k=30, **options)])


def person_at(street, name, box):
    frame = int(str(name).rpartition("_")[2].removesuffix(".png"))
    overlap = box_iou(street.boxes[frame], np.array([box]))[:, 0]
    return street.who[frame][overlap.argmax()] if overlap.max() > 0.5 else -1


def test_two_commands_lead_from_a_video_to_a_report(walks_video, tmp_path, caplog):
    call(index_tool, "starter", walks_video, "--out", tmp_path / "i.db")
    assert "Not adapted to this footage" in caplog.text
    write_image(tmp_path / "crop.png", cut_out(*Walks().query(7)))
    gallery = ["--gallery", tmp_path / "i.db", "--out-dir", tmp_path]
    call(search_tool, "starter", tmp_path / "crop.png", *gallery)
    best = json.loads((tmp_path / "hits.json").read_text())[0]
    assert 4 <= best["time"] < 6 and best["match"] is None
    assert box_iou(np.array([best["box"]]), Walks().box(7, best["frame"])[None]) > 0.5
    assert (tmp_path / "report.html").exists()


def test_adapting_finds_more_of_each_person(starter, street, indexed):
    def found(search):
        index, right = open_index(indexed), 0
        for person in range(3, 25):
            image, box = street.query(person)
            hits = search(image, index, box, top_k=14)
            right += sum(person_at(street, hit.source, hit.box) == person for hit in hits)
        return right / (22 * 14)

    assert found(starter) > max(found(PersonSearchInferencer("starter", adapt=False)) + 0.02, 0.85)


def test_a_file_an_open_index_and_loose_frames_give_one_result(starter, street, frames, indexed):
    stored = scores(starter, street, indexed)
    np.testing.assert_allclose(scores(starter, street, open_index(indexed)), stored, atol=1e-4)
    np.testing.assert_allclose(scores(starter, street, frames), stored, atol=0.02)


def test_sources_added_later_score_as_in_an_index_made_at_once(
    starter, street, frames, indexed, index_copy
):
    later = [frames / f"gate_{number}.png" for number in range(20, 100)]
    drop_sources(index_copy, later)
    assert open_index(index_copy).adaptation is None  # the rest is too little, and none of it stays
    assert starter.index(later, index_copy).adapted
    both = [scores(starter, street, index) for index in (indexed, index_copy)]
    np.testing.assert_allclose(*both, atol=0.01)


def test_what_is_searched_beside_an_adapted_index_is_scored_on_its_scale(
    starter, street, indexed, walks_video, tmp_path
):
    starter.index(walks_video, tmp_path / "walks.db")
    unadapted = scores(starter, street, tmp_path / "walks.db")
    beside = [
        scores(starter, street, [other, indexed], sources="walks.mp4")
        for other in (tmp_path / "walks.db", open_index(tmp_path / "walks.db"), walks_video)
    ]
    np.testing.assert_allclose(beside[1:], [beside[0]] * 2, atol=1e-3)
    assert np.median(beside[0]) < np.median(unadapted) - 0.1


def test_an_interrupted_index_is_adapted_as_far_as_it_goes(starter, frames, tmp_path, monkeypatch):
    detect, calls = starter._network.detect, iter(range(48))

    def until_interrupted(images):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return detect(images)

    monkeypatch.setattr(starter._network, "detect", until_interrupted)
    monkeypatch.setattr(starter._network, "batch_size", 2)
    monkeypatch.setattr(indexing, "_COMMIT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        starter.index(frames, tmp_path / "i.db")
    assert open_index(tmp_path / "i.db").adaptation is not None


def test_indexes_that_are_each_too_small_adapt_together(starter, street, indexed, frames, tmp_path):
    parts = [shutil.copy(indexed, tmp_path / f"{n}.db") for n in range(3)]
    for n, part in enumerate(parts):
        drop_sources(part, [frames / f"gate_{k}.png" for k in range(100) if k * 3 // 100 != n])
    assert all(open_index(part).adaptation is None for part in parts)
    together = scores(starter, street, [open_index(parts[0]), *parts[1:]])
    np.testing.assert_allclose(together, scores(starter, street, indexed), atol=0.01)


def test_strangers_who_pass_one_at_a_time_are_not_one_sighting(starter, street, tmp_path):
    scenes = [draw_scene([look], np.random.default_rng(0))[0] for look in street.looks[:8]]
    frames = [np.array(scene)[..., ::-1] for scene in scenes for _ in range(3)]
    starter.index(write_video(tmp_path / "v.mp4", frames, np.arange(24) / 4), tmp_path / "i.db")
    hits = starter(frames[0][:100, :40], tmp_path / "i.db", top_k=99)
    assert 6 <= sum(0 < hit.end - hit.start < 0.6 for hit in hits) <= 10


@pytest.mark.parametrize(
    ("names", "cameras"),
    [
        (["c1s1_000026", "c1s1_000151", "c2s1_000001"], 2),
        (["9", "10", "11"], 1),
        (["cam_2024-01-01_23-59-59", "cam_2024-01-02_00-00-00"], 1),
        (["cam1_1920x1080_9", "cam1_1920x1080_10", "cam_2_7", "cam_3_7"], 3),
        (["frame9", "frame10"], 1),
        (["cam_9", "cam_10"], 1),
        (["img_9_1080p", "img_10_1080p"], 1),
        (["0007_cam1", "0008_cam1", "0007_cam2"], 2),
        (["Camera 101_0007", "Camera 102_0007"], 2),
    ],
)
def test_numbered_images_are_put_in_order_under_their_cameras(names, cameras):
    paths = [f"/footage/{name}.jpg" for name in names]
    assert sorted(paths[::-1], key=place_of) == paths
    assert len(set(map(camera_of, paths))) == cameras


def test_a_run_with_nothing_new_does_not_adapt_again(starter, frames, index_copy, monkeypatch):
    before = index_copy.read_bytes()
    monkeypatch.delattr("sipn.search.adapting.adapt")
    assert starter.index(frames, index_copy).adapted
    assert index_copy.read_bytes() == before


def test_an_index_remembers_whether_it_adapts(frames, index_copy):
    for flags, adapted in ((["--no-adapt"], False), ([], False), (["--adapt"], True), ([], True)):
        call(index_tool, "starter", frames, "--out", index_copy, *flags)
        assert (open_index(index_copy).adaptation is not None) == adapted


@pytest.mark.parametrize(
    "change",
    [
        "value = substr(value, 1, 5000) WHERE key = 'adaptation'",
        "value = 'import os' WHERE key = 'adaptation'",
        "value = '[]' WHERE key = 'cameras'",
        "value = 7 WHERE key = 'cameras'",
    ],
)
def test_a_damaged_adaptation_is_refused(index_copy, change):
    with closing(sqlite3.connect(index_copy)) as connection:
        connection.executescript(f"UPDATE meta SET {change}")
    with pytest.raises(UserError, match="damaged"):
        open_index(index_copy)


def test_a_trained_model_adapts_when_asked_and_then_claims_no_match(model_file, street, frames):
    def best(adapt):
        search = PersonSearchInferencer(model_file, adapt=adapt)
        search._network.calibration = Calibration([1], [0.5], 0.1, 0.9, 9)
        image, box = street.query(9)
        return search(image, frames, box)[0]

    plain, changed = best(None), best(True)
    assert plain.match is not None and changed.match is None
    assert person_at(street, changed.source, changed.box) == 9


def test_the_starter_is_scored_beside_a_trained_models_figures(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call(test_tool, DEMO, "starter", "--data-root", tiny)
    figures = json.loads((tmp_path / "work_dirs/starter_sipn_demo/metrics.json").read_text())
    assert figures["search/mAP"] > 70
    about = json.loads((tmp_path / "work_dirs/starter_sipn_demo/metrics_about.json").read_text())
    assert "starter-" in about["model"] and not about["adapted"]  # six frames are too few


def test_adapted_figures_say_so(model_file, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("sipn.evaluation.metric.adapted", lambda results: results)
    call(test_tool, DEMO, model_file, "--data-root", tiny, "--work-dir", tmp_path, "--adapt")
    about = json.loads((tmp_path / "metrics_about.json").read_text())
    assert (about["model"], about["adapted"]) == (str(model_file), True)


@pytest.fixture(scope="module")
def labelled(indexed, tmp_path_factory):
    out = tmp_path_factory.mktemp("labelled")
    call(label, indexed, "--out", out)
    return out


def test_model_labels_agree_with_the_drawing(street, labelled):
    scenes = read_custom(labelled, "train")
    assert all(scene.model_labelled for scene in scenes)
    assert read_custom(labelled, "test") == read_custom(labelled, "holdout") == []
    truth = np.array([person_at(street, s.name, box) for s in scenes for box in s.people.boxes])
    keys = np.concatenate([scene.people.keys for scene in scenes])
    named = (truth >= 0) & (keys >= 0)
    (_, joined), (split, right) = pair_confusion_matrix(truth[named], keys[named])
    assert named.sum() > 250 and joined < 0.1 * right and split < 0.3 * right


def test_sightings_in_a_video_become_its_people(starter, walks_video, tmp_path):
    starter.index(walks_video, tmp_path / "i.db")
    call(label, tmp_path / "i.db", "--out", tmp_path / "data")
    walks, pairs = Walks(), set()
    for scene in read_custom(tmp_path / "data", "train"):
        for person in range(scene.frame // 20 * 3, scene.frame // 20 * 3 + 3):
            overlap = box_iou(scene.people.boxes, walks.box(person, scene.frame)[None])[:, 0]
            pairs |= {(person, key) for key in scene.people.keys[overlap > 0.5].tolist()}
    people, keys = zip(*(pair for pair in pairs if pair[1] >= 0), strict=True)
    assert 10 <= len(set(people)) <= len(set(keys)) == len(keys) <= 15


def test_model_labels_train_and_are_never_scored(labelled, tmp_path):
    config = tmp_path / "small.py"
    config.write_text(
        f"_base_ = {str(DEMO)!r}\n"
        "train_dataloader = test_dataloader = dict(dataset=dict(type='CustomPersonDataset'))\n"
        "train_cfg = dict(max_epochs=1)\n"
    )
    call(train, config, "--data-root", labelled, "--work-dir", tmp_path)
    assert (tmp_path / "model.safetensors").exists() and not list(tmp_path.glob("*metrics.json"))

    call(convert, "coco", labelled / "train.json", "--out", tmp_path / "again")
    assert read_custom(tmp_path / "again", "test") == []
    with pytest.raises(UserError, match="model-labelled"):
        data = ["--data-root", tmp_path / "again", "--work-dir", tmp_path, "--holdout", 0.3]
        call(test_tool, CONFIGS / "sipn_custom_cpu.py", "starter", *data)


def test_labelling_needs_the_footage_and_people_in_it(starter, frames, tmp_path):
    copy = shutil.copy(frames / "gate_0.png", tmp_path)
    starter.index(copy, tmp_path / "i.db")
    with pytest.raises(UserError, match="can be followed"):
        call(label, tmp_path / "i.db", "--out", tmp_path / "data")
    (tmp_path / "gate_0.png").unlink()
    with pytest.raises(UserError, match=r"gate_0\.png has changed or is not here"):
        call(label, tmp_path / "i.db", "--out", tmp_path / "data")
