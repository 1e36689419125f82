"""The copy of its config that a run keeps beside its results."""

from pathlib import Path

from mmengine.config import Config

from mmps.files import PathLike, atomic_path


def config_copy(cfg: Config, work_dir: PathLike) -> Path | None:
    """Return where a run keeps its whole config, or None if that is the config itself."""
    source = Path(cfg.filename or "config.py")
    target = Path(work_dir, source.name)
    return None if target.resolve() == source.resolve() else target


def dump_config(cfg: Config, work_dir: PathLike) -> None:
    """Keep the whole config beside its results. mmengine's dump can replace the config itself."""
    if target := config_copy(cfg, work_dir):
        with atomic_path(target) as partial:
            cfg.dump(partial)
