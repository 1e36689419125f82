"""Ranking crops with a trained SALR model. It needs no toolbox."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.search.hits import Hit
from mmps.search.inferencer import Inferencer, Source
from salr.storage import load

_CROPS_AT_ONCE = 64


class SALRInferencer(Inferencer):
    """Ranks a gallery of crops. The query is a crop too, or a box in a frame.

    Args:
        model: A model file.
        device: SALR runs on the CPU only.
    """

    def __init__(self, model: PathLike, device: str | None = None) -> None:
        if device not in (None, "cpu"):
            raise UserError(f"SALR runs on the CPU, not on {device}. Leave out --device.")
        self.estimator = load(model)

    def _only_person(self, image: np.ndarray, folder: Path | None) -> list[float]:
        return [0, 0, image.shape[1], image.shape[0]]

    def _compare(
        self, query: np.ndarray, box: Sequence[float], gallery: Iterator[tuple[Source, np.ndarray]]
    ) -> Iterator[Hit]:
        x1, y1, x2, y2 = (int(corner + 0.5) for corner in box)
        probe = self.estimator.prepare_probes([query[y1:y2, x1:x2]])
        while batch := dict(itertools.islice(gallery, _CROPS_AT_ONCE)):
            (scores,) = self.estimator.scores(probe, list(batch.values()))
            for (source, crop), score in zip(batch.items(), scores, strict=True):
                yield Hit(source, [0, 0, crop.shape[1], crop.shape[0]], float(score))
