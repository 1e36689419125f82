"""The protocols as they are written: a loop over queries, frames and detections.

A search is (the query's scene, its box, entries), and an entry is (a scene, the person's box in
it or None). Nothing here uses the scorer.
"""

from math import comb

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import average_precision_score


def overlap(a, b):
    width = max(0, min(a[2], b[2]) - max(a[0], b[0]))
    return width * max(0, min(a[3], b[3]) - max(a[1], b[1]))


def iou(a, b):
    return overlap(a, b) / (overlap(a, a) + overlap(b, b) - overlap(a, b))


def needed_iou(box):
    w, h = box[2] - box[0], box[3] - box[1]
    return min(0.5, w * h / ((w + 10) * (h + 10)))


def searches(scenes, in_gallery=lambda own, box, scene: scene is not own):
    first_boxes = [
        dict(zip(s.people.keys.tolist()[::-1], s.people.boxes[::-1], strict=True)) for s in scenes
    ]
    for own in scenes:
        for box, key in zip(own.queries.boxes, own.queries.keys.tolist(), strict=True):
            marked = zip(scenes, first_boxes, strict=True)
            yield own, box, [(s, boxes.get(key)) for s, boxes in marked if in_gallery(own, box, s)]


def detections(scenes, p):
    """Map each scene's name to the boxes, scores and embeddings that count, best first."""
    rows = {name: [] for name in p.images}
    for row in np.flatnonzero(p.det_score >= 0.5):
        rows[p.images[p.det_image[row]]].append(row)
    found = {}
    for scene in scenes:
        kept = [row for row in rows[scene.name] if not is_ignored(p.det_box[row], scene)]
        kept.sort(key=lambda row: (-p.det_score[row], *p.det_box[row]))
        found[scene.name] = p.det_box[kept].tolist(), p.det_score[kept], p.det_embedding[kept]
    return found


def is_ignored(box, scene):
    inside = any(overlap(box, region) > overlap(box, box) / 2 for region in scene.ignored.boxes)
    return inside and not any(iou(box, true) >= needed_iou(true) for true in scene.people.boxes)


def search_figures(scenes, p, asked, flat_iou=False, context=None):
    found, results = detections(scenes, p), []
    for own, box, entries in asked:
        rows = np.flatnonzero(p.images[p.query_image] == own.name)
        query = p.query_embedding[max(rows, key=lambda row: iou(box, p.query_box[row]))]
        sims, boxes = {}, {}
        for scene, true in entries:
            if scene.name not in sims:
                sims[scene.name], boxes[scene.name] = found[scene.name][2] @ query, true
        if context:
            match_context(sims, found, own, box, query, *context)
        scores, truth = [], []
        for name, true in boxes.items():
            labels = [False] * len(sims[name])
            for n in np.argsort(-sims[name]) if true is not None else []:
                if iou(true, found[name][0][n]) >= (0.5 if flat_iou else needed_iou(true)):
                    labels[n] = True
                    break
            scores.extend(sims[name])
            truth.extend(labels)
        if sightings := sum(true is not None for _, true in entries):
            scores, truth = np.array(scores), np.array(truth, dtype=bool)
            ap = average_precision_score(truth, scores) if truth.any() else 0
            tops = [top(scores, truth, k) for k in (1, 5, 10)]
            results.append([ap * truth.sum() / sightings, *tops])
    names = ("search/mAP", "search/top1", "search/top5", "search/top10")
    return dict(zip(names, 100 * np.mean(results, axis=0), strict=True))


def top(scores, truth, k):
    """Return the share of the orders of tied scores that put a hit among the first k."""
    if not truth.any():
        return 0
    best = scores[truth].max()
    tied, hits = int((scores == best).sum()), int((scores[truth] == best).sum())
    places = min(max(k - int((scores > best).sum()), 0), tied)
    return 1 - comb(tied - hits, places) / comb(tied, places)


def match_context(sims, found, own, box, query, k1, k2):
    boxes, _, embeddings = found[own.name]
    neighbours = [e for b, e in zip(boxes, embeddings, strict=True) if iou(b, box) <= 0.4]
    people = np.array([query, *neighbours][:k2])
    everything = sorted(np.concatenate(list(sims.values())), reverse=True)
    cut = everything[k1] if len(everything) > k1 else -np.inf
    for name in [name for name, values in sims.items() if (values > cut).any()]:
        edges = people @ found[name][2].T
        pairs = list(zip(*linear_sum_assignment(edges, maximize=True), strict=True))
        for person, partner in pairs:
            if person == 0:
                sims[name][partner] = max(edges[pair] for pair in pairs)


def detection_figures(scenes, p):
    found, truth, scores = detections(scenes, p), [], []
    for scene in scenes:
        boxes, confidences, _ = found[scene.name]
        for n, box in enumerate(boxes):
            true = max(scene.people.boxes, key=lambda true: iou(true, box), default=None)
            mutual = true is not None and np.argmax([iou(true, other) for other in boxes]) == n
            truth.append(mutual and iou(true, box) >= 0.5)
        scores.extend(confidences)
    recall = 100 * sum(truth) / sum(len(scene.people) for scene in scenes)
    return {"det/recall": recall, "det/AP": recall * average_precision_score(truth, scores)}
