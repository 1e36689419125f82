"""The readers as mmdet datasets."""

from abc import abstractmethod
from typing import Any, ClassVar

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS
from mmengine.logging import print_log

from mmps.errors import UserError
from sipn.datasets.holdout import split_holdout
from sipn.datasets.prw import read_prw
from sipn.datasets.records import Scene


class PersonSearchDataset(BaseDetDataset):
    """Serves the scenes that a subclass reads.

    A person's key is their ``bbox_label``, the one per-box field that every stock transform
    keeps. ``PackPersonSearchInputs`` splits it off again.

    Args:
        split: ``train``, ``holdout`` or ``test``.
        holdout: The share of the training frames that move from ``train`` to ``holdout``.
        holdout_seed: Chooses those frames.
    """

    METAINFO: ClassVar[dict[str, Any]] = {"classes": ("person",), "palette": [(0, 200, 80)]}

    def __init__(
        self, split: str = "train", holdout: float = 0, holdout_seed: int = 0, **kwargs: Any
    ) -> None:
        if split not in ("train", "holdout", "test"):
            raise UserError(f"The dataset's split is {split!r}. Use train, holdout or test.")
        self.split = split
        self.holdout = holdout
        self.holdout_seed = holdout_seed
        super().__init__(**kwargs)

    @abstractmethod
    def read_scenes(self, split: str) -> list[Scene]:
        """Return the scenes of ``train`` or ``test``."""

    def load_data_list(self) -> list[dict[str, Any]]:
        scenes = self.read_scenes("test" if self.split == "test" else "train")
        if self.split == "holdout" or (self.split == "train" and self.holdout):
            training, holdout = split_holdout(scenes, self.holdout, self.holdout_seed)
            scenes = training if self.split == "train" else holdout
            if not holdout and self.split == "train":
                print_log("Too few people for a holdout: it is left out.", logger="current")
        self.serialize_data &= bool(scenes)  # mmengine cannot serialise an empty list
        return [_record(index, scene) for index, scene in enumerate(scenes)]


@DATASETS.register_module()
class PRWDataset(PersonSearchDataset):
    """A folder in PRW's layout.

    Args:
        source: Names the numbering of people. Give two folders the same one only if an id means
            the same person in both.
    """

    def __init__(self, source: str | None = None, **kwargs: Any) -> None:
        self.source = source
        super().__init__(**kwargs)

    def read_scenes(self, split: str) -> list[Scene]:
        return read_prw(self.data_root, split, self.source)


def _record(index: int, scene: Scene) -> dict[str, Any]:
    people = zip(scene.people.boxes.tolist(), scene.people.keys.tolist(), strict=True)
    return {
        "img_id": index,
        "img_path": str(scene.path),
        "width": scene.size[0],
        "height": scene.size[1],
        "instances": [{"bbox": box, "bbox_label": key, "ignore_flag": 0} for box, key in people],
        "query_boxes": scene.queries.boxes,
        "scene": scene,
    }


def scenes_of(dataset: Any) -> list[Scene]:
    """Return the scenes of a dataset, through any of the toolbox's wrappers."""
    return [dataset.get_data_info(index)["scene"] for index in range(len(dataset))]
