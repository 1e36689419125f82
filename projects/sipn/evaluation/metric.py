"""The scorer as an mmdet metric."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from torch import Tensor

from mmps.errors import UserError
from sipn.adaptation.tracks import Footage
from sipn.adaptation.whitening import MOST_PEOPLE, adapt
from sipn.datasets.records import Scene
from sipn.evaluation.predictions import Detections, Predictions
from sipn.evaluation.protocols import Protocol, make_trials
from sipn.evaluation.scoring import score_trials

Result = tuple[Scene, Detections, np.ndarray]  # the array holds its queries' embeddings


@METRICS.register_module()
class PersonSearchMetric(BaseMetric):
    """Search mAP and top-k, and detection recall and AP, in percent.

    Each data sample needs its ``scene``, ``query_embeddings``, and ``pred_instances`` with
    ``bboxes``, ``scores`` and ``embeddings``.

    Args:
        protocol: A dict of ``Protocol``'s attributes, or its gallery alone.
        out_file: Where to save the predictions, if anywhere.
        adapt: First adapt the embeddings to the frames that are scored, using no label.

    Attributes:
        was_adapted: Whether the last figures are adapted ones. Too few frames are not.
    """

    default_prefix = ""  # the figures carry their own two prefixes

    def __init__(
        self,
        out_file: str | None = None,
        protocol: dict[str, Any] | str | int | None = None,
        adapt: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.protocol = Protocol.from_config(protocol)
        self.out_file, self.adapt, self.was_adapted = out_file, adapt, False

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        # One result an image, because collection cuts the list to the dataset's length.
        for sample in data_samples:
            scene, embedded = sample["scene"], _array(sample["query_embeddings"])
            queries, people = np.split(embedded, [len(scene.queries)])
            if not self.protocol.true_boxes:
                found = as_detections(sample["pred_instances"])
            elif len(people) == len(scene.people):
                boxes = scene.people.boxes.astype(np.float32)
                found = Detections(boxes, np.ones(len(boxes), np.float32), people)
            else:
                raise UserError("The true boxes were not embedded. Set the dataset's true_boxes.")
            self.results.append((scene, found, queries))

    def compute_metrics(self, results: list[Result]) -> dict[str, float]:
        changed = adapted(results) if self.adapt else None
        self.was_adapted = bool(changed)
        if changed:
            print_log("Adapted to the frames that are scored, with no label.", logger="current")
            results = changed
        return scored(results, self.protocol, self.out_file)


def scored(
    results: list[Result], protocol: Protocol, out_file: str | None = None
) -> dict[str, float]:
    scenes, found, queries = zip(*results, strict=True)
    images = np.arange(len(scenes), dtype=np.int32)
    predictions = Predictions(
        images=np.array([scene.name for scene in scenes]),
        det_image=images.repeat([len(people) for people in found]),
        det_box=np.concatenate([people.boxes for people in found]),
        det_score=np.concatenate([people.scores for people in found]),
        det_embedding=np.concatenate([people.embeddings for people in found]),
        query_image=images.repeat([len(scene.queries) for scene in scenes]),
        query_box=np.concatenate([scene.queries.boxes for scene in scenes], dtype=np.float32),
        query_embedding=np.concatenate(queries),
    )
    if out_file:
        predictions.save(out_file)
    trials = make_trials(list(scenes), protocol)
    print_log(f"Protocol: {trials.protocol}", logger="current")
    return score_trials(trials, predictions).figures()


def adapted(results: list[Result]) -> list[Result] | None:
    """Adapt all embeddings to the detections, or return None if these are too few."""
    ordered = sorted(results, key=lambda r: (r[0].video or "", r[0].frame or 0, r[0].name))
    frames = [(scene.camera or "", found.confident().embeddings) for scene, found, _ in ordered]
    if (adaptation := adapt(Footage.of(frames, MOST_PEOPLE))) is None:
        return None

    def at(scene: Scene, embeddings: np.ndarray) -> np.ndarray:
        return adaptation(embeddings, np.full(len(embeddings), scene.camera or "", object))

    return [
        (scene, replace(found, embeddings=at(scene, found.embeddings)), at(scene, queries))
        for scene, found, queries in results
    ]


def as_detections(instances: Mapping[str, Tensor]) -> Detections:
    """Copy a data sample's ``pred_instances`` into arrays."""
    return Detections(*(_array(instances[name]) for name in ("bboxes", "scores", "embeddings")))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().cpu().numpy().copy()
