"""Reading a config, with the command line's changes applied where they take effect."""

import importlib.util
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.shipped_configs import find_config, shipped_folder

#: A config's variables are gone once it is read, so setting these at the top level would change
#: nothing. Each is set instead wherever it is used.
_SHARED_KEYS = {"data_root", "pretrained", "num_classes"}
_SHARED_KEYS |= {"frozen_norm", "frozen_stages", "norm_eval", "bfloat16_inference"}

_stock_base_path = Config._get_cfg_path


def _base_path(base: str, filename: str) -> tuple[str, str | None]:
    """Find ``mmps::NAME`` among our configs. mmengine knows only its own family's packages."""
    if not base.startswith("mmps::"):
        return _stock_base_path(base, filename)
    return str(find_config(shipped_folder() / base.removeprefix("mmps::"))), None


Config._get_cfg_path = staticmethod(_base_path)


def package_folder(name: str) -> Path:
    """Find an installed package without importing it."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise UserError(f'{name} is missing. In the mmps checkout, run: pip install ".[toolbox]"')
    return Path(spec.origin).parent


def read_config(name_or_path: PathLike, import_parts: bool = True) -> Config:
    path = find_config(name_or_path)
    try:
        # mmengine prints a config six times a run, and formatting takes longer than a short run.
        cfg = Config.fromfile(path, import_custom_modules=import_parts, format_python_code=False)
    except UserError:
        raise
    except Exception as error:  # a config is code, and can raise anything
        clash = "Duplicate key" in str(error)
        hint = ". To take only the model of an mmdet config, use stock_detector." if clash else ""
        raise UserError(f"Cannot read the config {path}: {error}{hint}") from error
    if not {"model", "runner_type"} <= cfg.keys():
        raise UserError(f"{path} sets no model or no runner_type. Give a whole mmps config.")
    return cfg


def apply_options(cfg: Config, options: list[str]) -> Config:
    """Apply ``key=value`` options, written as for mmengine's tools."""
    for option in options:
        key, equals, text = option.partition("=")
        if not equals:
            raise UserError(f"The option {option!r} has no value. Write it as key=value.")
        try:
            value = text if key == "data_root" else DictAction._parse_iterable(text)
            if key in _SHARED_KEYS:
                set_everywhere(cfg, key, value)
            else:
                cfg.merge_from_dict({key: value})
        except (AssertionError, KeyError, TypeError) as error:
            raise UserError(f"The option {option} does not fit the config: {error}") from error
    return cfg


@contextmanager
def config_errors() -> Iterator[None]:
    """Report a part that refuses its config, a misspelt key above all, as the user's to mend."""
    try:
        yield
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        if isinstance(error, UserError) or not any(f.name == "build_from_cfg" for f in frames):
            raise
        place = f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}"
        raise UserError(f"Check the config and --cfg-options: {error} ({place})") from error


def config_copy(cfg: Config, work_dir: PathLike) -> Path | None:
    """Return where a run keeps its whole config, or None if that is the config itself."""
    source = Path(cfg.filename or "config.py")
    target = Path(work_dir, source.name)
    return None if target.resolve() == source.resolve() else target


def dump_config(cfg: Config, work_dir: PathLike) -> None:
    """Keep the whole config beside its results. mmengine's dump can replace the config itself."""
    if target := config_copy(cfg, work_dir):
        cfg.dump(target)


def set_everywhere(cfg: Config, key: str, value: Any) -> None:
    """Replace ``key`` in every part of the config that has it."""
    for part in nested_dicts(cfg._cfg_dict):
        if key in part:
            part[key] = value


def nested_dicts(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every dict at any depth of ``value``."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from nested_dicts(item)
