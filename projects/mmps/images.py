"""Finding and decoding images. Every tool reads through here, so all see the same pixels."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from mmps.errors import UserError
from mmps.files import PathLike

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
MAX_PIXELS = 80_000_000  # an 8K frame has 33 million
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations that swap width and height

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
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
            return as_bgr(np.asarray(image).astype(np.uint16))
        pixels = bytearray(image.convert("RGB").tobytes("raw", "BGR"))
        return np.frombuffer(pixels, np.uint8).reshape(image.height, image.width, 3)


def write_image(path: PathLike, image: np.ndarray) -> None:
    """Save a BGR array. A JPEG keeps its colour at full resolution, since re-ID lives on it."""
    picture = Image.frombytes("RGB", image.shape[1::-1], image.tobytes(), "raw", "BGR")
    picture.save(path, quality=95, subsampling=0)


def checked_size(path: PathLike) -> tuple[int, int]:
    """Return an image's upright (width, height), having checked that all of it decodes."""
    with _opened(path) as image:
        width, height = image.size
        sideways = image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
        image.draft("L", (1, 1))  # a JPEG is then read to its end, at an eighth of its size
        image.load()
    return (height, width) if sideways else (width, height)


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


def _skip_folder(error: OSError) -> None:
    logger.warning(f"Cannot read the folder {error.filename}: {error.strerror}. Skipped.")


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            yield image
    except Image.UnidentifiedImageError as error:
        raise UserError(f"Cannot read {path}: it is not an image.") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read the image {path}: {reason}.") from error
