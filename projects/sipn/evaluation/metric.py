"""The scorer as an mmdet metric."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from torch import Tensor

from mmps.errors import UserError
from sipn.datasets.records import Scene
from sipn.evaluation.predictions import Detections, Predictions
from sipn.evaluation.protocols import Protocol, make_trials
from sipn.evaluation.scoring import score_trials


@METRICS.register_module()
class PersonSearchMetric(BaseMetric):
    """Search mAP and top-k, and detection recall and AP, in percent.

    Each data sample needs its ``scene``, ``query_embeddings``, and ``pred_instances`` with
    ``bboxes``, ``scores`` and ``embeddings``.

    Args:
        protocol: A dict of ``Protocol``'s attributes, or its gallery alone.
        out_file: Where to save the predictions, if anywhere.
    """

    default_prefix = ""  # the figures carry their own two prefixes

    def __init__(
        self,
        out_file: str | None = None,
        protocol: dict[str, Any] | str | int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.protocol = Protocol.from_config(protocol)
        self.out_file = out_file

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

    def compute_metrics(
        self, results: list[tuple[Scene, Detections, np.ndarray]]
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
        if self.out_file:
            predictions.save(self.out_file)
        trials = make_trials(list(scenes), self.protocol)
        print_log(f"Protocol: {trials.protocol}", logger="current")
        return score_trials(trials, predictions).figures()


def as_detections(instances: Mapping[str, Tensor]) -> Detections:
    """Copy a data sample's ``pred_instances`` into arrays."""
    return Detections(*(_array(instances[name]) for name in ("bboxes", "scores", "embeddings")))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().cpu().numpy().copy()
