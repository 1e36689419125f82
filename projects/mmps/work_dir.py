"""The results that a training run leaves in its folder."""

import logging
import tempfile
import time
from pathlib import Path

from mmps.files import PathLike, write_json

MODEL_FILE = "model.safetensors"
HOLDOUT_PREDICTIONS = "holdout_predictions.npz"
_RESULTS = (
    "epoch_*.pth",
    "iter_*.pth",
    "best_*.pth",
    MODEL_FILE,
    HOLDOUT_PREDICTIONS,
    "*metrics.json",
    "*cmc.png",
    "*sdf.png",
)


def write_metrics(
    work_dir: PathLike, figures: dict[str, float], is_holdout: bool, logger: logging.Logger
) -> None:
    """Write a run's figures. A holdout's have a name of their own, so none passes for a test's."""
    path = Path(work_dir, "holdout_metrics.json" if is_holdout else "metrics.json")
    write_json(path, figures)
    logger.info(f"Figures: {path}")


def set_results_aside(
    work_dir: PathLike, logger: logging.Logger, config: Path | None = None
) -> None:
    """Move an earlier run's results into a folder of their own, so that none is overwritten."""
    earlier = [path for pattern in _RESULTS for path in Path(work_dir).glob(pattern)]
    if earlier:
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("before_%Y%m%d_%H%M%S_"), dir=work_dir))
        for path in [*earlier, *([config] if config and config.exists() else [])]:
            path.replace(folder / path.name)
        logger.info(f"Moved an earlier run's results to {folder}")
