"""Writing results so that a kill leaves the old file or the new one, never half of either."""

import hashlib
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mmps.errors import UserError

PathLike = str | os.PathLike[str]


def folder_contents(folder: Path) -> str:
    """Say what a folder holds, for the error that it is not the expected one."""
    if not folder.is_dir():
        return "That folder does not exist."
    names = sorted(path.name for path in folder.iterdir())
    return f"It holds {', '.join(names[:6] + ['...'] * (len(names) > 6)) or 'nothing'}."


def content_digest(path: Path) -> bytes:
    """Return a file's SHA-256. Indexes store this, so it must never change."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.digest()


def first_copies(paths: Iterable[Path]) -> dict[Path, Path]:
    """Map each path to the first with the same content. A missing file is only its own copy."""
    lengths = {path: path.stat().st_size if path.exists() else None for path in paths}
    counts = Counter(lengths.values())
    first: dict[bytes | Path, Path] = {}
    # Only files of one length can be copies, so few have to be read.
    return {
        path: first.setdefault(content_digest(path) if size and counts[size] > 1 else path, path)
        for path, size in lengths.items()
    }


def writable_folder(folder: PathLike) -> Path:
    """Create ``folder`` and prove that it takes files, before there is work to lose."""
    folder = Path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(
            f"Cannot write to the folder {folder}: {error.strerror}. Choose another one."
        ) from error
    return folder


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path to write to, which replaces ``path`` when the block succeeds."""
    path = Path(path)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_arrays(path: PathLike, arrays: Mapping[str, Any]) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def write_json(path: PathLike, data: Any, indent: int | None = 2) -> None:
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(data, indent=indent) + "\n", encoding="utf-8")
