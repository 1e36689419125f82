"""One of ``--cfg-options``: its value, and whether it would take effect.

mmengine merges any key, read or not, takes the spaces out of every value and splits it at commas.
"""

import difflib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine.config import DictAction

from mmps.errors import UserError

#: A config's variables are gone once it is read, so setting these at the top level would change
#: nothing. Each is set instead wherever it is used.
SHARED_KEYS = {"data_root", "pretrained", "num_classes"}
SHARED_KEYS |= {"frozen_norm", "frozen_stages", "norm_eval", "bfloat16_inference"}
#: What a part that lacks the key is already. One that lacks `pretrained` may have default weights.
_OFF = {"frozen_norm": False, "frozen_stages": -1, "norm_eval": False, "bfloat16_inference": False}
#: The default hooks that mmengine adds by itself.
STOCK_HOOKS = {"runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint"}
_PATH_KEYS = {"data_root", "pretrained", "work_dir", "load_from", "resume_from", "out_file"}
_PATH_KEYS |= {"ann_file", "checkpoint"}
#: What mmengine's Runner and ours read from the top of a config, which need not set them.
_RUNNER_KEYS = {
    *(f"{stage}_{part}" for stage in ("train", "val", "test") for part in ("cfg", "dataloader")),
    *("model", "data_preprocessor", "val_evaluator", "test_evaluator", "optim_wrapper"),
    *("param_scheduler", "auto_scale_lr", "default_hooks", "custom_hooks", "custom_imports"),
    *("work_dir", "load_from", "resume", "resume_from", "env_cfg", "randomness", "visualizer"),
    *("log_processor", "log_level", "experiment_name", "default_scope", "model_wrapper_cfg"),
    *("find_unused_parameters", "sync_bn", "compile", "activation_checkpointing"),
    *("efficient_conv_bn_eval", "runner_type", "export_everyone"),
}


def parse_value(key: str, text: str) -> Any:
    is_word = text == "None" or (key.endswith("pretrained") and text in ("True", "False"))
    if _is_path(key) and not is_word:
        return str(Path(text).expanduser()) if text.startswith("~/") else text
    if "dict(" in text or text.startswith(("{", "[{")):
        raise UserError(
            f"{key} cannot take a dict here. Set each of its keys by itself, or write a config."
        )
    value = DictAction._parse_iterable(text)
    return text.strip("'\" ") if isinstance(value, str) else value


def check_option(config: dict[str, Any], key: str, value: Any) -> None:
    """Refuse an option that would do nothing, or not what it says."""
    settings = dict(_settings(config))
    former = [old for name, old in settings.items() if f".{name}".endswith(f".{key}")]
    is_flag = not _is_path(key) and any(isinstance(old, bool) for old in former)
    if is_flag and isinstance(value, str):
        raise UserError(f"{key} takes True or False, not {value!r}.")
    if key == "data_root":
        _check_one_root(settings)
    elif key in SHARED_KEYS:
        # A test of SALR has no model to set, and may be given the options that trained it.
        is_set = any(name.endswith(f".{key}") for name in _live(settings))
        if config.get("model") and not is_set and (key, value) not in _OFF.items():
            raise UserError(
                f"Setting {key} would change nothing, since no part of this config sets it. "
                "Give the whole key of a part that takes it."
            )
    elif (meant := _meant_instead(key, settings)) is not None:
        hint = f"Did you mean {' or '.join(meant[:3])}?" if meant else "Give a setting's whole key."
        raise UserError(f"Setting {key} would change nothing. {hint}")


def _is_path(key: str) -> bool:
    return key.rpartition(".")[2] in _PATH_KEYS


def _check_one_root(settings: dict[str, Any]) -> None:
    roots = defaultdict(set)
    for name, root in settings.items():
        if name.endswith(".data_root"):
            roots[name.partition(".")[0]].add(str(root))
    if not roots:
        raise UserError("No dataset of this config has a data_root to set. Edit its paths.")
    if len(joined := max(roots.values(), key=len)) > 1:
        raise UserError(
            f"This config joins {' and '.join(sorted(joined))}, which one data root would make "
            "the same. Set each dataset's data_root by its whole key, with --cfg-options."
        )


def _read_keys(settings: dict[str, Any]) -> set[str]:
    return _RUNNER_KEYS | (settings.keys() & {"dataset"})  # SALR's


def _live(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out a config's variables, whose values have been copied to where they are read."""
    read = _read_keys(settings)
    return {name: old for name, old in settings.items() if name.partition(".")[0] in read}


def _meant_instead(key: str, settings: dict[str, Any]) -> list[str] | None:
    """Return the keys that may have been meant, or None if something reads this one."""
    read = _read_keys(settings)
    top, dot, rest = key.partition(".")
    if top not in read:
        # It is misspelt, or a variable such as train_pipeline.
        value, live = settings.get(top), _live(settings)
        uses = [
            name + dot + rest
            for name, old in live.items()
            if name.endswith(f".{top}") or (isinstance(value, list | dict) and old == value)
        ]
        return uses or difflib.get_close_matches(key, {*live, *read, *SHARED_KEYS}, n=1)
    parent, _, last = key.rpartition(".")
    siblings = settings.get(parent)
    if parent == "default_hooks" and last not in (hooks := {*STOCK_HOOKS, *(siblings or ())}):
        return [f"{parent}.{name}" for name in difflib.get_close_matches(last, hooks, n=1)]
    # A detector's train_cfg and test_cfg are plain dicts, so no constructor refuses a slip in them.
    is_plain = isinstance(siblings, dict) and "type" not in siblings
    if top == "model" and "_cfg." in key and is_plain and key not in settings:
        close = difflib.get_close_matches(last, siblings or (), n=1, cutoff=0.8)
        return [f"{parent}.{name}" for name in close] or None
    return None


def _settings(part: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each setting at any depth, under the key that an option would give it."""
    if isinstance(part, dict | list):
        for name, value in part.items() if isinstance(part, dict) else enumerate(part):
            yield f"{prefix}{name}", value
            yield from _settings(value, f"{prefix}{name}.")
