import shutil

import numpy as np
import pytest
from mmengine.dataset import ConcatDataset
from scipy.io import savemat

from mmps.errors import UserError
from sipn.datasets.dataset import PRWDataset, scenes_of
from sipn.datasets.prw import read_prw
from sipn.datasets.records import UNLABELLED, frames_of_people

FIRST = "c1s1_000000.jpg"


def first_people(root, rows, key="box_new"):
    savemat(root / "annotations" / f"{FIRST}.mat", {key: np.array(rows)})
    return read_prw(root, "train")[0].people


def queries(root):
    return [(s.queries.boxes.tolist(), s.queries.keys.tolist()) for s in read_prw(root, "test")]


@pytest.mark.parametrize("key", ["box_new", "anno_file", "anno_previous"])
def test_boxes_become_corners_under_any_of_prws_keys(tiny_copy, key):
    assert first_people(tiny_copy, [[1, 10.5, 20, 30, 40]], key).boxes.tolist() == [
        [10.5, 20, 40.5, 60]
    ]


def test_small_integer_types_do_not_overflow(tiny_copy):
    people = first_people(tiny_copy, np.array([[1, 200, 20, 100, 40]], np.uint8))
    assert people.boxes.tolist() == [[200, 20, 300, 60]]


def test_any_id_from_0_is_a_person_and_the_rest_are_unlabelled(tiny_copy):
    ids = [0, 5555, 2**31 + 1, -1, -2, np.nan]
    keys = first_people(tiny_copy, [[person, 5, 5, 20, 40] for person in ids]).keys
    assert len(set(keys[:3])) == 3
    assert (keys[:3] >= 0).all()
    assert (keys[3:] == UNLABELLED).all()


def test_boxes_are_clipped_or_dropped_with_their_id(tiny_copy, caplog):
    bad = [[2, 5, 5, 0, 9], [2, 50, 50, -9, 9], [2, np.nan, 5, 9, 9], [2, 900, 5, 9, 9]]
    first_people(tiny_copy, [*bad, [-2, -4, 150, 20, 90]])
    (person,) = PRWDataset(data_root=str(tiny_copy)).get_data_info(0)["instances"]
    assert (person["bbox"], person["bbox_label"]) == ([0, 150, 16, 192], UNLABELLED)
    assert "Dropped from train: 4 boxes" in caplog.text


def test_a_frames_name_gives_its_camera_video_and_time(tiny):
    scene = read_prw(tiny, "test")[2]
    assert (scene.name, scene.camera, scene.video, scene.time) == (
        "c1s2_000050.jpg",
        "c1",
        "c1s2",
        2,
    )


def test_a_frames_suffix_may_be_upper_case(tiny_copy):
    renamed = (tiny_copy / "frames" / FIRST).rename(tiny_copy / "frames" / "c1s1_000000.JPG")
    assert read_prw(tiny_copy, "train")[0].path == renamed


def test_a_frame_may_hold_nobody(tiny_copy):
    assert len(first_people(tiny_copy, [])) == 0


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
        lambda text: text.rstrip().encode(),
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: text.replace(" ", ",").encode(),
        lambda text: text.replace(" ", ";").encode(),
        lambda text: text.replace("\n", ".JPG\n").upper().encode(),
    ],
    ids=["CRLF", "BOM", "blank lines", "no last newline", "tabs", "commas", "semicolons", "case"],
)
def test_query_files_as_people_save_them_give_the_same_queries(tiny, tiny_copy, resave):
    path = tiny_copy / "query_info.txt"
    path.write_bytes(resave(path.read_text()))
    assert queries(tiny_copy) == queries(tiny)


@pytest.mark.parametrize(
    ("line", "message"),
    [("1 2 3 c1s2_000000", "line 1: expected"), ("1 2 3 4 5 c9", "line 1: c9 is not listed")],
)
def test_a_bad_query_names_its_line(tiny_copy, line, message):
    (tiny_copy / "query_info.txt").write_text(line)
    with pytest.raises(UserError, match=message):
        read_prw(tiny_copy, "test")


@pytest.mark.parametrize("name", [f"frames/{FIRST}", f"annotations/{FIRST}.mat", "frame_train.mat"])
def test_a_truncated_file_is_named(tiny_copy, name):
    path = tiny_copy / name
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UserError, match=name):
        PRWDataset(data_root=str(tiny_copy))


def test_a_missing_root_shows_the_layout(tmp_path):
    with pytest.raises(UserError, match=r"(?s)PRW is expected in .*query_info.txt.*does not exist"):
        read_prw(tmp_path / "none" / "PRW", "train")


@pytest.mark.parametrize("step", ["..", "frames"])
def test_a_root_one_folder_off_shows_what_was_found_and_the_right_one(tiny_copy, step):
    with pytest.raises(UserError, match=rf"(?s)It holds .*It seems to be in {tiny_copy}:"):
        read_prw((tiny_copy / step).resolve(), "train")


def test_keys_survive_a_move_and_differ_between_datasets(tiny, drawn, tmp_path):
    def people(root):
        return frames_of_people(read_prw(root, "train")).keys()

    assert people(shutil.copytree(tiny, tmp_path / "moved")) == people(tiny)
    assert not people(tiny) & people(drawn)  # both number their people from 0


def test_one_id_in_two_concatenated_datasets_is_two_people(tiny, drawn):
    parts = [{"type": "PRWDataset", "data_root": str(root)} for root in (tiny, drawn)]
    scenes = scenes_of(ConcatDataset([part | {"serialize_data": False} for part in parts]))
    first, second = (frames_of_people(some).keys() for some in (scenes[:12], scenes[12:]))
    assert len(first) > 3 and not first & second  # though both number their people from 0


@pytest.mark.parametrize(("split", "frame"), [("train", "c1s1_000025"), ("test", "c1s2_000025")])
def test_a_truncated_frame_stops_training_and_testing_with_its_name(tiny_copy, split, frame):
    path = tiny_copy / f"frames/{frame}.jpg"
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(UserError, match=frame):
        PRWDataset(data_root=str(tiny_copy), split=split)
