"""Reading weights from before torch's zip format, as much of mmdet's model zoo is.

torch 2.16 opens these only by running what they say. Here no name in the file is imported: each
stands for an inert record, and the tensors are cut out of the bytes afterwards.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any, NamedTuple

import torch
from torch import Tensor

_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    **{"Double": torch.float64, "Float": torch.float32, "Half": torch.float16},
    **{"BFloat16": torch.bfloat16, "Long": torch.int64, "Int": torch.int32},
    **{"Short": torch.int16, "Char": torch.int8, "Byte": torch.uint8, "Bool": torch.bool},
}


class _View(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


# The pure Python unpickler, since the compiled one allocates whatever a memo's index asks for.
class _Reader(pickle._Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, encoding="utf-8")
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return lambda *items: OrderedDict(*items)
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *fields: _View(*fields[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
            case "torch" | "torch.cuda", _ if name.removesuffix("Storage") in _DTYPES:
                return _DTYPES[name.removesuffix("Storage")]
        raise pickle.UnpicklingError(f"{module}.{name} is neither a tensor nor plain data")

    def persistent_load(self, saved: Any) -> str:
        _, dtype, key, _, _, part_of_another = saved
        if part_of_another:
            raise pickle.UnpicklingError("a storage is part of another")
        self.dtypes[key] = dtype
        return key


def read_old_weights(content: bytes) -> dict[str, Any]:
    """Return the file's ``state_dict`` and ``meta``. Bad bytes may raise anything."""
    file = io.BytesIO(content)
    if _Reader(file).load() != _MAGIC:
        raise pickle.UnpicklingError("torch did not write this")
    _version, _system = _Reader(file).load(), _Reader(file).load()
    saved = (reader := _Reader(file)).load()
    storages = {key: _storage(file, reader.dtypes.pop(key)) for key in _Reader(file).load()}
    checkpoint = saved if "state_dict" in saved else {"state_dict": saved}
    weights = {
        name: storages[view.storage].as_strided(view.shape, view.strides, view.offset)
        if isinstance(view, _View)
        else view
        for name, view in checkpoint["state_dict"].items()
    }
    return {"state_dict": weights, "meta": checkpoint.get("meta", {})}


def _storage(file: io.BytesIO, dtype: torch.dtype) -> Tensor:
    size = int.from_bytes(file.read(8), "little") * dtype.itemsize
    if len(data := bytearray(file.read(size))) < size:
        raise EOFError
    return torch.frombuffer(data, dtype=dtype) if size else torch.empty(0, dtype=dtype)
