"""The arguments that every verb with a CONFIG shares."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmps import toolbox
from mmps.files import writable_folder


def config_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("config", type=Path)
    add("--data-root", help="the dataset's folder")
    add("--work-dir", help="where results go (default: work_dirs/CONFIG)")
    add("--holdout", type=float, metavar="SHARE", help="tune on this share of the training set")
    add("--cfg-options", nargs="+", action="extend", default=[], metavar="KEY=VALUE")
    add("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    add("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)
    return parser


def config_from(args: argparse.Namespace, model: Path | None = None) -> Any:
    """Return the mmengine config that the arguments describe, around ``model`` if given."""
    toolbox.install()
    from mmps.toolbox.config import apply_options, read_config, set_everywhere
    from mmps.toolbox.stored_config import adopt_stored_model

    cfg = read_config(args.config)
    if model is not None:
        adopt_stored_model(cfg, model)
    apply_options(cfg, args.cfg_options)
    if args.data_root is not None:
        set_everywhere(cfg, "data_root", args.data_root)
    if args.holdout is not None:
        set_everywhere(cfg, "holdout", args.holdout)
    cfg.launcher = args.launcher
    cfg.work_dir = args.work_dir or cfg.get("work_dir") or f"work_dirs/{args.config.stem}"
    writable_folder(cfg.work_dir)
    return cfg


@contextmanager
def runner_of(cfg: Any) -> Iterator[Any]:
    from mmengine.registry import RUNNERS

    from mmps.toolbox.config import config_errors

    with config_errors():  # around the whole run, since a runner builds its parts as it goes
        yield RUNNERS.build(cfg)
