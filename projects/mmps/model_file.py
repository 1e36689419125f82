"""Model files and training checkpoints. Opening either executes nothing from it."""

import mmap
import pickle
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from mmps.archives import ZIP_ERRORS, checked_archive
from mmps.description import (
    METADATA_KEY,
    UNSEALED,
    damaged,
    decode_description,
    encode_description,
    is_sealed,
    sealed,
)
from mmps.errors import UserError
from mmps.files import PathLike, atomic_path
from mmps.limits import MAX_ARRAY_BYTES, check_file, check_unpacked
from mmps.old_weights import read_old_weights
from mmps.toolbox.stock_checkpoint import logs_skipped


@dataclass(frozen=True)
class StoredModel:
    """Weights, and a JSON description that names the method and all else needed to use them."""

    tensors: dict[str, torch.Tensor]
    description: dict[str, Any]


def write_model(path: PathLike, model: StoredModel) -> None:
    # safetensors refuses shared and channels-last tensors.
    tensors = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in model.tensors.items()
    }
    metadata = {METADATA_KEY: encode_description(UNSEALED | model.description)}
    with atomic_path(path) as partial:
        partial.write_bytes(sealed(save(tensors, metadata)))


def add_to_description(path: PathLike, **fields: Any) -> None:
    """Rewrite a model file with more, or other, fields. Its weights stay as they are."""
    stored = read_model(path)
    write_model(path, StoredModel(stored.tensors, stored.description | fields))


def read_model(path: PathLike, *methods: str) -> StoredModel:
    """Open a model file, or the model in one of our checkpoints, of one of ``methods`` if given."""
    checkpoint = read_checkpoint(path)
    description = decode_description(checkpoint["meta"].get(METADATA_KEY), path, *methods)
    return StoredModel(checkpoint["state_dict"], description)


def read_description(path: PathLike, *methods: str) -> dict[str, Any]:
    """Return the description that ``read_model`` would, without reading the weights."""
    meta = _opened(Path(path), mapped=True)["meta"]
    return decode_description(meta.get(METADATA_KEY), path, *methods)


def read_outline(path: PathLike) -> dict[str, Any]:
    """Return a checkpoint's ``meta``, and a ``state_dict`` of shapes alone. No weight is read."""
    checkpoint = _opened(Path(path), mapped=True)
    shapes = {name: tensor.to("meta") for name, tensor in checkpoint["state_dict"].items()}
    return {"state_dict": shapes, "meta": checkpoint["meta"]}


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """Open any file of weights as a checkpoint: a dict with ``state_dict`` and ``meta``."""
    checkpoint = _opened(Path(path), mapped=False)
    if not _is_intact(Path(path), checkpoint["meta"]):
        raise damaged(path, "its bytes do not match their checksum")
    for name, tensor in checkpoint["state_dict"].items():
        if tensor.is_floating_point() and not tensor.float().sum().isfinite():
            raise damaged(path, f"its weight {name:.80} is NaN or infinite")
    return checkpoint


def is_plain_tensor(value: Any) -> bool:
    return (
        torch.is_tensor(value)
        and (value.layout, value.device.type) == (torch.strided, "cpu")
        and not (value.is_quantized or value.is_nested or value.is_complex())
    )


def unmatched_weights(module: torch.nn.Module, tensors: dict[str, torch.Tensor]) -> list[str]:
    """Name the entries of ``module`` that ``tensors`` lacks, or holds in another shape or kind."""
    return [
        name
        for name, own in module.state_dict().items()
        # Old files lack BatchNorm's count, or hold it as a float.
        if not (name.endswith("num_batches_tracked") and tensors.get(name, own).shape in ((), (1,)))
        and (name not in tensors or _form(tensors[name]) != _form(own))
    ]


def _opened(path: Path, mapped: bool) -> dict[str, Any]:
    check_file(path, MAX_ARRAY_BYTES, "Give a .safetensors or .pth file of weights.")
    loaded = _safetensors(path) if _is_safetensors(path) else _unpickled(path, mapped)
    is_whole = isinstance(loaded, dict) and "state_dict" in loaded
    checkpoint = loaded if is_whole else {"state_dict": loaded}
    state, meta = checkpoint["state_dict"], checkpoint.setdefault("meta", {})
    if not (isinstance(state, dict) and isinstance(meta, dict)) or not all(
        isinstance(name, str) and is_plain_tensor(tensor) for name, tensor in state.items()
    ):
        raise UserError(f"{path} holds no named weights. Give a model file or a checkpoint.")
    # A view can be far larger than its storage.
    check_unpacked(path, sum(tensor.nbytes for tensor in state.values()))
    if METADATA_KEY in meta:
        decode_description(meta[METADATA_KEY], path)  # which refuses a newer format
    return checkpoint


def _form(tensor: torch.Tensor) -> tuple[tuple[int, ...], bool]:
    return tuple(tensor.shape), tensor.is_floating_point()


def _is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def _safetensors(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:  # it maps the tensors, and reads none
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return {"state_dict": tensors, "meta": file.metadata() or {}}
    except (SafetensorError, RuntimeError) as error:
        raise damaged(path, "it is not a whole safetensors file") from error


def _unpickled(path: Path, mapped: bool) -> Any:
    refusal = UserError(
        f"{path} was not opened: it is not a file of tensors and plain data, and anything "
        "else could run code. Give a .safetensors file, or a .pth file of weights only."
    )
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
    try:
        if not is_zip:
            return read_old_weights(path.read_bytes())
        checked_archive(path).close()
        # Before 2.6, torch ignores weights_only for TorchScript.
        if "constants.pkl" in torch._C.PyTorchFileReader(str(path)).get_all_records():
            raise refusal
        with logs_skipped(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of the pickle's protocol
            return torch.load(str(path), map_location="cpu", weights_only=True, mmap=mapped)
    except UserError:
        raise
    except pickle.UnpicklingError as error:
        raise refusal from error
    except Exception as error:  # the unpickler does as the bytes say, and so raises anything
        raise damaged(path, "it is not a whole file of weights") from error


def _is_intact(path: Path, meta: dict[str, Any]) -> bool:
    if METADATA_KEY not in meta:  # other programs write no checksums, or wrong ones
        return True
    if _is_safetensors(path):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
            # Either word says that it has one, since the damage may be to the other.
            claims = any(word in meta[METADATA_KEY] for word in ('"checksum"', '"crc32:'))
            return not claims or is_sealed(whole)
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except ZIP_ERRORS:
        return False
