"""From a dataset's config to the scenes of one split, with no toolbox."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from tqdm import tqdm

from mmps.errors import UserError
from mmps.images import check_annotated_size, checked_size
from sipn.datasets.cuhk_sysu import read_cuhk_sysu
from sipn.datasets.custom import read_custom
from sipn.datasets.holdout import split_holdout
from sipn.datasets.prw import read_prw
from sipn.datasets.records import Dropped, Scene
from sipn.datasets.summary import dropped_lines

READERS = {
    "PRWDataset": read_prw,
    "CUHKSYSUDataset": read_cuhk_sysu,
    "CustomPersonDataset": read_custom,
}
SPLITS = ("train", "holdout", "test")

logger = logging.getLogger(__name__)


def choose_split(
    read: Callable[[str], list[Scene]], split: str, holdout: float, holdout_seed: int
) -> list[Scene]:
    """Read one split. A ``holdout`` share moves frames from ``train`` to ``holdout``."""
    if split not in SPLITS:
        raise UserError(f"The dataset's split is {split!r}. Use train, holdout or test.")
    if split == "test" or not holdout:
        return read(split)
    training, held = split_holdout(read("train"), holdout, holdout_seed)
    if not held and split == "train":
        logger.warning("Too few people for a holdout: it is left out.")
    return training if split == "train" else held


def read_configured(dataset: Mapping[str, Any], dropped: Dropped) -> list[Scene]:
    """Read the annotations that a dataset's config names, through any of the toolbox's wrappers."""
    if parts := dataset.get("datasets") or ([dataset["dataset"]] if "dataset" in dataset else []):
        return [scene for part in parts for scene in read_configured(part, dropped)]
    reader = READERS.get(str(dataset.get("type")).removeprefix("mmdet."))
    if reader is None:
        raise UserError(
            f"The config's dataset is a {dataset.get('type')}, and this command reads "
            f"{', '.join(READERS)}. Give a person-search config."
        )
    return choose_split(
        lambda split: reader(dataset["data_root"], split, dataset.get("source"), dropped),
        dataset.get("split", "train"),
        dataset.get("holdout", 0),
        dataset.get("holdout_seed", 0),
    )


def held_out(cfg: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the config of the dataset that a tuning run scores, or None in any other run."""
    dataset = (cfg.get("train_dataloader") or {}).get("dataset")
    while dataset and "dataset" in dataset:  # RepeatDataset and its kin
        dataset = dataset["dataset"]
    if not (dataset and dataset.get("holdout")):
        return None
    pipeline = cfg["test_dataloader"]["dataset"]["pipeline"]
    return {**dataset, "split": "holdout", "pipeline": pipeline, "test_mode": True}


def has_images(scenes: list[Scene]) -> bool:
    return any(scene.path.exists() for scene in scenes)


def measured(scenes: list[Scene]) -> list[Scene]:
    """Return the scenes with their images' sizes, having checked that each image decodes."""

    def measure(scene: Scene) -> Scene:
        size = checked_size(scene.path)
        check_annotated_size(scene.path, size, scene.size or size)
        return replace(scene, size=size)

    with ThreadPoolExecutor() as pool:
        checking = pool.map(measure, scenes)
        return list(tqdm(checking, "Checking images", len(scenes), delay=3, mininterval=2))


def report_dropped(dropped: Dropped, split: str) -> None:
    for line in dropped_lines(dropped, f"from {split}"):
        logger.warning(line)
