"""Scoring embeddings of crops."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmpretrain.registry import METRICS

from mmps.errors import UserError
from mmps.ranking import average_precision, cumulative_match


@METRICS.register_module()
class CropRetrievalMetric(BaseMetric):
    """mAP and top-k, in percent, when each crop is looked for among all the others."""

    default_prefix = "reid"

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            self.results.append((sample["embedding"].cpu().numpy(), int(sample["gt_label"])))

    def compute_metrics(self, results: list[tuple[np.ndarray, int]]) -> dict[str, float]:
        embeddings, people = map(np.array, zip(*results, strict=True))
        rows = []
        for query in queries_among(people):
            scores = np.delete(embeddings @ embeddings[query], query)
            hits = scores[np.delete(people, query) == people[query]]
            scores.sort()
            tops = cumulative_match(hits, scores, 10)[[0, 4, 9]]
            rows.append([average_precision(hits, scores), *tops])
        figures = (100 * np.mean(rows, axis=0)).tolist()
        return dict(zip(("mAP", "top1", "top5", "top10"), figures, strict=True))


def queries_among(people: np.ndarray) -> np.ndarray:
    """Return the indices of the crops whose labelled person has another crop to find."""
    _, person, crops = np.unique(people, return_inverse=True, return_counts=True)
    queries = np.flatnonzero((crops[person] > 1) & (people >= 0))
    if not len(queries):
        raise UserError("Nobody in the test set has two crops, so there is nobody to look for.")
    return queries
