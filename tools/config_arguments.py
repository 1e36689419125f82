"""The arguments that every verb with a CONFIG shares."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmps import toolbox
from mmps.errors import UserError
from mmps.files import writable_folder


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", type=Path, metavar="CONFIG", help="a file, or a name that `mmps configs` lists")
    add("--data-root", help="the dataset's folder (default: the config's)")
    add(
        "--holdout",
        type=float,
        metavar="SHARE",
        help="for tuning: score on this share of the training set (such as 0.1), not the test set",
    )
    add(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="change the config, as in train_cfg.max_epochs=2",
    )


def config_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add_data_arguments(parser)
    parser.add_argument("--work-dir", help="where results go (default: work_dirs/CONFIG)")
    parser.set_defaults(launcher="none")
    return parser


def add_launcher(parser: argparse.ArgumentParser) -> None:
    # Processes that torchrun started would otherwise each run alone, and write the same files.
    default = "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none"
    choices = ["none", "pytorch", "slurm", "mpi"]
    add = parser.add_argument
    add(
        "--launcher",
        choices=choices,
        default=default,
        help="what started the processes, if there are several (torchrun needs no flag)",
    )
    add("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)


def need_person_search(cfg: Any, message: str) -> None:
    if "PersonSearch" not in str(cfg.runner_type):
        raise UserError(message)


def data_config_from(args: argparse.Namespace) -> Any:
    """Return the config for what it says of the data, without the seconds that torch takes."""
    toolbox.require("mmengine")
    from mmps.toolbox.config import read_config

    return _with_arguments(read_config(args.config, import_parts=False), args)


def config_from(args: argparse.Namespace, model: Path | None = None) -> Any:
    """Return the mmengine config that the arguments describe, around ``model`` if given."""
    toolbox.install()
    from mmengine.registry import RUNNERS

    from mmps.toolbox.config import read_config
    from mmps.toolbox.stored_config import adopt_stored_model

    cfg = read_config(args.config)
    if not RUNNERS.get(cfg.runner_type):
        raise UserError(
            f"No runner is called {cfg.runner_type}. A config that sets custom_imports has to "
            "keep sipn.register, sipn.crops or salr.register among them."
        )
    if model is not None:
        adopt_stored_model(cfg, model)
    cfg = _with_arguments(cfg, args)
    cfg.launcher = args.launcher
    cfg.work_dir = args.work_dir or cfg.get("work_dir") or f"work_dirs/{args.config.stem}"
    writable_folder(cfg.work_dir)
    return cfg


def _with_arguments(cfg: Any, args: argparse.Namespace) -> Any:
    from mmps.toolbox.config import apply_options, nested_dicts, set_everywhere

    # First, so that an option for one dataset holds against the flag for all.
    if args.data_root is not None:
        apply_options(cfg, [f"data_root={args.data_root}"])
    apply_options(cfg, args.cfg_options)
    if args.holdout is not None:
        if not any("holdout" in part for part in nested_dicts(cfg.to_dict())):
            raise UserError(f"{args.config} has no holdout to set. Leave out --holdout.")
        set_everywhere(cfg, "holdout", args.holdout)
    return cfg


@contextmanager
def runner_of(cfg: Any) -> Iterator[Any]:
    from mmengine.registry import RUNNERS

    from mmps.toolbox.config import config_errors
    from mmps.toolbox.processes import leaving_group

    # Around the whole run, since a runner builds its parts as it goes.
    with config_errors(), leaving_group():
        yield RUNNERS.build(cfg)
