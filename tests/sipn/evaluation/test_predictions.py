import numpy as np
import pytest

from mmps.errors import UserError
from sipn.evaluation.predictions import Predictions
from sipn.evaluation.scoring import score
from tests.sipn.evaluation.cases import random_predictions, random_scenes

SCENES = random_scenes(0)
ARRAYS = vars(random_predictions(SCENES, 0))


def load(tmp_path, **changes):
    np.savez(tmp_path / "p.npz", **{k: v for k, v in (ARRAYS | changes).items() if v is not None})
    return Predictions.load(tmp_path / "p.npz")


def test_other_writers_types_and_extra_arrays_are_read(tmp_path):
    changes = {"images": ARRAYS["images"].astype(bytes), "notes": np.array([{}])}
    changes["det_image"] = ARRAYS["det_image"].astype(np.uint8)
    assert score(SCENES, load(tmp_path, **changes)) == score(SCENES, Predictions(**ARRAYS))


def test_empty_lists_mean_that_nobody_was_found(tmp_path):
    nothing = {name: [] for name in ARRAYS if name.startswith("det")}
    assert set(score(SCENES, load(tmp_path, **nothing)).values()) == {0}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"det_score": None}, "lacks det_score"),
        ({"images": ARRAYS["images"].astype(object)}, "no array of dtype object"),
        ({"images": np.arange(21)}, "list of file names"),
        ({"det_score": ARRAYS["det_score"][1:]}, "`det_score` is float64 of shape"),
        ({"det_embedding": ARRAYS["det_embedding"][:, :3]}, "`det_embedding`"),
        ({"det_image": ARRAYS["det_image"] + 2}, "count the 21 images from 0"),
        ({"query_image": ARRAYS["images"][ARRAYS["query_image"]]}, "should be indices"),
        ({"det_box": ARRAYS["det_box"] * np.nan}, "NaN"),
        ({"det_box": ARRAYS["det_box"] * [1, 1, 0.1, 0.1]}, "not sizes"),
    ],
)
def test_a_file_that_would_be_misread_is_named_with_its_fault(tmp_path, changes, message):
    with pytest.raises(UserError, match=f"p.npz.*{message}"):
        load(tmp_path, **changes)


@pytest.mark.parametrize("length", [0, 100, -50])
def test_a_truncated_file_is_named(tmp_path, length):
    load(tmp_path)
    (tmp_path / "p.npz").write_bytes((tmp_path / "p.npz").read_bytes()[:length])
    with pytest.raises(UserError, match=r"p\.npz is not a whole"):
        Predictions.load(tmp_path / "p.npz")
