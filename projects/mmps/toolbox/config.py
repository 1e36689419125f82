"""Reading a config, with the command line's changes applied where they take effect."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction

from mmps.errors import UserError

#: A config's variables are gone once it is read, so setting these at the top level would change
#: nothing. Each is set instead wherever it is used.
_SHARED_KEYS = ("data_root", "pretrained")


def load_config(path: Path, options: list[str]) -> Config:
    """Read ``path`` and apply ``key=value`` options, written as for mmengine's tools."""
    if not path.is_file():
        raise UserError(f"There is no config {path}. The shipped ones are in configs/.")
    try:
        cfg = Config.fromfile(path)
    except UserError:
        raise
    except Exception as error:  # a config is code, and can raise anything
        raise UserError(f"Cannot read the config {path}: {error}") from error
    for option in options:
        key, equals, text = option.partition("=")
        if not equals:
            raise UserError(f"The option {option!r} has no value. Write it as key=value.")
        value = DictAction._parse_iterable(text)
        if key in _SHARED_KEYS:
            set_everywhere(cfg, key, value)
        else:
            cfg.merge_from_dict({key: value})
    return cfg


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
