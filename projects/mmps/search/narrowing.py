"""Narrowing a search by source and by time."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.search.hits import SourceName
from mmps.search.times import clock, parse_time


@dataclass(frozen=True)
class Limits:
    """Narrows a search to some sources, and to a stretch of each video in seconds."""

    sources: tuple[str, ...] = ()
    start: float = 0
    end: float = np.inf
    timed: bool = False  # which leaves still images out

    @classmethod
    def of(
        cls,
        sources: PathLike | Iterable[PathLike] | None,
        start: float | str | None,
        end: float | str | None,
    ) -> "Limits":
        first = 0 if start is None else parse_time(start)
        last = np.inf if end is None else parse_time(end)
        if first > last:
            raise UserError(f"The search would start at {clock(first)}, after its end. Swap them.")
        names = () if sources is None else tuple(map(os.fspath, as_list(sources)))
        if sources is not None and not (names and all(names)):
            raise UserError("A source to search is empty. Give a file, a folder or a pattern.")
        return cls(names, first, last, start is not None or end is not None)

    def admits(self, source: SourceName) -> bool:
        """Say whether a source is among those named."""
        return not self.sources or any(_is_named(source, name) for name in self.sources)

    def check_names(self, sources: Sequence[SourceName]) -> None:
        for name in self.sources:
            if not any(_is_named(source, name) for source in sources):
                raise UserError(f"The gallery holds nothing called {name}. Correct --source.")


def _is_named(source: SourceName, name: str) -> bool:
    """A name is any run of a path's folders and file, or a pattern for its end."""
    path, place = absolute(str(source)), absolute(name)
    if is_within(path, [place]) or f"{os.sep}{os.path.normpath(name)}{os.sep}" in path + os.sep:
        return True
    return any(sign in name for sign in "*?[") and any(map(Path(path).match, (name, place)))


def nothing_to_search(limits: Limits) -> UserError:
    if limits.timed:
        return UserError(
            "Nothing readable in the gallery is within the limits. Give a time that a video "
            "reaches. Still images have no time, so --start and --end leave them out."
        )
    return UserError("No image in the gallery can be read, and no video. Give other files.")


def as_list(items: object) -> list:
    """Return several paths or images as a list, and one as a list of one."""
    one = isinstance(items, str) or getattr(items, "ndim", 4) < 4
    return list(items) if isinstance(items, Iterable) and not one else [items]


def absolute(path: PathLike) -> str:
    return os.path.abspath(path)  # noqa: PTH100  (a link keeps the name that its user knows)


def is_within(path: str, places: list[str]) -> bool:
    """Say whether an absolute path is one of ``places``, or is inside one."""
    return any(path == place or path.startswith(place.rstrip(os.sep) + os.sep) for place in places)
