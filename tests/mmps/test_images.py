import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from mmps.errors import UserError
from mmps.images import as_bgr, checked_size, find_images, read_image

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    "pixels",
    [
        PIXELS,
        PIXELS[..., 0],
        np.dstack([PIXELS, PIXELS[..., :1]]),
        PIXELS.astype(np.uint16) * 257,
        PIXELS[..., 0].astype(np.uint16) * 257,
    ],
    ids=["colour", "grey", "alpha", "16-bit", "16-bit grey"],
)
def test_files_and_arrays_of_any_depth_give_opencvs_pixels(tmp_path, pixels):
    path = str(tmp_path / "a.png")
    cv2.imwrite(path, pixels)
    assert np.array_equal(read_image(path), cv2.imread(path))
    assert np.array_equal(as_bgr(pixels), cv2.imread(path))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_as_opencv_applies_it(tmp_path, orientation):
    exif, path = Image.Exif(), tmp_path / "a.jpg"
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(path, exif=exif, subsampling=0)
    expected = cv2.imread(str(path))
    assert np.abs(read_image(path).astype(int) - expected).max() <= 2
    assert checked_size(path) == expected.shape[1::-1]


@pytest.mark.parametrize("read", [read_image, checked_size])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("share", [0, 0.05, 0.9])
def test_a_truncated_file_is_named(tmp_path, read, suffix, share):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(np.tile(PIXELS, (5, 5, 1))).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(UserError, match=path.name):
        read(path)


def test_folders_are_searched_at_any_depth_without_their_stray_files(tmp_path):
    wanted = ["a b.JPG", "sub/行人.png"]
    for name in [*wanted, "Thumbs.db", ".DS_Store", "._a.jpg", ".cache/b.jpg", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


def test_linked_folders_are_followed_once(tmp_path):
    for folder in ("gallery", "camera"):
        (tmp_path / folder).mkdir()
    (tmp_path / "camera" / "a.jpg").touch()
    (tmp_path / "gallery" / "link").symlink_to(tmp_path / "camera")
    (tmp_path / "camera" / "loop").symlink_to(tmp_path / "gallery")
    assert find_images(tmp_path / "gallery") == [tmp_path / "gallery" / "link" / "a.jpg"]


@pytest.mark.parametrize("array", [PIXELS / 255, PIXELS.transpose(2, 0, 1), PIXELS[:0]])
def test_an_array_that_is_no_image_is_refused(array):
    with pytest.raises(UserError, match="Give uint8"):
        as_bgr(array)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_image_of_any_format_is_turned_once(tmp_path, suffix, orientation):
    exif, picture = Image.Exif(), Image.fromarray(PIXELS)
    exif[0x0112] = picture.getexif()[0x0112] = orientation
    picture.save(path := tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    expected = ImageOps.exif_transpose(picture)
    assert np.array_equal(read_image(path)[..., ::-1], expected)
    assert checked_size(path) == expected.size


def test_postscript_called_jpg_is_not_handed_to_an_interpreter(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(UserError, match="not an image"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("levels", [np.float32([[0.2, 0.9]]), np.int32([[-5, 2**20]])])
def test_levels_with_no_known_range_are_refused(tmp_path, levels):
    Image.fromarray(levels).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match=r"a\.tif.*8 or 16 bits"):
        read_image(tmp_path / "a.tif")
