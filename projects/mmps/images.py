"""Finding and decoding images. Every tool reads through here, so all see the same pixels."""

import io
import logging
import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.limits import MAX_PIXELS

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
# Pillow goes by a file's content, and would hand PostScript called a.jpg to Ghostscript to run.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
#: By EXIF orientation. From 5 on, they swap width and height.
_TURNS = dict(enumerate(map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), start=2))
_DAMAGE = (
    *(Image.DecompressionBombError, EOFError, OSError, OverflowError),
    *(struct.error, SyntaxError, TypeError, ValueError),
)

# Pillow's remarks on odd metadata name no file, and its limit on pixels is above ours.
warnings.filterwarnings("ignore", module=r"PIL\.", category=UserWarning)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

logger = logging.getLogger(__name__)


def find_images(source: PathLike, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """Return a file as it is, or the images at any depth of a folder, sorted by path."""
    source = Path(source)
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise UserError(f"{source} does not exist. Give a file or a folder.")
    found, visited = [], set()
    for folder, subfolders, names in os.walk(source, onerror=_skip_folder, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:  # links can form a loop
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        found += [
            Path(folder, name)
            for name in names
            if name.lower().endswith(suffixes) and not name.startswith(".")
        ]
    return sorted(found)


def read_image(path: PathLike) -> np.ndarray:
    """Decode an image upright, as (H, W, 3) uint8 in OpenCV's BGR order."""
    with _opened(path) as image:
        image.load()
        upright = image.transpose(_TURNS[turn]) if (turn := _orientation(image)) > 1 else image
        if image.mode.startswith(("I", "F")):  # deep grey, which convert() would clip to white
            levels = np.asarray(upright)
            if image.mode == "F" or not 0 <= levels.min() <= levels.max() < 2**16:
                raise ValueError("its levels are not of 8 or 16 bits")
            return as_bgr(levels.astype(np.uint16))
        pixels = bytearray(upright.convert("RGB").tobytes("raw", "BGR"))
        return np.frombuffer(pixels, np.uint8).reshape(upright.height, upright.width, 3)


def as_picture(image: np.ndarray) -> Image.Image:
    """Return an (H, W, 3) BGR array as Pillow's RGB."""
    return Image.frombytes("RGB", image.shape[1::-1], image.tobytes(), "raw", "BGR")


def write_image(path: PathLike, image: np.ndarray) -> None:
    """Save a BGR array. A JPEG keeps its colour at full resolution, since re-ID lives on it."""
    path, encoded = Path(path), io.BytesIO()
    kind = Image.registered_extensions()[path.suffix.lower()]
    as_picture(image).save(encoded, kind, quality=95, subsampling=0)
    path.write_bytes(encoded.getvalue())  # Pillow misses a short write, as on a full disk


def checked_size(path: PathLike) -> tuple[int, int]:
    """Return an image's upright (width, height), having checked that all of it decodes."""
    with _opened(path) as image:
        whole = image.size
        is_reduced = image.draft("L", (1, 1))  # a JPEG is then read to its end, but smaller
        image.load()
        width, height = whole if is_reduced else image.size
        return (height, width) if _orientation(image) >= 5 else (width, height)


def check_annotated_size(path: PathLike, size: tuple[int, int], annotated: tuple[int, int]) -> None:
    if size != annotated:
        turned = " Boxes must refer to the upright image." * (size == annotated[::-1])
        raise UserError(
            f"{path} is {size[0]}x{size[1]}, but is annotated as {annotated[0]}x{annotated[1]}. "
            f"Use the images that were annotated.{turned}"
        )


def as_bgr(image: np.ndarray) -> np.ndarray:
    """Bring a grey, BGR or BGRA array of 8 or 16 bits to (H, W, 3) uint8."""
    pixels = np.atleast_3d(image)
    shaped = image.ndim in (2, 3) and image.size and pixels.shape[2] in (1, 3, 4)
    if not shaped or image.dtype not in (np.uint8, np.uint16):
        raise UserError(
            f"An image array is {image.dtype} of shape {image.shape}. "
            "Give uint8 or uint16, as (height, width) or (height, width, 3) in BGR order."
        )
    if image.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    return np.ascontiguousarray(pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels[..., :3])


def _orientation(image: Image.Image) -> int:
    """Call this after ``load``, which turns a TIFF itself and then drops the tag."""
    stored = image.getexif().get(ExifTags.Base.Orientation)
    return stored if isinstance(stored, int) and stored in _TURNS else 1


def _skip_folder(error: OSError) -> None:
    logger.warning(f"Cannot read the folder {error.filename}: {error.strerror}. Skipped.")


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            yield image
    except Image.UnidentifiedImageError as error:
        raise UserError(f"Cannot read {path}: it is not an image.") from error
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read the image {path}: {reason}.") from error
