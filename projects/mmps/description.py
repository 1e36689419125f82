"""The JSON that a model file, a checkpoint or an exported model holds about itself."""

import json
import re
import zlib
from collections.abc import Iterator
from mmap import mmap
from typing import Any

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.limits import MAX_DESCRIPTION_BYTES, MAX_NESTING

FORMAT_VERSION = 1
METADATA_KEY = "mmps"
#: Put this in a description, and ``sealed`` fills it in. No library checks a weight's bytes.
UNSEALED = {"checksum": "crc32:00000000"}
_CHECKSUM = re.compile(rb"crc32:([0-9a-f]{8})")
_TUPLE = "_tuple_"


def encode_description(description: dict[str, Any]) -> str:
    return json.dumps(_marked({**description, "format_version": FORMAT_VERSION}))


def decode_description(text: Any, path: PathLike, *methods: str) -> dict[str, Any]:
    """Return what ``encode_description`` took, if it is of one of ``methods`` or none is given."""
    if not isinstance(text, str):
        raise UserError(
            f"{path} is not an mmps model: it does not describe its network. "
            "Give the model.safetensors or a checkpoint that training wrote."
        )
    if len(text) > MAX_DESCRIPTION_BYTES:
        raise damaged(path, f"its description is over {MAX_DESCRIPTION_BYTES >> 20} MB")
    try:
        description = json.loads(text, object_hook=_unmarked)
    except (RecursionError, ValueError) as error:
        raise damaged(path, "its description is not JSON") from error
    version = description.get("format_version") if isinstance(description, dict) else None
    check_version(version, FORMAT_VERSION, path)
    if any(depth > MAX_NESTING for depth, _, _ in settings_in(description)):
        raise damaged(path, f"its description is nested more than {MAX_NESTING} deep")
    if methods and (method := description.get("method")) not in methods:
        raise UserError(
            f"{path} is a {method!s:.40} model, and this needs a {' or '.join(methods)} one."
        )
    description.pop("checksum", None)
    return description


def check_version(version: Any, newest: int, path: PathLike) -> None:
    if type(version) is not int or version < 1:
        raise damaged(path, "it has no format version")
    if version > newest:
        raise UserError(f"{path} was written by a newer mmps. Upgrade mmps to open it.")


def damaged(path: PathLike, cause: str) -> UserError:
    return UserError(f"{path} is damaged: {cause}. Copy it again, or give another.")


def settings_in(tree: Any) -> Iterator[tuple[int, Any, Any]]:
    """Yield the depth, key and value of everything in nested data. An item has its list's key."""
    waiting = [(0, "", tree)]
    while waiting:
        depth, key, value = entry = waiting.pop()
        yield entry
        if isinstance(value, dict):
            waiting += [(depth + 1, *item) for item in value.items()]
        elif isinstance(value, list | tuple):
            waiting += [(depth + 1, key, item) for item in value]


def sealed(content: bytes) -> bytearray:
    """Return a whole file with its description's checksum filled in."""
    result, start = bytearray(content), content.index(UNSEALED["checksum"].encode()) + 6
    result[start : start + 8] = b"%08x" % zlib.crc32(content)
    return result


def is_sealed(content: bytes | mmap) -> bool:
    """Say whether a whole file holds a checksum, and is as it was when that was made."""
    if not (found := _CHECKSUM.search(content)):
        return False
    with memoryview(content) as whole:
        before = zlib.crc32(b"00000000", zlib.crc32(whole[: found.start(1)]))
        return zlib.crc32(whole[found.end(1) :], before) == int(found[1], 16)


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
    return tuple(entries[_TUPLE]) if isinstance(entries.get(_TUPLE), list) else entries
