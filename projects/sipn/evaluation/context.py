"""Context matching (CBGM; Li and Miao, AAAI 2021): people who walk together are seen together."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from sipn.boxes import box_iou
from sipn.evaluation.matching import Gallery

_SAME_PERSON = 0.4  # a detection that overlaps the query's box more is the query itself


class ContextMatcher:
    """Rescores a query's likeliest frames by how well its neighbours match there too.

    Args:
        frames: k1. The frames of this many best detections are rescored.
        people: k2. The query and its most confident neighbours are this many in all.
    """

    def __init__(self, gallery: Gallery, embeddings: np.ndarray, frames: int, people: int) -> None:
        self._gallery, self._embeddings = gallery, embeddings
        self._frames, self._people = frames, people

    def __call__(
        self, similarity: np.ndarray, searched: np.ndarray, scene: int, box: np.ndarray
    ) -> np.ndarray:
        """Return new similarities for the query at ``box``. ``searched`` masks the scenes."""
        gallery = self._gallery
        own = np.arange(*np.searchsorted(gallery.scene, [scene, scene + 1]))
        others = own[box_iou(box[None], gallery.box[own])[0] <= _SAME_PERSON]
        neighbours = self._embeddings[gallery.row[others[: self._people - 1]]].astype(float)
        if not len(neighbours):
            return similarity
        best = np.flatnonzero(searched[gallery.scene])
        if len(best) > self._frames:
            # Detections that tie across the cut all stay out, so that order decides nothing.
            cut = np.partition(similarity[best], -self._frames - 1)[-self._frames - 1]
            best = best[similarity[best] > cut]

        rescored = similarity.copy()
        scenes = np.unique(gallery.scene[best])
        for start, end in np.searchsorted(gallery.scene, [scenes, scenes + 1]).T.tolist():
            edges = np.empty((1 + len(neighbours), end - start), dtype=similarity.dtype)
            edges[0] = similarity[start:end]
            edges[1:] = neighbours @ self._embeddings[gallery.row[start:end]].T
            people, partners = linear_sum_assignment(edges, maximize=True)
            if people[0] == 0:
                rescored[start + partners[0]] = edges[people, partners].max()
        return rescored
