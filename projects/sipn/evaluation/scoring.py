"""Person-search and detection figures, on arrays. docs/evaluation.md gives the rules."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mmps.errors import UserError
from mmps.ranking import average_precision, cumulative_match
from sipn.datasets.records import Scene
from sipn.evaluation import matching
from sipn.evaluation.matching import Gallery, Placed
from sipn.evaluation.predictions import Predictions
from sipn.evaluation.protocols import Protocol, Trials, make_trials

TOP_K = (1, 5, 10)
CMC_DEPTH = 50
_SIMILARITIES_AT_ONCE = 50_000_000
_EMBEDDINGS_AT_ONCE = 2048

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class QueryResults:
    """A row for each query.

    Attributes:
        ap: Average precision, from 0 to 1.
        cmc: The chance of a hit in the top 1 to ``CMC_DEPTH``.
        sightings, found: The gallery's entries that hold the person, and those with a hit.
    """

    ap: np.ndarray
    cmc: np.ndarray
    sightings: np.ndarray
    found: np.ndarray

    def by_figure(self) -> dict[str, np.ndarray]:
        """Return each query's part in each figure, in percent."""
        tops = {f"search/top{k}": 100 * self.cmc[:, k - 1] for k in TOP_K}
        return {"search/mAP": 100 * self.ap} | tops


@dataclass(frozen=True, eq=False)
class Results:
    """All that scoring finds.

    Attributes:
        resized: The queries' results in each of the other galleries that were asked for.
        true_boxes, detected: Every true box, and whether a detection matches it.
    """

    trials: Trials
    queries: QueryResults
    resized: list[QueryResults]
    true_boxes: np.ndarray
    detected: np.ndarray
    detection_ap: float

    def figures(self) -> dict[str, float]:
        """Return the contents of ``metrics.json``, in percent."""
        search = {name: float(rows.mean()) for name, rows in self.queries.by_figure().items()}
        recall = 100 * float(self.detected.mean())
        return search | {"det/recall": recall, "det/AP": self.detection_ap * recall}


def score(
    scenes: list[Scene], predictions: Predictions, protocol: Protocol | None = None
) -> dict[str, float]:
    """Return the search and detection figures, in percent, by default under the standard rules."""
    return score_trials(make_trials(scenes, protocol or Protocol()), predictions).figures()


def score_trials(
    trials: Trials, predictions: Predictions, resized: Sequence[Trials] = ()
) -> Results:
    """Score ``trials`` and, from the same similarities, copies of them with other galleries."""
    predictions.check()
    scenes = trials.scenes
    scene_of = matching.scene_of_each_image(scenes, predictions)
    gallery = matching.gallery_of(scenes, predictions, scene_of)
    asked = Placed(trials.query_scene, trials.query_box)
    queries = predictions.query_embedding[matching.query_rows(scenes, asked, predictions, scene_of)]
    truths = matching.placed([scene.people for scene in scenes])
    if trials.protocol.true_boxes:
        _check_true_boxes(truths, gallery)
    if trials.left_out:
        logger.warning(
            f"Left out {trials.left_out} of {len(trials) + trials.left_out} queries: "
            "no frame of their gallery has the person."
        )
    first, *others = _search([trials, *resized], gallery, predictions.det_embedding, queries)
    return Results(trials, first, others, truths.box, *_detection(truths, gallery))


def _search(
    variants: list[Trials], gallery: Gallery, embeddings: np.ndarray, queries: np.ndarray
) -> list[QueryResults]:
    trials, count = variants[0], len(queries)
    results = [
        QueryResults(np.zeros(count), np.zeros((count, CMC_DEPTH)), *np.zeros((2, count), int))
        for _ in variants
    ]
    in_context = None
    if not isinstance(context := trials.protocol.context, bool):
        from sipn.evaluation.context import ContextMatcher  # scipy.optimize is slow to load

        in_context = ContextMatcher(gallery, embeddings, *context)

    covers = _Covers(trials, gallery)
    for query, similarity in enumerate(_similarities(queries, embeddings, gallery.row)):
        contest = None
        for variant, result in zip(variants, results, strict=True):
            searched = variant.gallery(query)
            if in_context is not None:
                place = trials.query_scene[query], trials.query_box[query]
                contest = covers.contest(query, in_context(similarity, searched, *place))
            contest = contest or covers.contest(query, similarity)
            hits, ranked = (scores[searched.take(scenes)] for scores, scenes in contest)
            ranked.sort()
            sightings = np.count_nonzero(searched.take(trials.scenes_with_person(query)))
            result.ap[query] = average_precision(hits, ranked) * len(hits) / sightings
            result.cmc[query] = cumulative_match(hits, ranked, CMC_DEPTH)
            result.sightings[query], result.found[query] = sightings, len(hits)
    return results


class _Covers:
    """The detections that cover each sighting, of which the most similar will be its hit."""

    def __init__(self, trials: Trials, gallery: Gallery) -> None:
        targets = Placed(trials.target_scene, trials.target_box)
        target, detection, iou = matching.overlaps(targets, gallery.placed)
        needed = 0.5 if trials.protocol.flat_iou else matching.hit_threshold(targets.box)[target]
        self._detections = detection[iou >= needed]
        covered, starts = np.unique(target[iou >= needed], return_index=True)
        self._starts = np.append(starts, len(self._detections))
        self._scenes = targets.scene[covered]
        self._of_query = np.searchsorted(covered, trials.targets).tolist()
        self._gallery = gallery

    def contest(self, query: int, similarity: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the scores and scenes of the hits, and of all that reach the lowest."""
        first, last = self._of_query[query]
        starts = self._starts[first : last + 1]
        covering = similarity.take(self._detections[starts[0] : starts[-1]])
        hits = np.maximum.reduceat(covering, starts[:-1] - starts[0])
        # What ranks below every hit changes no figure, and is most of the gallery.
        rivals = np.flatnonzero(similarity >= hits.min(initial=np.inf))
        others = similarity.take(rivals), self._gallery.scene.take(rivals)
        return [(hits, self._scenes[first:last]), others]


def _similarities(
    queries: np.ndarray, embeddings: np.ndarray, rows: np.ndarray
) -> Iterator[np.ndarray]:
    step = max(_SIMILARITIES_AT_ONCE // max(len(rows), 1), 1)
    block = np.empty((min(step, len(queries)), len(rows)), dtype=np.float32)
    for first in range(0, len(queries), step):
        # Summed in double and then rounded, so that equal embeddings tie wherever they stand.
        some = queries[first : first + step].astype(float)
        for start in range(0, len(rows), _EMBEDDINGS_AT_ONCE):
            part = slice(start, start + _EMBEDDINGS_AT_ONCE)
            block[: len(some), part] = some @ embeddings[rows[part]].astype(float).T
        yield from block[: len(some)]


def _detection(truths: Placed, gallery: Gallery) -> tuple[np.ndarray, float]:
    """Return which true boxes are matched, and the AP of the detections before recall."""
    truth, detection, iou = matching.overlaps(truths, gallery.placed)
    mutual = np.intersect1d(
        matching.best_of_each(truth, iou), matching.best_of_each(detection, iou)
    )
    mutual = mutual[iou[mutual] >= 0.5]
    detected = np.zeros(len(truths.box), dtype=bool)
    detected[truth[mutual]] = True
    return detected, average_precision(gallery.score[detection[mutual]], np.sort(gallery.score))


def _check_true_boxes(truths: Placed, gallery: Gallery) -> None:
    truth, _, iou = matching.overlaps(truths, gallery.placed)
    if not len(truths.box) == len(gallery.box) == len(np.unique(truth[iou > 0.9])):
        raise UserError(
            "The protocol asks for true boxes, and these predictions hold others. "
            "Write them with mmps test --true-boxes --out predictions.npz."
        )
