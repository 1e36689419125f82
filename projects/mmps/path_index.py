"""Recognising a file by a path that was written elsewhere: longer, shorter, or in another case."""

from collections import defaultdict
from collections.abc import Iterable
from unicodedata import normalize

Parts = tuple[str, ...]


def folded_parts(path: str) -> Parts:
    """Split at either slash, and remove the differences that file systems make in a name."""
    parts = normalize("NFC", path).casefold().replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


class PathIndex:
    """Two paths match if one is the end of the other. Either may lack one of ``suffixes``."""

    def __init__(self, paths: Iterable[str], suffixes: tuple[str, ...]) -> None:
        self._suffixes = suffixes
        self._whole: defaultdict[Parts, list[int]] = defaultdict(list)
        self._ends: defaultdict[Parts, list[int]] = defaultdict(list)
        self._suffix_of = []
        for position, path in enumerate(paths):
            parts, suffix = self._split(path)
            self._suffix_of.append(suffix)
            self._whole[parts].append(position)
            for start in range(1, len(parts)):
                self._ends[parts[start:]].append(position)

    def matches(self, path: str) -> list[int]:
        """Return the positions of the paths that share the most with ``path``."""
        parts, suffix = self._split(path)
        shorter = (self._whole.get(parts[start:]) for start in range(1, len(parts)))
        for found in (self._whole.get(parts), self._ends.get(parts), *shorter):
            if found := [
                n for n in found or () if not suffix or self._suffix_of[n] in (suffix, "")
            ]:
                return found
        return []

    def _split(self, path: str) -> tuple[Parts, str]:
        *folders, name = folded_parts(path) or ("",)
        stem, _, suffix = name.rpartition(".")
        return (
            ((*folders, stem), suffix) if name.endswith(self._suffixes) else ((*folders, name), "")
        )
