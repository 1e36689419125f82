"""Ranking crops with a trained SALR model. It needs no toolbox."""

import heapq
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.search.gallery import Gallery, readable
from mmps.search.hits import Findings, Hit
from mmps.search.inferencer import Inferencer
from mmps.search.narrowing import Limits, nothing_to_search
from mmps.search.query import ImageLike, Picture, cut_out
from salr.storage import load

_CROPS_AT_ONCE = 64

logger = logging.getLogger(__name__)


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

    def likeness(self, probes: Sequence[np.ndarray], crops: Sequence[np.ndarray]) -> np.ndarray:
        """Return each crop's mean likeness to the probes, which show one person."""
        return self.estimator.scores(probes, crops).mean(axis=0)

    def _only_person(self, image: np.ndarray, folder: Path | None) -> list[float]:
        return [0, 0, image.shape[1], image.shape[0]]

    def _find(
        self,
        pictures: list[Picture],
        origins: list[ImageLike],
        gallery: Gallery,
        limits: Limits,
        top_k: int,
    ) -> Findings:
        if gallery.indexes or not gallery.images:
            raise UserError("SALR detects nobody, so it searches no video or index. Give crops.")
        if gallery.videos:
            logger.warning(f"SALR ranks crops, so videos such as {gallery.videos[0]} are skipped.")
        limits.check_names(list(gallery.images))
        probes = self.estimator.prepare_probes([cut_out(*picture) for picture in pictures])
        crops, hits, count = readable(gallery.images_within(limits)), [], 0
        while batch := dict(itertools.islice(crops, _CROPS_AT_ONCE)):
            scores = self.estimator.scores(probes, list(batch.values())).mean(axis=0)
            for (source, crop), score in zip(batch.items(), scores, strict=True):
                hits.append(Hit(source, [0, 0, crop.shape[1], crop.shape[0]], float(score)))
            hits, count = heapq.nlargest(top_k, hits, key=lambda hit: hit.score), count + len(batch)
        if not count:
            raise nothing_to_search(limits)
        return Findings(hits, count, [gallery.images[hit.source] for hit in hits])
