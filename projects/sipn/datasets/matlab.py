"""MAT files of numbers, text, cells and structs, as ``scipy.io.loadmat`` gives them.

scipy's reader trusts the types and sizes in a file, and one wrong byte can end the process.
"""

import io
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from mmps.errors import UserError
from mmps.limits import MAX_ARRAY_BYTES, MAX_NESTING, check_file, check_unpacked

_MATRIX, _COMPRESSED = 14, 15
_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 12: "i8", 13: "u8"}
_NUMBERS |= {7: "f4", 9: "f8"}
_ENCODINGS = {1: "latin1", 2: "latin1", 4: "utf-16-le", 16: "utf-8", 17: "utf-16-le"}
_CELL, _STRUCT, _TEXT, _NUMERIC, _IS_COMPLEX = 1, 2, 4, range(6, 16), 0x800
_SMALL = 128  # bytes. Such arrays repeat by the million in a list of galleries
_TAG = struct.Struct("<II").unpack
_FIX = "Unpack the dataset again."


def read_mat(path: Path, *variables: str) -> np.ndarray:
    """Return the first of ``variables`` that a file holds. Its arrays are not to be changed."""
    check_file(path, MAX_ARRAY_BYTES, _FIX)
    try:
        content = _variables(path, variables)
    except UserError:
        raise
    except (LookupError, TypeError, ValueError, struct.error, zlib.error) as error:
        raise UserError(f"{path} is damaged, or cut short. {_FIX}") from error
    for variable in variables:
        if variable in content:
            return content[variable]
    raise UserError(f"{path} holds no variable called {' or '.join(variables)}. {_FIX}")


def _variables(path: Path, wanted: tuple[str, ...]) -> dict[str, np.ndarray]:
    content, unpacked = {}, 0
    with path.open("rb") as file:
        if file.read(128)[124:] != b"\0\1IM":
            raise UserError(f"{path} is not a MAT file of version 5 to 7. {_FIX}")
        while tag := file.read(8):
            kind, size = _TAG(tag)
            if (end := file.tell() + size) > path.stat().st_size:
                raise ValueError("cut short")
            stream = io.BufferedReader(_Inflated(file.read(size))) if kind == _COMPRESSED else file
            if stream is not file:
                kind, size = _TAG(stream.read(8))
            check_unpacked(path, unpacked := unpacked + size)
            reader = _Reader(stream, size, {})
            flags, shape, name = reader.header()
            if name in wanted:
                content[name] = reader.array(flags, shape, 0)
                if stream is not file:
                    stream.read(8)  # up to zlib's checksum
            file.seek(end)
    return content


class _Inflated(io.RawIOBase):
    """Unpacks as it is read. CUHK-SYSU's longest lists would take 2 GB at once."""

    def __init__(self, packed: bytes) -> None:
        self._packed, self._zlib = io.BytesIO(packed), zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not (data or self._zlib.eof):
            more = self._zlib.unconsumed_tail or self._packed.read(4096)
            if not (data := self._zlib.decompress(more, len(buffer))) and not more:
                raise ValueError("cut short")
        buffer[: len(data)] = data
        return len(data)


class _Reader:
    """Reads no more than ``left`` bytes, and allocates only for what it has read."""

    def __init__(self, stream: Any, left: int, seen: dict[bytes, np.ndarray]) -> None:
        self._stream, self._left, self._seen = stream, left, seen

    def header(self) -> tuple[int, list[int], str]:
        flags, shape = (np.frombuffer(self._element()[1], "<u4").tolist() for _ in range(2))
        if not 2 <= len(shape) <= MAX_NESTING or math.prod(filter(None, shape)) >= 2**31:
            raise ValueError("not a shape")
        return flags[0], shape, self._element()[1].decode("latin1")

    def array(self, flags: int, shape: list[int], depth: int) -> np.ndarray:
        kind, count = flags & 0xFF, math.prod(shape)
        if kind == _CELL:
            array = self._cells(count, depth)
        elif kind == _STRUCT:
            (width,), names = struct.unpack("<i", self._element()[1]), self._element()[1]
            fields = [names[n : n + width].split(b"\0")[0] for n in range(0, len(names), width)]
            cells = self._cells(count * len(fields), depth).reshape(-1, len(fields))
            array = np.empty(count, [(field.decode(), object) for field in fields])
            for field, column in zip(fields, cells.T, strict=True):
                array[field.decode()] = column
        elif kind == _TEXT:
            encoding, data = self._element()
            text, rows = data.decode(_ENCODINGS[encoding]), shape[0] if count else 0
            if len(text) != count:
                raise ValueError("not its length")
            return np.array([text[row::rows] for row in range(rows)], str)
        elif kind in _NUMERIC and not flags & _IS_COMPLEX:
            dtype, data = self._element()
            array = np.frombuffer(data, f"<{_NUMBERS[dtype]}")
        else:
            raise ValueError("of another class")
        return array.reshape(shape, order="F")

    def _cells(self, count: int, depth: int) -> np.ndarray:
        if depth > MAX_NESTING:
            raise ValueError("too deep")
        cells, read, seen = [], self._stream.read, self._seen
        for _ in range(count):
            kind, size = _TAG(read(8))
            self._left -= 8 + size
            if kind != _MATRIX or self._left < 0:
                raise ValueError("not a cell")
            if size > _SMALL:
                cells.append(_Reader(self._stream, size, seen)._cell(depth))
                continue
            if (data := read(size)) not in seen or len(data) < size:
                seen[data] = _Reader(io.BytesIO(data), size, seen)._cell(depth)
            cells.append(seen[data])
        return np.fromiter(cells, object, count)

    def _cell(self, depth: int) -> np.ndarray:
        cell = self.array(*self.header()[:2], depth + 1) if self._left else np.empty((1, 0))
        self._take(self._left)
        return cell

    def _element(self) -> tuple[int, bytes]:
        kind, size = _TAG(tag := self._take(8))
        if kind >> 16:  # up to four bytes are in the tag itself
            return kind & 0xFFFF, tag[4 : 4 + (kind >> 16)]
        return kind, self._take(size + -size % 8)[:size]

    def _take(self, size: int) -> bytes:
        self._left -= size
        if self._left < 0 or len(data := self._stream.read(size)) < size:
            raise ValueError("cut short")
        return data
