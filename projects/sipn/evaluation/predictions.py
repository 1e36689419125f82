"""What a model says about a set of images: the contents of ``predictions.npz``."""

import math
import tokenize
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmps.archives import ZIP_ERRORS, checked_archive
from mmps.errors import UserError
from mmps.files import PathLike, write_arrays
from mmps.limits import MAX_ARRAY_BYTES, MAX_BOXES_IN_A_FRAME, check_file

#: Detections that score less are nobody, in every protocol and in search.
MIN_SCORE = 0.5
_LARGEST = 1e15  # whose products still fit float32


class NotFinite(UserError):
    """A model has given NaN or infinity."""


@dataclass(frozen=True, eq=False)
class Detections:
    """The people found in one image: corners in its own pixels, scores and embeddings."""

    boxes: np.ndarray
    scores: np.ndarray
    embeddings: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def confident(self) -> "Detections":
        kept = self.scores >= MIN_SCORE
        return Detections(self.boxes[kept], self.scores[kept], self.embeddings[kept])


@dataclass(frozen=True, eq=False)
class Predictions:
    """Detections and queries, a row each. ``det_image`` and ``query_image`` index ``images``."""

    images: np.ndarray
    det_image: np.ndarray
    det_box: np.ndarray
    det_score: np.ndarray
    det_embedding: np.ndarray
    query_image: np.ndarray
    query_box: np.ndarray
    query_embedding: np.ndarray

    def save(self, path: PathLike) -> None:
        write_arrays(path, vars(self))

    @classmethod
    def load(cls, path: PathLike) -> "Predictions":
        """Open and check a file from any model. Nothing in it is executed."""
        check_file(Path(path), MAX_ARRAY_BYTES, "Write one with `mmps test --out`.")
        try:
            with checked_archive(Path(path)) as archive:
                names = [
                    name for name in cls.__annotations__ if f"{name}.npy" in archive.namelist()
                ]
                arrays = {name: _array(archive, f"{name}.npy") for name in names}
            arrays = _with_shapes(arrays) if len(arrays) == len(cls.__annotations__) else arrays
        except UserError:
            raise
        # NumPy reads an array's header as a Python literal.
        except (*ZIP_ERRORS, LookupError, SyntaxError, TypeError, tokenize.TokenError) as error:
            raise UserError(
                f"{path} is not a whole .npz file of numbers and strings ({error!s:.100}). "
                "Write it with numpy.savez, with no array of dtype object."
            ) from error
        try:
            if missing := [name for name in cls.__annotations__ if name not in arrays]:
                raise UserError(f"It lacks {', '.join(missing)}. See docs/formats.md.")
            predictions = cls(**arrays)
            predictions.check()
        except UserError as error:
            raise UserError(f"Cannot score {path}. {error}") from error
        return predictions

    def check(self) -> None:
        """Refuse arrays that do not fit each other, or that hold what no model should give."""
        if self.images.ndim != 1 or self.images.dtype.kind != "U":
            raise UserError("`images` should be a list of file names.")
        width = self.query_embedding.shape[-1:]
        if width in ((), (0,)) and self.query_image.size:
            raise UserError("`query_embedding` should have a row of numbers for each query.")
        rows = {"image": (), "box": (4,), "score": (), "embedding": width}
        for name, array in list(vars(self).items())[1:]:
            owner, field = name.split("_")
            index = getattr(self, f"{owner}_image")
            shape, kinds = (index.size, *rows[field]), "iu" if field == "image" else "iuf"
            if array.shape != shape or array.dtype.kind not in kinds:
                raise UserError(
                    f"`{name}` is {array.dtype} of shape {array.shape}, and should be "
                    f"{'indices' if field == 'image' else 'numbers'} of shape {shape}."
                )
            if not array.size:
                continue
            if not -_LARGEST < float(array.min()) <= float(array.max()) < _LARGEST:
                raise NotFinite(f"`{name}` holds NaN or infinity. Has training diverged?")
            if field == "image" and not 0 <= array.min() <= array.max() < len(self.images):
                raise UserError(f"`{name}` should count the {len(self.images)} images from 0.")
            if field == "image" and np.bincount(array.astype(int)).max() > MAX_BOXES_IN_A_FRAME:
                raise UserError(f"`{name}` puts over {MAX_BOXES_IN_A_FRAME:,} boxes in one image.")
            if field == "box" and (array[:, 2:] < array[:, :2]).any(axis=1).mean() > 0.2:
                raise UserError(f"`{name}` should hold corners, x1, y1, x2, y2, not sizes.")


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Read a member. NumPy would allocate what its header says, and stop before its checksum."""
    with archive.open(name) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of headers in Python 2's manner
        is_first = np.lib.format.read_magic(file) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        )
        shape, _, dtype = read(file)
        size, count = archive.getinfo(name).file_size - file.tell(), math.prod(shape)
        if size != count * dtype.itemsize or count > size:
            raise ValueError(f"{name} is not of the size that it declares")
        file.seek(0)
        return np.lib.format.read_array(file)


def _with_shapes(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Give names as text, boxes as floats, and empty lists the shapes that they would have had."""
    if arrays["images"].dtype.kind == "S":
        arrays["images"] = np.char.decode(arrays["images"])
    for name in ("det_box", "query_box"):
        if arrays[name].dtype.kind in "iu" or arrays[name].dtype == np.float16:  # areas overflow
            arrays[name] = arrays[name].astype(float)
    if not arrays["det_image"].size:
        arrays["det_image"] = np.zeros(0, int)
        arrays["det_box"] = arrays["det_box"].reshape(-1, 4)
        width = arrays["query_embedding"].shape[-1:]
        arrays["det_embedding"] = arrays["det_embedding"].reshape(-1, *width)
    return arrays
