"""The part of a checkpoint that resumes a run: plain data when saved, and checked when loaded.

mmengine takes it on trust, so that damage would show steps later, or never.
"""

from collections import Counter
from typing import Any

import numpy as np
import torch
from mmengine.runner import Runner
from mmengine.utils import apply_to

from mmps.errors import UserError
from mmps.limits import MAX_TRAINING_STEPS
from mmps.model_file import is_plain_tensor


def keep_plain_data(checkpoint: dict[str, Any]) -> None:
    """Drop what ``weights_only`` loading refuses: the loss history and types that are not plain."""
    hub = checkpoint["message_hub"]
    hub["resumed_keys"] = dict.fromkeys(hub["runtime_info"], True)
    hub["log_scalars"] = {}
    if "param_schedulers" in checkpoint:
        checkpoint["param_schedulers"] = list(map(_plain_schedule, checkpoint["param_schedulers"]))
    for part in checkpoint.keys() - {"state_dict"}:
        checkpoint[part] = apply_to(
            checkpoint[part],
            lambda value: isinstance(value, np.generic | np.ndarray),
            lambda value: value.tolist(),
        )


def check_training_state(
    checkpoint: dict[str, Any], runner: Runner, path: str, same_schedule: bool
) -> None:
    """Refuse a state that is not of this run's kind, and keep only what is safe to resume."""
    meta = checkpoint["meta"]
    meta.pop("config", None)  # Runner.resume would run it as Python
    meta["dataset_meta"] = getattr(runner.train_dataloader.dataset, "metainfo", None)
    epoch, step, seed = meta.get("epoch"), meta.get("iter"), meta.get("seed", 0)
    schedulers = [_plain_schedule(each.state_dict()) for each in runner.param_schedulers or []]
    for part, is_sound in {
        "count of steps": _is_count(step, MAX_TRAINING_STEPS) and _is_count(epoch, step),
        "seed": _is_count(seed, 2**32 - 1),
        "optimizer": _optimizer_fits(checkpoint["optimizer"], runner.optim_wrapper, same_schedule),
        "schedule": not same_schedule or _alike(checkpoint.get("param_schedulers", []), schedulers),
        "average of the weights": _average_fits(checkpoint),
    }.items():
        if not is_sound:
            raise _refusal(path, part)
    hub = checkpoint["message_hub"]
    notes = hub.get("runtime_info") if isinstance(hub, dict) else None
    if not isinstance(notes, dict):
        raise _refusal(path, "record of the run")
    notes = {key: note for key, note in notes.items() if _is_safe_note(key, note, runner)}
    checkpoint["message_hub"] = {
        "log_scalars": {},
        "runtime_info": notes,
        "resumed_keys": dict.fromkeys(notes, True),
    }


def _plain_schedule(state: dict[str, Any]) -> dict[str, Any]:
    """Leave out OneCycleLR's method, which it makes anew, and Counters, which torch 2.1 refuses."""
    return {
        key: dict(value) if isinstance(value, Counter) else value
        for key, value in state.items()
        if not callable(value)
    }


def _refusal(path: str, part: str) -> UserError:
    return UserError(
        f"{path} cannot resume: its {part} is damaged, or is not this config's. Resume from an "
        f"earlier one, or start from its weights with --cfg-options load_from={path}."
    )


def _is_safe_note(key: Any, note: Any, runner: Runner) -> bool:
    """Keep what CheckpointHook needs, and notes of other hooks. A run renews those it has now."""
    if not isinstance(key, str):
        return False
    if key.startswith("best_ckpt"):
        return isinstance(note, str)
    if key.startswith("best_score"):
        return _is_number(note)
    if key == "keep_ckpt_ids":
        return isinstance(note, list) and all(_is_count(n, MAX_TRAINING_STEPS) for n in note)
    return key not in runner.message_hub.runtime_info and key not in ("last_ckpt", "loop_stage")


def _optimizer_fits(stored: Any, wrapper: Any, same_schedule: bool) -> bool:
    own = wrapper.state_dict()
    if not (isinstance(stored, dict) and isinstance(states := stored.get("state"), dict)):
        return False
    groups = stored.get("param_groups")
    if not (isinstance(groups, list) and len(groups) == len(own["param_groups"])):
        return False
    pairs = list(zip(groups, own["param_groups"], strict=True))
    if "base_param_settings" in own:
        pairs.append((stored.get("base_param_settings"), own["base_param_settings"]))
    # A cyclic schedule rises above its start. A changed schedule sets the rate anew.
    rates = ("lr", "initial_lr", "max_lr")
    fastest = 100 * max(group.get(rate, 0) for _, group in pairs for rate in rates)
    for group, configured in pairs:
        if not (isinstance(group, dict) and _is_number(group.get("lr"))):
            return False
        if same_schedule and not 0 <= group["lr"] <= fastest:
            return False
        # Only these change as a run goes. Another torch may have more settings, or fewer.
        scheduled = {key for key in configured if f"initial_{key}" in configured}
        moving = {"lr", "initial_lr", "momentum", "betas", *scheduled}
        moving &= group.keys() & configured.keys()
        if not all(_alike(group[key], configured[key]) for key in moving):
            return False
        decays = [np.ravel(group[key]) for key in moving & {"momentum", "betas"}]
        if not all(((decay >= 0) & (decay < 1)).all() for decay in decays):
            return False
        order, stored_order = configured["params"], group.get("params")
        if isinstance(order, list) and not (_alike(stored_order, order) and stored_order == order):
            return False
        group.update(configured | {key: group[key] for key in moving})
    weights = dict(
        enumerate(p for group in wrapper.optimizer.param_groups for p in group["params"])
    )
    is_adam = isinstance(wrapper.optimizer, torch.optim.Adam | torch.optim.AdamW)
    needed, scaler = {"step", "exp_avg", "exp_avg_sq"} if is_adam else set(), own.get("loss_scaler")
    return (
        all(n in weights and _state_fits(state, weights[n]) for n, state in states.items())
        and all(state.keys() >= needed for state in states.values())
        and (not scaler or _alike(stored.get("loss_scaler", scaler), scaler))
    )


def _state_fits(state: Any, weight: torch.Tensor) -> bool:
    # Other optimizers keep other shapes: Adafactor has a row and a column.
    shapes: dict[str, tuple[int, ...]] = {"step": ()}
    shapes |= dict.fromkeys(("exp_avg", "exp_avg_sq", "momentum_buffer"), weight.shape)
    return isinstance(state, dict) and all(
        (name == "momentum_buffer" and value is None)
        or (name == "step" and _is_count(value, MAX_TRAINING_STEPS))
        or (
            is_plain_tensor(value)
            and value.is_floating_point()
            and value.shape == shapes.get(name, value.shape)
            and bool(value.isfinite().all())
            and not (name in ("step", "exp_avg_sq") and (value < 0).any())
        )
        for name, value in state.items()
    )


def _average_fits(checkpoint: dict[str, Any]) -> bool:
    average = checkpoint.get("ema_state_dict", {})
    own = {f"module.{name}": tensor for name, tensor in checkpoint["state_dict"].items()}
    return isinstance(average, dict) and all(
        is_plain_tensor(tensor)
        and not tensor.isnan().any()
        and (name == "steps" or (name in own and own[name].shape == tensor.shape))
        for name, tensor in average.items()
    )


def _alike(stored: Any, own: Any) -> bool:
    """Say whether two pieces of state differ only in their numbers."""
    if isinstance(own, dict):
        is_dict = isinstance(stored, dict) and stored.keys() == own.keys()
        return is_dict and all(_alike(stored[key], own[key]) for key in own)
    if isinstance(own, list | tuple):
        is_list = isinstance(stored, list | tuple) and len(stored) == len(own)
        return is_list and all(map(_alike, stored, own))
    if isinstance(own, int | float):  # a scheduler's best value starts as infinity
        return _is_number(stored) or (isinstance(stored, float) and stored == own)
    return own is None or (type(stored) is type(own) and (torch.is_tensor(own) or stored == own))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e18


def _is_count(value: Any, most: Any) -> bool:
    return type(value) is int and 0 <= value <= most
