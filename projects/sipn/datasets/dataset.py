"""The readers as mmdet datasets."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from sipn.datasets.cuhk_sysu import read_cuhk_sysu
from sipn.datasets.custom import read_custom
from sipn.datasets.prw import read_prw
from sipn.datasets.records import BAD_BOXES, Dropped, Scene
from sipn.datasets.splits import choose_split, has_images, measured, report_dropped


class PersonSearchDataset(BaseDetDataset):
    """Serves the scenes that a subclass reads.

    A person's key is their ``bbox_label``, the one per-box field that every stock transform
    keeps. ``PackPersonSearchInputs`` splits it off again.

    Args:
        split: ``train``, ``holdout`` or ``test``.
        holdout: The share of the training frames that move from ``train`` to ``holdout``.
        holdout_seed: Chooses those frames.
        source: Names the numbering of people. Give two folders the same one only if an id means
            the same person in both.
        true_boxes: Have every true box embedded, after the queries.
    """

    METAINFO: ClassVar[dict[str, Any]] = {"classes": ("person",), "palette": [(0, 200, 80)]}

    def __init__(
        self,
        split: str = "train",
        holdout: float = 0,
        holdout_seed: int = 0,
        source: str | None = None,
        true_boxes: bool = False,
        **kwargs: Any,
    ) -> None:
        self.split = split
        self.holdout = holdout
        self.holdout_seed = holdout_seed
        self.source = source
        self.true_boxes = true_boxes
        self.dropped = Dropped()
        super().__init__(**kwargs)

    @abstractmethod
    def read_scenes(self, split: str) -> list[Scene]:
        """Return the scenes of ``train`` or ``test``, or of a ``holdout`` that the files name."""

    def load_data_list(self) -> list[dict[str, Any]]:
        scenes = choose_split(self.read_scenes, self.split, self.holdout, self.holdout_seed)
        if has_images(scenes):  # annotations alone still load; the runner asks for the images
            scenes = measured(scenes)
        records = [self._record(index, scene) for index, scene in enumerate(scenes)]
        report_dropped(self.dropped, self.split)
        self.serialize_data &= bool(scenes)  # mmengine cannot serialise an empty list
        return records

    def _record(self, index: int, scene: Scene) -> dict[str, Any]:
        # Only the network's boxes are clipped here, so that scoring needs no image's size.
        people = scene.people.clipped(scene.size)
        self.dropped[BAD_BOXES] += len(scene.people) - len(people)
        instances = [
            {"bbox": box, "bbox_label": key, "ignore_flag": flag}
            for flag, part in enumerate([people, scene.ignored])
            for box, key in zip(part.boxes.tolist(), part.keys.tolist(), strict=True)
        ]
        embedded = np.concatenate([scene.queries.boxes] + [scene.people.boxes] * self.true_boxes)
        record = {"img_id": index, "img_path": str(scene.path), "instances": instances}
        if scene.size is not None:
            record["width"], record["height"] = scene.size
            embedded = np.minimum(embedded, scene.size * 2)
        return record | {"query_boxes": embedded, "scene": scene}


@DATASETS.register_module()
class PRWDataset(PersonSearchDataset):
    """A folder in PRW's layout."""

    def read_scenes(self, split: str) -> list[Scene]:
        return read_prw(self.data_root, split, self.source, self.dropped)


@DATASETS.register_module()
class CUHKSYSUDataset(PersonSearchDataset):
    """A folder in CUHK-SYSU's layout."""

    def read_scenes(self, split: str) -> list[Scene]:
        return read_cuhk_sysu(self.data_root, split, self.source, self.dropped)


@DATASETS.register_module()
class CustomPersonDataset(PersonSearchDataset):
    """A folder that ``mmps convert`` wrote."""

    def read_scenes(self, split: str) -> list[Scene]:
        return read_custom(self.data_root, split, self.source, self.dropped)


def scenes_of(dataset: Any) -> list[Scene]:
    """Return the scenes of a dataset, through any of the toolbox's wrappers."""
    return [dataset.get_data_info(index)["scene"] for index in range(len(dataset))]
