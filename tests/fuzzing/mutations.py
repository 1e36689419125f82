"""Ways to spoil a file. Each takes its bytes and a ``random.Random``, and returns other bytes."""

import copy
import io
import json
import math
import re
import sqlite3
import tempfile
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import safetensors.torch
import scipy.io
import torch

from mmps.description import UNSEALED, sealed

NUMBERS = [0, -1, 1, 2, 3, 0.5, -0.5, 1e-30, 255, 30_000, 2**31, -(2**63), 10**30, 1e308]
NUMBERS += [math.nan, math.inf, -math.inf]
TEXTS = ["", " ", "x", "1234", "..", "a/b", "\0", "行人", "\ud800", "²", "x" * 5000, "9" * 5000]
OTHERS = [None, True, False, [], {}, [[]], [None], [1, 2], {"type": "FPN"}, {"_tuple_": 1}]
_DEEP = "<deep>"
_TOKEN = re.compile(rb"[\w.+-]+")


def in_bytes(data, rng):
    """Damage as disks and transfers do it. Headers and footers get more than their share."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        near = int(rng.expovariate(1 / 200))
        at = rng.choice([near, -near, rng.randrange(len(data) + 1)]) % (len(data) or 1)
        length = rng.choice([1, 2, 4, 8, 64])
        start, end, new = rng.choice(
            [
                (at, at + 1, bytes([byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]])),
                (at, at + 1, rng.randbytes(1)),
                (at, at + length, rng.randbytes(length)),
                (at, at + length, rng.choice([b"\0", b"\xff", b"\x7f"]) * length),
                (at, at + length, b""),
                (at, at, data[at : at + length]),
                (at, len(data), b""),
            ]
        )
        data[start:end] = new
    return bytes(data)


def in_text(data, rng):
    """Replace a word or a number, or lose, repeat or move a line."""
    if rng.random() < 0.2:
        lines = data.splitlines(keepends=True)
        line = lines.pop(rng.randrange(len(lines)))
        lines.insert(rng.randrange(len(lines) + 1), line * rng.choice([0, 1, 2, 6000]))
        return b"".join(lines)
    tokens = list(_TOKEN.finditer(data))
    token, other = rng.choice(tokens), rng.choice(tokens)[0].decode()
    new = str(rng.choice([*NUMBERS, *TEXTS, *[other] * 8, '"', "<a>" * 9999 + "</a>" * 9999]))
    return data[: token.start()] + new.encode(errors="surrogatepass") + data[token.end() :]


def in_json(data, rng):
    text = json.dumps(changed(json.loads(data), rng))
    depth = rng.choice([40, 900, 100_000])
    return text.replace(f'"{_DEEP}"', "[" * depth + "]" * depth).encode()


def in_npz(data, rng):
    with np.load(io.BytesIO(data)) as file:
        arrays = _with_a_change(dict(file), rng)
    written = io.BytesIO()
    rng.choice([np.savez, np.savez_compressed])(written, **arrays)
    return written.getvalue()


def in_zip_member(data, rng):
    """Damage a member's header, under a checksum that is right."""
    written = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(written, "w") as new:
        chosen = rng.choice([name for name in old.namelist() if name.endswith((".npy", ".pkl"))])
        for name in old.namelist():
            content = old.read(name)
            if name == chosen and name.endswith(".npy"):
                header = rng.choice([in_bytes, in_text])(content[10:128], rng)[:9999]
                content = content[:8] + len(header).to_bytes(2, "little") + header + content[128:]
            elif name == chosen:
                content = in_bytes(content, rng)
            new.writestr(name, content)
    return written.getvalue()


def in_mat(data, rng):
    variables = {k: v for k, v in scipy.io.loadmat(io.BytesIO(data)).items() if k[0] != "_"}
    holder, key = variables, rng.choice(list(variables))
    while holder[key].dtype.hasobject and holder[key].size and rng.random() < 0.85:
        cells = holder[key]
        holder = cells[rng.choice(cells.dtype.names)] if cells.dtype.names else cells
        key = tuple(map(rng.randrange, holder.shape))
    holder[key] = changed_array(holder[key], rng, numeric=bool(holder[key].dtype.names))
    written = io.BytesIO()
    scipy.io.savemat(written, variables, do_compression=rng.random() < 0.5)
    return written.getvalue()


def in_description(data, rng):
    description = in_json(json.dumps(_description_of(data)), rng).decode()
    return safetensors.torch.save(safetensors.torch.load(data), {"mmps": description})


def in_tensors(data, rng):
    arrays = {name: tensor.numpy() for name, tensor in safetensors.torch.load(data).items()}
    arrays = _with_a_change(dict(sorted(arrays.items())), rng, numeric=True)
    tensors = {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}
    return safetensors.torch.save(tensors, {"mmps": json.dumps(_description_of(data))})


def in_checkpoint(data, rng):
    checkpoint, written = torch.load(io.BytesIO(data), weights_only=True), io.BytesIO()
    torch.save(changed(checkpoint, rng, evenly=False), written)
    return written.getvalue()


def in_onnx_description(data, rng):
    import onnx

    model = onnx.load_from_string(data)
    description = json.loads(model.metadata_props[0].value) | UNSEALED
    model.metadata_props[0].value = in_json(json.dumps(description), rng)
    with suppress(ValueError):  # the checksum itself was changed
        return sealed(model.SerializeToString())
    return model.SerializeToString()


def in_sqlite(data, rng):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "index")).write_bytes(data)
        with closing(sqlite3.connect(path, isolation_level=None)) as index:
            index.execute("PRAGMA synchronous = OFF")
            table = rng.choice(["meta", "sources", "people"])
            column = rng.choice(index.execute(f"PRAGMA table_info({table})").fetchall())[1]
            row, old = rng.choice(index.execute(f"SELECT rowid, {column} FROM {table}").fetchall())
            damaged = in_bytes(old, rng) if isinstance(old, bytes) else rng.randbytes(16)
            value = rng.choice([*NUMBERS, *TEXTS, None, *[damaged] * 6])
            change = rng.choice(
                [(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [value, row])] * 12
                + [
                    (f"DELETE FROM {table} WHERE rowid = ?", [row]),
                    (f"DELETE FROM {table}", []),
                    (f"ALTER TABLE {table} RENAME COLUMN {column} TO other", []),
                    (f"DROP TABLE {table}", []),
                ]
            )
            with suppress(sqlite3.IntegrityError, OverflowError, UnicodeEncodeError):
                index.execute(*change)
        return path.read_bytes()


def changed(tree, rng, evenly=True):
    """Change one place in nested dicts and lists: any alike, or else by a walk from the top."""
    top = [tree]
    holder, key = top, 0
    if evenly:
        holder, key = rng.choice(list(_places(top)))
    while not evenly and (inside := _keys(holder[key])) and rng.random() < 0.9:
        holder, key = holder[key], rng.choice(inside)
    old, way = holder[key], rng.random()
    if way < 0.15 and holder is not top:
        del holder[key]
    elif way < 0.7 and torch.is_tensor(old):
        holder[key] = torch.from_numpy(changed_array(old.numpy(), rng, numeric=True).copy())
    elif way < 0.6 and isinstance(old, int | float):
        holder[key] = rng.choice(NUMBERS)
    elif way < 0.35:
        other, its_key = rng.choice(list(_places(top)))
        holder[key] = copy.deepcopy(other[its_key])
    else:
        holder[key] = copy.deepcopy(rng.choice([*NUMBERS, *TEXTS, *OTHERS, *OTHERS, _DEEP, [old]]))
    return top[0]


def changed_array(array, rng, numeric=False):
    ways = [
        lambda: array.ravel()[:0],
        lambda: array.ravel()[:1].reshape(()),
        lambda: array.ravel(),
        lambda: array[None],
        lambda: array.T,
        lambda: array[1:],
        lambda: array[..., 1:],
        lambda: array[..., :0],
        lambda: np.concatenate([array, array]),
        lambda: array.astype(rng.choice(["?", "u1", "i8", "f2", "f8", "c8"])),
        lambda: np.zeros((3, 3)),
        *[lambda: _with_a_number(array, rng)] * 6,
    ]
    if not numeric:
        ways += [
            lambda: array.astype(rng.choice(["U9", "S9", "O", ">f8"])),
            lambda: np.array([rng.choice(TEXTS[:8])]),
        ]
    while True:
        with np.errstate(all="ignore"), suppress(IndexError, OverflowError, TypeError, ValueError):
            return np.asarray(rng.choice(ways)())


def _with_a_number(array, rng):
    array, number = array.astype(rng.choice([array.dtype, float]), order="C"), rng.choice(NUMBERS)
    place = rng.choice([rng.randrange(array.size), slice(None)])
    array.flat[place] = float(number) if array.dtype.hasobject else number
    return array


def _with_a_change(arrays, rng, numeric=False):
    name = rng.choice(list(arrays))
    if rng.random() < 0.1:
        arrays[rng.choice(["other", f"{name}_", f"{name}.0"])] = arrays.pop(name)
    else:
        arrays[name] = changed_array(arrays[name], rng, numeric)
    return arrays


def _description_of(data):
    """Return it without its checksum, which would stop every change at the door."""
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return {k: v for k, v in json.loads(header["__metadata__"]["mmps"]).items() if k != "checksum"}


def _keys(value):
    if isinstance(value, dict):
        return list(value)
    return range(len(value)) if isinstance(value, list) else []


def _places(holder):
    for key in _keys(holder):
        yield holder, key
        yield from _places(holder[key])
