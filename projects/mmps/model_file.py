"""Model files and training checkpoints. Opening either executes nothing from it."""

import json
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from mmps.errors import UserError
from mmps.files import PathLike, atomic_path
from mmps.toolbox.stock_checkpoint import logs_skipped

FORMAT_VERSION = 1
METADATA_KEY = "mmps"
_TUPLE = "_tuple_"


@dataclass(frozen=True)
class StoredModel:
    """Weights, and a JSON description that names the method and all else needed to use them."""

    tensors: dict[str, torch.Tensor]
    description: dict[str, Any]


def encode_description(description: dict[str, Any]) -> str:
    return json.dumps(_marked({**description, "format_version": FORMAT_VERSION}))


def _marked(value: Any) -> Any:
    """Return ``value`` as JSON data. Tuples are marked, since mmcv refuses a list for some."""
    if isinstance(value, dict):
        return {key: _marked(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_marked(item) for item in value]
        return {_TUPLE: items} if isinstance(value, tuple) else items
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, str | int | float | None):
        raise UserError(
            f"A model file cannot hold the setting {value!r}. "
            "Use strings, numbers, lists and dicts, and name each type with a string."
        )
    return value


def _unmarked(entries: dict[str, Any]) -> Any:
    return tuple(entries[_TUPLE]) if _TUPLE in entries else entries


def write_model(path: PathLike, model: StoredModel) -> None:
    # safetensors refuses shared and channels-last tensors.
    tensors = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in model.tensors.items()
    }
    with atomic_path(path) as partial:
        partial.write_bytes(save(tensors, {METADATA_KEY: encode_description(model.description)}))


def add_to_description(path: PathLike, **fields: Any) -> None:
    """Rewrite a model file with more, or other, fields. Its weights stay as they are."""
    stored = read_model(path)
    write_model(path, StoredModel(stored.tensors, stored.description | fields))


def read_model(path: PathLike, *methods: str) -> StoredModel:
    """Open a model file, or the model in one of our checkpoints, of one of ``methods`` if given."""
    checkpoint = read_checkpoint(path)
    return StoredModel(checkpoint["state_dict"], _description(checkpoint["meta"], path, methods))


def read_description(path: PathLike, *methods: str) -> dict[str, Any]:
    """Return the description that ``read_model`` would, without reading the weights."""
    return _description(_open(Path(path), weights=False)["meta"], path, methods)


def _description(meta: dict[str, Any], path: PathLike, methods: tuple[str, ...]) -> dict[str, Any]:
    try:
        description = json.loads(meta[METADATA_KEY], object_hook=_unmarked)
        is_newer = description["format_version"] > FORMAT_VERSION
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not an mmps model: it does not describe its network. "
            "Give the model.safetensors or a checkpoint that training wrote."
        ) from error
    if is_newer:
        raise UserError(f"{path} was written by a newer mmps. Upgrade mmps to open it.")
    if methods and (method := description.get("method")) not in methods:
        raise UserError(f"{path} is a {method} model, and this needs a {' or '.join(methods)} one.")
    return description


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """Open any file of weights as a checkpoint: a dict with ``state_dict`` and ``meta``."""
    return _open(Path(path), weights=True)


def _open(path: Path, weights: bool) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give a .safetensors or .pth file of weights.")
    try:
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                tensors = {name: file.get_tensor(name) for name in file.keys() if weights}  # noqa: SIM118
                return {"state_dict": tensors, "meta": file.metadata() or {}}
        # Mapped tensors are never read unless they are used. Only the zip format can be mapped.
        mapped = not weights and zipfile.is_zipfile(path)
        with logs_skipped():
            loaded = torch.load(str(path), map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} was not opened: it is not a file of tensors and plain data, and anything "
            "else could run code. Give a .safetensors file, or a .pth file of weights only."
        ) from error
    except (SafetensorError, OSError, RuntimeError, EOFError, ValueError, LookupError) as error:
        raise UserError(
            f"{path} is damaged, or is not a file of weights. Copy it again, or give another."
        ) from error
    checkpoint = {"state_dict": loaded}
    if isinstance(loaded, dict) and "state_dict" in loaded:
        checkpoint = loaded
    state, meta = checkpoint["state_dict"], checkpoint.setdefault("meta", {})
    if not (isinstance(state, dict) and isinstance(meta, dict)) or not all(
        isinstance(name, str) and torch.is_tensor(tensor) for name, tensor in state.items()
    ):
        raise UserError(f"{path} holds no named weights. Give a model file or a checkpoint.")
    return checkpoint


def unmatched_weights(module: torch.nn.Module, tensors: dict[str, torch.Tensor]) -> list[str]:
    """Name the entries of ``module`` that ``tensors`` lacks, or holds in another shape."""
    return [
        name
        for name, own in module.state_dict().items()
        if (name not in tensors or tensors[name].shape != own.shape)
        and not name.endswith("num_batches_tracked")
    ]
