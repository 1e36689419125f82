"""The files in an index, and whether they are still what was indexed."""

import functools
import os
import re
import socket
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mmps.errors import UserError
from mmps.files import content_digest
from mmps.search.narrowing import absolute
from mmps.video import is_video

#: Any number in a name. One that follows a word for a camera, as in cam-1_0007, is captured.
_NUMBER = re.compile(r"((?<![a-z])(?:c|cam|camera|cctv|ch|channel)[-_ ]?\d{1,3}(?!\d))|\d+", re.I)


class Source(NamedTuple):
    """A row of the index's ``sources``, which docs/formats.md describes."""

    path: str
    host: str
    size: int
    modified: int
    digest: str
    fps: float | None
    frame: int | None = None
    time: float | None = None
    complete: bool = False
    id: int | None = None

    @property
    def is_video(self) -> bool:
        return self.fps is not None

    @property
    def is_local(self) -> bool:
        return self.host == socket.gethostname()

    def seen_here(self) -> "Source":
        """Note an intact file's present host and time, to save reading it again."""
        return self._replace(host=socket.gethostname(), modified=Path(self.path).stat().st_mtime_ns)

    def needs_reading(self) -> bool:
        """Say whether only the file's content can tell if it is intact."""
        with suppress(OSError, ValueError):
            found = Path(self.path).stat()
            return found.st_size == self.size and found.st_mtime_ns != self.modified
        return False

    def is_intact(self) -> bool | None:
        """Say whether the file at ``path`` is the one that was indexed. None: there is none."""
        try:
            found = os.stat(self.path)  # noqa: PTH116  (an index may have a million of these)
            if not stat.S_ISREG(found.st_mode):
                return None
            # Copying a file changes its time, and only then is its content read.
            return found.st_size == self.size and (
                found.st_mtime_ns == self.modified or _digest(self.path, found) == self.digest
            )
        except (OSError, ValueError):
            return None


def camera_of(source: object) -> str:
    """Name a camera: a video has its own, numbered images in a folder share one, and arrays one."""
    return place_of(source)[0]


def place_of(source: object) -> tuple[str, list[int], str]:
    """Return a key that sorts files by camera, and a camera's images with 9 before 10."""
    if not isinstance(source, str | os.PathLike):
        return "", [], ""
    if is_video(path := absolute(source)):
        return path, [], path
    folder, name = os.path.split(path)
    stem = name.rpartition(".")[0]
    numbers = [int(digits) for digits in re.findall(r"\d+", stem)]
    pattern = _NUMBER.sub(lambda match: (len(numbers) > 1 and match[1]) or "*", stem)
    return folder + os.sep + pattern, numbers, path


def describe_source(path: str, fps: float | None) -> Source:
    try:
        found = Path(path).stat()
        digest = _digest(path, found)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    return Source(path, socket.gethostname(), found.st_size, found.st_mtime_ns, digest, fps)


def _digest(path: str, found: os.stat_result) -> str:
    return _digest_of_version(path, found.st_ino, found.st_size, found.st_ctime_ns)


@functools.lru_cache(256)  # each hit asks after its file, which may take minutes to read
def _digest_of_version(path: str, *version: int) -> str:
    return content_digest(Path(path)).hex()
