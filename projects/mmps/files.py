"""Writing results so that a kill leaves the old file or the new one, never half of either.

Work in progress is kept in a hidden folder that its process holds a lock on. The system releases
the lock of a killed process, so the next to write nearby knows what it may clear away.
"""

import errno
import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from mmps.errors import UserError

PathLike = str | os.PathLike[str]

SCRATCH = ".mmps-partial-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_WAIT = 0.2  # seconds, for a process that only looks whether a lock is free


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
        tidy(folder)  # which may be what fills the disk
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(
            f"Cannot write to the folder {folder}: {error.strerror}. Choose another one."
        ) from error
    return folder


@contextmanager
def writing_to(target: PathLike) -> Iterator[None]:
    """Name the place and the fix for a failed write, of which the system names neither."""
    try:
        yield
    except OSError as error:
        if error.errno not in (*_NO_ROOM, errno.EROFS) and SCRATCH not in str(error.filename):
            raise
        fix = "Make room, and run it again" if error.errno in _NO_ROOM else "Choose another place"
        raise UserError(f"Cannot write to {target}: {error.strerror}. {fix}.") from error


@contextmanager
def only_writer(folder: PathLike, refusal: str, name: str = "") -> Iterator[Path]:
    """Keep other runs out of ``folder``, or off its file ``name``. They end with ``refusal``."""
    folder = writable_folder(folder)
    try:
        with _scratch(folder / f"{SCRATCH}run-{name}", folder / name, _WAIT):
            yield folder
    except filelock.Timeout as error:
        raise UserError(refusal) from error


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a hidden path to write to, which replaces ``path`` when the block succeeds."""
    path = Path(path)
    with _staging(path.parent, path) as staged:
        yield staged / path.name
        with (staged / path.name).open("rb+") as file:
            os.fsync(file.fileno())
        (staged / path.name).replace(path)


@contextmanager
def replacing(folder: PathLike, last: str) -> Iterator[Path]:
    """Yield a hidden folder, whose entries replace those of ``folder`` when the block succeeds.

    The file ``last`` vouches for the others: it is never there beside a mix of old and new. If a
    kill comes while they are put in place, the next run that writes in ``folder`` finishes that.
    """
    with _staging(Path(folder), Path(folder)) as staged:
        yield staged
        (staged.parent / "last").mkdir()
        (staged / last).replace(staged.parent / "last" / last)
        staged.replace(staged.parent / "ready")


def tidy(folder: Path) -> None:
    """Clear away what killed runs have left in ``folder``, and keep what they had finished."""
    for scratch in list(folder.glob(f"{SCRATCH}*")):
        with suppress(OSError), _held(scratch, 0):  # its run is alive, or is another user's
            pass


@contextmanager
def _staging(folder: Path, target: Path) -> Iterator[Path]:
    with _scratch(folder / f"{SCRATCH}{secrets.token_hex(8)}", target, -1) as scratch:
        (scratch / "new").mkdir()
        yield scratch / "new"


@contextmanager
def _scratch(scratch: Path, target: Path, wait: float) -> Iterator[Path]:
    tidy(scratch.parent)
    with writing_to(target), _held(scratch, wait):
        yield scratch


@contextmanager
def _held(scratch: Path, wait: float) -> Iterator[None]:
    """Make or take over a scratch folder, and remove it at the end."""
    try:
        with _lock(scratch, wait):
            try:
                yield
            finally:
                if (scratch / "ready").exists():
                    _put_in_place(scratch)
                shutil.rmtree(scratch, ignore_errors=True)
    finally:
        with suppress(OSError):  # it is still there if its lock could not be made or deleted
            scratch.rmdir()


def _lock(scratch: Path, wait: float) -> filelock.AcquireReturnProxy:
    lock = filelock.FileLock(scratch / "lock", wait)
    for _ in range(100):
        with suppress(FileNotFoundError):  # another run removed the folder before it was locked
            return lock.acquire()
    return lock.acquire()


def _put_in_place(scratch: Path) -> None:
    """Move staged entries out. After a kill at any step, this can start again."""
    folder, last = scratch.parent, list(scratch.glob("last/*"))
    for path in last:
        (folder / path.name).unlink(missing_ok=True)
    for path in [*sorted(scratch.glob("ready/*")), *last]:
        if path.is_dir() and os.path.lexists(folder / path.name):
            (folder / path.name).replace(scratch / f"old-{path.name}")
        path.replace(folder / path.name)


def write_arrays(path: PathLike, arrays: Mapping[str, Any]) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def write_json(path: PathLike, data: Any, indent: int | None = 2) -> None:
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(data, indent=indent) + "\n", encoding="utf-8")
