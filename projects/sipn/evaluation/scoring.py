"""Person-search and detection figures, on arrays. docs/evaluation.md gives the rules."""

import logging
from collections.abc import Iterator

import numpy as np

from mmps.errors import UserError
from mmps.ranking import average_precision, cumulative_match
from sipn.datasets.records import Scene, frames_of_people
from sipn.evaluation.predictions import MIN_SCORE, Predictions

TOP_K = (1, 5, 10)
_SIMILARITIES_AT_ONCE = 8_000_000
_QUERY_IOU = 0.7  # a query row is the protocol's query if their boxes overlap this much

logger = logging.getLogger(__name__)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n, m) IoUs of two sets of corners."""
    a, b = first[:, None].astype(float), second[None].astype(float)
    shared = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    overlap = shared.clip(min=0).prod(-1)
    union = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1) - overlap
    return overlap / np.maximum(union, 1e-12)


def score(scenes: list[Scene], predictions: Predictions) -> dict[str, float]:
    """Return the whole-gallery and detection figures, in percent."""
    if not np.isfinite(predictions.det_score).all() or not all(
        np.isfinite(rows).all() for rows in (predictions.det_embedding, predictions.query_embedding)
    ):
        raise UserError("The predictions hold NaN or infinity. Train with a lower learning rate.")
    images = _image_of_each_scene(scenes, predictions)
    confident = np.flatnonzero(predictions.det_score >= MIN_SCORE)
    by_score = confident[np.argsort(-predictions.det_score[confident], kind="stable")]
    detections = _rows_of_each(images, predictions.det_image, by_score)
    overlaps = [
        box_iou(scene.people.boxes, predictions.det_box[rows])
        for scene, rows in zip(scenes, detections, strict=True)
    ]
    gallery = np.concatenate(detections)
    queries = _query_embeddings(scenes, images, predictions)
    figures = _search(scenes, overlaps, predictions.det_embedding[gallery], queries)
    figures |= _detection(overlaps, predictions.det_score[gallery])
    return {name: 100 * float(value) for name, value in figures.items()}


def check_queries(scenes: list[Scene]) -> None:
    """Refuse scenes that no predictions could give a search figure."""
    frames = frames_of_people(scenes)
    if not any(
        frames.get(key, {}).keys() - {index}
        for index, scene in enumerate(scenes)
        for key in scene.queries.keys.tolist()
    ):
        raise UserError(
            "There is nothing to search for: no query's person appears in another test frame. "
            "Check the dataset's queries."
        )


def _image_of_each_scene(scenes: list[Scene], predictions: Predictions) -> np.ndarray:
    index = {name: row for row, name in enumerate(predictions.images.tolist())}
    if len(index) < len(predictions.images):
        raise UserError("Two test images have the same file name. Test one dataset at a time.")
    if missing := [scene.name for scene in scenes if scene.name not in index]:
        raise UserError(
            f"The predictions leave out {len(missing)} of {len(scenes)} test images, "
            f"such as {missing[0]}. Predict the whole test set."
        )
    return np.array([index[scene.name] for scene in scenes])


def _rows_of_each(images: np.ndarray, owner: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Group ``rows`` by their ``owner``, one group for each of ``images``, keeping their order."""
    rows = rows[np.argsort(owner[rows], kind="stable")]
    starts, ends = (np.searchsorted(owner[rows], images + step) for step in (0, 1))
    return [rows[start:end] for start, end in zip(starts, ends, strict=True)]


def _query_embeddings(
    scenes: list[Scene], images: np.ndarray, predictions: Predictions
) -> np.ndarray:
    """Return an embedding for each query of each scene, whatever their order in the file."""
    owner, found = predictions.query_image, []
    for scene, rows in zip(
        scenes, _rows_of_each(images, owner, np.arange(len(owner))), strict=True
    ):
        if len(scene.queries):
            overlap = box_iou(scene.queries.boxes, predictions.query_box[rows])
            if (overlap.max(axis=1, initial=0) < _QUERY_IOU).any():
                raise UserError(
                    f"The predictions leave out a query in {scene.name}. Embed every query."
                )
            found += rows[overlap.argmax(axis=1)].tolist()
    return predictions.query_embedding[found]


def _similarities(queries: np.ndarray, gallery: np.ndarray) -> Iterator[np.ndarray]:
    # Summed in double and then rounded, so that equal embeddings tie wherever they stand.
    gallery = gallery.astype(float)
    step = max(_SIMILARITIES_AT_ONCE // max(len(gallery), 1), 1)
    for start in range(0, len(queries), step):
        yield from (queries[start : start + step].astype(float) @ gallery.T).astype(np.float32)


def _search(
    scenes: list[Scene], overlaps: list[np.ndarray], gallery: np.ndarray, queries: np.ndarray
) -> dict[str, float]:
    check_queries(scenes)
    starts = np.cumsum([0] + [overlap.shape[1] for overlap in overlaps])
    frames = frames_of_people(scenes)
    asked = [(i, key) for i, scene in enumerate(scenes) for key in scene.queries.keys.tolist()]
    candidates = {
        key: _candidates(frames.get(key, {}), scenes, overlaps, starts)
        for key in {key for _, key in asked}
    }
    precisions, matches = [], []
    for (own, key), similarity in zip(asked, _similarities(queries, gallery), strict=True):
        sightings = len(frames.get(key, {}).keys() - {own})
        if not sightings:
            continue
        rows, group_starts, group_scenes = candidates[key]
        hits = np.maximum.reduceat(similarity[rows], group_starts)[group_scenes != own]
        ranked = np.sort(np.delete(similarity, slice(starts[own], starts[own + 1])))
        precisions.append(average_precision(hits, ranked) * len(hits) / sightings)
        matches.append(cumulative_match(hits, ranked, max(TOP_K)))
    if left_out := len(asked) - len(precisions):
        logger.warning(
            f"Left out {left_out} of {len(asked)} queries: no other frame has the person."
        )
    cmc = np.mean(matches, axis=0)
    return {"search/mAP": float(np.mean(precisions))} | {
        f"search/top{k}": cmc[k - 1] for k in TOP_K
    }


def _candidates(
    frames: dict[int, int], scenes: list[Scene], overlaps: list[np.ndarray], starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gallery rows that cover one person, where each scene's rows start, and which."""
    rows, owners = [], []
    for index, row in frames.items():
        x1, y1, x2, y2 = scenes[index].people.boxes[row]
        width, height = x2 - x1, y2 - y1
        # A few pixels cost a small box much overlap, so the standard asks less of it.
        threshold = min(0.5, width * height / ((width + 10) * (height + 10)))
        covering = (starts[index] + np.flatnonzero(overlaps[index][row] >= threshold)).tolist()
        rows += covering
        owners += [index] * len(covering)
    group_scenes, group_starts = np.unique(owners, return_index=True)
    return np.array(rows, dtype=int), group_starts, group_scenes


def _detection(overlaps: list[np.ndarray], scores: np.ndarray) -> dict[str, float]:
    matched = np.concatenate([_mutual_matches(overlap) for overlap in overlaps])
    recall = matched.sum() / sum(len(overlap) for overlap in overlaps)
    precision = average_precision(scores[matched], np.sort(scores))
    return {"det/recall": recall, "det/AP": precision * recall}


def _mutual_matches(overlap: np.ndarray) -> np.ndarray:
    """Say which detections (columns) are the best partner of their own best true box."""
    columns = np.arange(overlap.shape[1])
    if not overlap.size:
        return np.zeros(len(columns), dtype=bool)
    partner = overlap.argmax(axis=0)
    return (overlap.argmax(axis=1)[partner] == columns) & (overlap[partner, columns] >= 0.5)
