"""A second opinion on tiny people, from a model that compares crops."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mmps.errors import UserError
from mmps.search.hits import Findings, frames_of
from mmps.search.query import Picture, cut_out


class CropScorer(Protocol):
    def likeness(self, probes: Sequence[np.ndarray], crops: Sequence[np.ndarray]) -> np.ndarray:
        """Return each crop's mean likeness to the probes, which show one person."""


@dataclass(frozen=True)
class Rescorer:
    """Reorders a search's smallest hits. The first model's matches stay ahead of the rest.

    Attributes:
        model: Such as a ``salr.search.SALRInferencer``.
        max_height: Boxes up to this many pixels tall are rescored.
        shortlist: How many of the best hits are considered.
        weight: This model's share of the new score.
    """

    model: CropScorer
    max_height: float = 64
    shortlist: int = 100
    weight: float = 0.7

    def __post_init__(self) -> None:
        if not (self.max_height > 0 and self.shortlist > 0 and 0 <= self.weight <= 1):
            raise UserError(
                "Give rescoring a height and a shortlist above 0, and a weight up to 1."
            )

    def __call__(self, pictures: list[Picture], findings: Findings, top_k: int) -> Findings:
        hits = findings.hits
        heights = [hit.box[3] - hit.box[1] for hit in hits[: self.shortlist]]
        wanted = [rank for rank, height in enumerate(heights) if height <= self.max_height]
        crops = {
            rank: cut_out(frame, hits[rank].box) for rank, frame in frames_of(findings, wanted)
        }
        crops = dict(sorted(crops.items()))
        scores = np.array([hit.score for hit in hits])
        if len(crops) > 1:
            probes, small = [cut_out(*picture) for picture in pictures], np.array(list(crops))
            second = self.model.likeness(probes, list(crops.values()))
            matches = np.array([bool(hits[rank].match) for rank in small])
            for side in (matches, ~matches):  # so that no score crosses the threshold
                if side.any():
                    scores[small[side]] = self.blend(scores[small[side]], second[side])
        order = np.argsort(-scores, kind="stable")[:top_k].tolist()
        return replace(
            findings,
            hits=[replace(hits[rank], score=float(scores[rank])) for rank in order],
            footage=[findings.footage[rank] for rank in order],
        )

    def blend(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Deal the first scores out anew, so that they still compare with larger people's."""
        both = (1 - self.weight) * _standard(first) + self.weight * _standard(second)
        blended = np.empty_like(first)
        blended[np.argsort(-both, kind="stable")] = np.sort(first)[::-1]
        return blended


def _standard(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.mean()) / (scores.std() + 1e-12)
