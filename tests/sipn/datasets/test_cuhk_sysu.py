import shutil

import numpy as np
import pytest
from scipy.io import savemat

from mmps.errors import UserError
from sipn.datasets.cuhk_sysu import read_cuhk_sysu
from sipn.datasets.dataset import CUHKSYSUDataset
from sipn.datasets.prw import read_prw
from sipn.datasets.records import BAD_BOXES, Dropped, frames_of_people
from sipn.evaluation.protocols import Protocol, make_trials
from sipn.evaluation.scoring import score
from tests.sipn.datasets.cuhk_layout import write_cuhk
from tests.sipn.evaluation import literal
from tests.sipn.evaluation.cases import random_predictions


@pytest.fixture(scope="module")
def written(drawn, tmp_path_factory):
    root = tmp_path_factory.mktemp("cuhk")
    return root, write_cuhk(drawn, root)


@pytest.fixture
def annotations(written, tmp_path):
    shutil.copytree(written[0] / "annotation", tmp_path / "annotation")
    return tmp_path


def test_training_people_keep_their_boxes_and_frames(written, drawn):
    dropped = Dropped()
    ours, theirs = read_cuhk_sysu(written[0], "train", dropped=dropped), read_prw(drawn, "train")
    for scene, source in zip(ours, theirs, strict=True):
        assert scene.people.boxes.tolist() == source.people.boxes.round().tolist()
    assert max(scene.people.boxes.max() for scene in ours) > 255  # x + w has overflowed no byte
    assert list(frames_of_people(ours).values()) == list(frames_of_people(theirs).values())
    assert +dropped == {BAD_BOXES: len(ours)}


@pytest.mark.parametrize("rules", [{}, {"flat_iou": True}, {"context": (10, 3)}], ids=str)
@pytest.mark.parametrize("gallery", [None, 50, "occlusion", "low-resolution", "whole"])
@pytest.mark.parametrize("seed", range(2))
def test_the_published_lists_score_as_the_literal_protocol(written, seed, gallery, rules):
    root, lists = written
    scenes = read_cuhk_sysu(root, "test")
    predictions = random_predictions(scenes, seed, ties=seed)
    named, asked = {scene.name: scene for scene in scenes}, []
    for image, box, entries in lists[{None: 100, "whole": 50}.get(gallery, gallery)]:
        if gallery == "whole":
            entries = entries + [(n, None) for n in named.keys() - dict(entries).keys() - {image}]
        asked.append((named[image], box, [(named[name], true) for name, true in entries]))
    expected = literal.search_figures(scenes, predictions, asked, **rules)
    figures = score(scenes, predictions, Protocol(gallery, **rules))
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_annotations_alone_load_as_a_dataset(annotations):
    assert len(CUHKSYSUDataset(data_root=str(annotations), split="test")) == 40


@pytest.mark.parametrize(
    ("gallery", "message"), [(75, "Use one of 50, 100, occl"), ("cross-camera", "frame's camera")]
)
def test_a_protocol_that_is_not_published_is_refused(annotations, gallery, message):
    with pytest.raises(UserError, match=message):
        make_trials(read_cuhk_sysu(annotations, "test"), Protocol(gallery))


@pytest.mark.parametrize(
    ("name", "variable"), [("Images", "Img"), ("test/train_test/TestG100", "TestG100")]
)
def test_a_file_of_another_shape_is_named(annotations, name, variable):
    savemat(annotations / f"annotation/{name}.mat", {variable: np.eye(3)})
    with pytest.raises(UserError, match=f"{name}.mat is not laid out"):
        read_cuhk_sysu(annotations, "test")


def test_a_root_one_folder_off_names_the_right_one(annotations):
    with pytest.raises(UserError, match=f"seems to be in {annotations}:"):
        read_cuhk_sysu(annotations / "annotation", "train")
