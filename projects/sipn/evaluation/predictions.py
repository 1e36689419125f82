"""What a model says about a set of images: the contents of ``predictions.npz``."""

import zipfile
import zlib
from dataclasses import dataclass

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike, write_arrays

#: Detections that score less are nobody, in every protocol and in search.
MIN_SCORE = 0.5
MAX_BYTES = 16 * 2**30  # unpacked. PRW takes 35 MB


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
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                    raise UserError(f"It unpacks to more than {MAX_BYTES >> 30} GB.")
            with np.load(path) as file:
                if missing := [name for name in cls.__annotations__ if name not in file]:
                    raise UserError(f"It lacks {', '.join(missing)}. See docs/formats.md.")
                arrays = {name: file[name] for name in cls.__annotations__}
            predictions = cls(**_with_shapes(arrays))
            predictions.check()
        except UserError as error:
            raise UserError(f"Cannot score {path}. {error}") from error
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}.") from error
        except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(
                f"{path} is not a whole .npz file of numbers and strings ({error}). "
                "Write it with numpy.savez, with no array of dtype object."
            ) from error
        return predictions

    def check(self) -> None:
        """Refuse arrays that do not fit each other, or that hold what no model should give."""
        if self.images.ndim != 1 or self.images.dtype.kind != "U":
            raise UserError("`images` should be a list of file names.")
        width = self.query_embedding.shape[-1:]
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
            if not np.isfinite([array.min(), array.max()]).all():
                raise UserError(f"`{name}` holds NaN or infinity. Has training diverged?")
            if field == "image" and not 0 <= array.min() <= array.max() < len(self.images):
                raise UserError(f"`{name}` should count the {len(self.images)} images from 0.")
            if field == "box" and (array[:, 2:] < array[:, :2]).any(axis=1).mean() > 0.2:
                raise UserError(f"`{name}` should hold corners, x1, y1, x2, y2, not sizes.")


def _with_shapes(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Give names as text, and empty lists the type and shape that they would have had."""
    if arrays["images"].dtype.kind == "S":
        arrays["images"] = np.char.decode(arrays["images"])
    if not arrays["det_image"].size:
        arrays["det_image"] = arrays["det_image"].astype(int)
        arrays["det_box"] = arrays["det_box"].reshape(-1, 4)
        width = arrays["query_embedding"].shape[-1:]
        arrays["det_embedding"] = arrays["det_embedding"].reshape(-1, *width)
    return arrays
