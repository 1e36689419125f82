import pytest

from mmps.errors import UserError
from salr.datasets.readers import read_caviar, read_crop_folders, read_prid450s, read_viper


def read(reader, root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [(crop.person.lstrip("0"), crop.camera) for crop in reader(root)]


def test_viper_is_paired_by_number_across_its_gaps(tmp_path):
    names = ["cam_a/001_45.bmp", "cam_a/014_0.BMP", "Cam_B/014_180.bmp", "Cam_B/Thumbs.db"]
    assert read(read_viper, tmp_path, *names) == [("1", "cam_a"), ("14", "cam_a"), ("14", "cam_b")]


def test_prids_masks_are_not_people(tmp_path):
    names = [f"cam_{c}/{kind}_0007.png" for c in "ab" for kind in ("img", "seg_auto", "seg_man")]
    assert read(read_prid450s, tmp_path, *names) == [("7", "cam_a"), ("7", "cam_b")]


@pytest.mark.parametrize("folder", ["CAVIARa/", ""])
def test_caviars_cameras_come_from_the_image_number(tmp_path, folder):
    names = [f"{folder}{name}.jpg" for name in ("0001010", "0001011", "0072001")]
    assert read(read_caviar, tmp_path, *names) == [("1", "first"), ("1", "second"), ("72", "first")]


def test_own_people_are_named_by_folder_or_by_prefix(tmp_path):
    names = ["door/007/a.jpg", "door/Ann Lee/b.png", "yard/7_1.jpg", "yard/ann lee_2.JPG", "x.jpg"]
    people = [("7", "door"), ("ann lee", "door"), ("7", "yard"), ("ann lee", "yard")]
    assert read(read_crop_folders, tmp_path, *names) == people


def test_names_with_underscores_stay_apart(tmp_path):
    names = ["a/john_doe_1.jpg", "a/john_smith_1.jpg", "b/0042_c1s1_07.jpg"]
    assert [p for p, _ in read(read_crop_folders, tmp_path, *names)] == [
        "john_doe",
        "john_smith",
        "42",
    ]


@pytest.mark.parametrize("reader", [read_viper, read_prid450s, read_caviar, read_crop_folders])
def test_a_missing_root_shows_the_layout(tmp_path, reader):
    with pytest.raises(UserError, match=r"(?s)is expected in .*/.*does not exist"):
        reader(tmp_path / "no" / "data")


@pytest.mark.parametrize("root", [".", "VIPeR/cam_a"])
def test_a_root_one_folder_off_names_the_right_one(tmp_path, root):
    read(read_viper, tmp_path / "VIPeR", "cam_a/001_0.bmp", "cam_b/001_0.bmp")
    with pytest.raises(UserError, match=f"seems to be in {tmp_path / 'VIPeR'}:"):
        read_viper(tmp_path / root)
