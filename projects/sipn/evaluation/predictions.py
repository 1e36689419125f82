"""What a model says about a set of images: the contents of ``predictions.npz``."""

from dataclasses import dataclass

import numpy as np

from mmps.files import PathLike, atomic_path

#: Detections that score less are nobody, in every protocol and in search.
MIN_SCORE = 0.5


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
        with atomic_path(path) as partial, partial.open("wb") as file:
            np.savez(file, **vars(self))
