"""Scoring people against a query, with or without adaptation."""

import numpy as np

from sipn.adaptation.whitening import Adaptation


class Likeness:
    """The mean cosine with some pictures of one person, from embeddings that are not adapted.

    Adapting is linear but for the final length, so most of it is done once, to the query.

    Attributes:
        vector: An embedding's product with this is its score, but for its offset and length.
    """

    def __init__(
        self,
        queries: np.ndarray,
        cameras: np.ndarray | None = None,
        adaptation: Adaptation | None = None,
    ) -> None:
        self.adaptation = adaptation
        # Not brought back to unit length, so that a score stays on the scale that was calibrated.
        self.vector = queries.mean(axis=0)
        if adaptation is not None and cameras is not None:
            self.vector = adaptation.whitened(adaptation(queries, cameras).mean(axis=0))
            self._offset = adaptation.centre @ self.vector
            self._offsets = {name: c @ self.vector for name, c in adaptation.centres.items()}

    def __call__(self, embeddings: np.ndarray, cameras: np.ndarray | None) -> np.ndarray:
        products = embeddings @ self.vector
        if self.adaptation is None or cameras is None:
            return products
        return (products - self.offsets(cameras)) / self.adaptation.lengths(embeddings, cameras)

    def offsets(self, cameras: np.ndarray) -> np.ndarray:
        """Return what centring takes from a product, for each of ``cameras``."""
        return np.array([self._offsets.get(camera, self._offset) for camera in cameras], "f4")
