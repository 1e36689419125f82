"""The results that a training run leaves in its folder."""

import logging
import re
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from mmps.files import PathLike, only_writer, replacing, write_json

MODEL_FILE = "model.safetensors"
HOLDOUT_PREDICTIONS = "holdout_predictions.npz"
#: What is made from the last checkpoint. Figures come before the model that they describe.
_FINAL = (
    "*metrics.json",
    "*metrics_about.json",
    "*cmc.png",
    "*sdf.png",
    HOLDOUT_PREDICTIONS,
    MODEL_FILE,
)
_CHECKPOINTS = ("best_*.pth", "epoch_*.pth", "iter_*.pth")


def latest_checkpoint(work_dir: PathLike) -> Path | None:
    steps = {
        int(match[2]): path.resolve()
        for path in Path(work_dir).iterdir()
        if (match := re.fullmatch(r"(epoch|iter)_(\d+)\.pth", path.name))
    }
    return steps[max(steps)] if steps else None


def only_run(work_dir: PathLike) -> AbstractContextManager[Path]:
    """Keep out a second run, whose checkpoints and figures would mix with this one's."""
    refusal = f"Another run is using {work_dir}. Wait for it, or give another --work-dir."
    return only_writer(work_dir, refusal)


def write_metrics(
    work_dir: PathLike,
    figures: dict[str, float],
    about: dict[str, Any],
    is_holdout: bool,
    logger: logging.Logger,
    plots: Mapping[str, Callable[[Path], None]] | None = None,
) -> None:
    """Write a run's figures, what they are ``about``, and the ``plots`` that go with them.

    A holdout's have names of their own, so that none passes for a test's.
    """
    prefix = "holdout_" * is_holdout
    with replacing(work_dir, name := f"{prefix}metrics.json") as staged:
        write_json(staged / name, figures)
        write_json(staged / f"{prefix}metrics_about.json", about)
        for plot, draw in (plots or {}).items():
            draw(staged / f"{prefix}{plot}")
    logger.info(f"Figures: {Path(work_dir, name)}")
    for plot in plots or ():
        logger.info(f"Plot: {Path(work_dir, prefix + plot)}")


def set_results_aside(
    work_dir: PathLike, logger: logging.Logger, config: Path | None = None, checkpoints: bool = True
) -> None:
    """Move an earlier run's results into a folder of their own, so that none is overwritten.

    The newest checkpoint and the config go last, so that what a kill leaves still resumes.
    """
    earlier = [
        path
        for pattern in _FINAL + _CHECKPOINTS * checkpoints
        for path in sorted(Path(work_dir).glob(pattern), key=lambda p: (len(p.name), p.name))
    ]
    if earlier:
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("before_%Y%m%d_%H%M%S_"), dir=work_dir))
        for path in [*earlier, *([config] if config and config.exists() else [])]:
            path.replace(folder / path.name)
        logger.info(f"Moved an earlier run's results to {folder}")
