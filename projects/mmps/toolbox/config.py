"""Reading a config, with the command line's changes applied where they take effect."""

import importlib.util
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import mmengine.config.config
from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from mmps import toolbox
from mmps.errors import UserError
from mmps.files import PathLike
from mmps.shipped_configs import find_config, shipped_folder
from mmps.toolbox.options import SHARED_KEYS, check_option, parse_value

_stock_base_path = Config._get_cfg_path


def _base_path(base: str, filename: str) -> tuple[str, str | None]:
    """Find ``mmps::NAME`` among our configs. mmengine knows only its own family's packages."""
    if not base.startswith("mmps::"):
        return _stock_base_path(base, filename)
    return str(find_config(shipped_folder() / base.removeprefix("mmps::"))), None


def _open_config(file: str, mode: str = "r", encoding: str | None = None) -> IO[Any]:
    """Skip the byte order mark of Windows' editors, which mmengine takes for a syntax error."""
    return Path(file).open(mode, encoding="utf-8-sig" if mode == "r" else encoding)


Config._get_cfg_path = staticmethod(_base_path)
mmengine.config.config.open = _open_config


def package_folder(name: str) -> Path:
    """Find one of the toolbox's packages without importing it."""
    toolbox.require(name)
    return Path(importlib.util.find_spec(name).origin).parent  # type: ignore[arg-type, union-attr]


def read_config(name_or_path: PathLike, import_parts: bool = True) -> Config:
    path = find_config(name_or_path)
    cfg = read_any_config(path)
    if not {"model", "runner_type"} <= cfg.keys():
        raise UserError(f"{path} sets no model or no runner_type. Give a whole mmps config.")
    if import_parts:
        import_custom_modules(cfg)
    return cfg


def read_any_config(path: Path) -> Config:
    """Read a config of ours or of the toolbox's, and leave its ``custom_imports`` alone."""
    try:
        # mmengine takes an import above `_base_` for its new style, which then refuses `_base_`.
        is_lazy = None if b"read_base" in path.read_bytes() else False
        cfg = Config.fromfile(path, import_custom_modules=False, lazy_import=is_lazy)
    except UserError:
        raise
    except Exception as error:  # a config is code, and can raise anything
        clash = "Duplicate key" in str(error)
        hint = ". To take only the model of an mmdet config, use stock_detector." if clash else ""
        raise UserError(f"Cannot read the config {path}: {error}{hint}") from error
    # mmengine prints a config six times a run, and yapf takes longer over it than a short run.
    # fromfile has an argument for this, and drops it.
    object.__setattr__(cfg, "_format_python_code", False)
    # A run's copy of its config holds each value's str(), which for these is not Python.
    for name in [name for name, value in cfg.items() if isinstance(value, type)]:
        cfg.pop(name)
    for part in nested_dicts(cfg._cfg_dict):
        part.update({key: str(value) for key, value in part.items() if isinstance(value, Path)})
    return cfg


def import_custom_modules(cfg: Config) -> None:
    """Import a config's ``custom_imports``. mmengine's error hides why one fails."""
    settings = cfg.get("custom_imports") or {}
    if not isinstance(settings, dict):
        raise UserError(f"In {cfg.filename}, write custom_imports = dict(imports=[...]).")
    if settings:
        toolbox.install()
        try:
            import_modules_from_strings(**settings)
        except UserError:
            raise
        except Exception as error:  # a module can raise anything
            raise UserError(
                f"Cannot load the custom_imports of {cfg.filename}: {error.__context__ or error}. "
                "A module of your own needs its folder in PYTHONPATH."
            ) from error


def apply_options(cfg: Config, options: list[str]) -> Config:
    """Apply ``key=value`` options, written as for mmengine's tools."""
    # As in mmengine, `_delete_` empties what the config had, and spares the other options.
    for option in sorted(options, key=lambda option: "._delete_=" not in option):
        key, equals, text = option.partition("=")
        if not equals:
            raise UserError(f"The option {option!r} has no value. Write it as key=value.")
        try:
            value = parse_value(key, text)
            check_option(cfg._cfg_dict, key, value)
            if key in SHARED_KEYS:
                set_everywhere(cfg, key, value)
            else:
                cfg.merge_from_dict({key: value})
        except AttributeError as error:  # mmengine takes each item of a list for a dict
            raise UserError(f"{option} sets one item of a list. Give the whole list.") from error
        except (AssertionError, KeyError, TypeError) as error:
            raise UserError(f"The option {option} does not fit the config: {error}") from error
        if key.startswith("custom_imports"):
            import_custom_modules(cfg)
    return cfg


@contextmanager
def config_errors() -> Iterator[None]:
    """Report a part that refuses its config, a misspelt key above all, as the user's to mend."""
    try:
        yield
    except (AssertionError, AttributeError, KeyError, TypeError, ValueError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        is_building = any(f.name.startswith("build_") and "mmengine" in f.filename for f in frames)
        if isinstance(error, UserError) or not is_building:
            raise
        place = f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}"
        raise UserError(f"Check the config and --cfg-options: {error} ({place})") from error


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
