"""Finding the images and videos that annotations name, however they spell the path."""

import functools
from collections import defaultdict
from pathlib import Path, PureWindowsPath
from unicodedata import normalize

from mmps.errors import UserError
from mmps.images import IMAGE_SUFFIXES, find_images
from mmps.video import VIDEO_SUFFIXES

#: Marks a folder that the converter wrote, whose copies are no source's own images.
REPORT_FILE = "conversion.json"
_SUFFIXES = IMAGE_SUFFIXES + VIDEO_SUFFIXES


class MediaFolder:
    """The media for one annotation file: in ``folder`` if given, and otherwise near the file."""

    def __init__(self, annotations: Path, folder: Path | None) -> None:
        self._annotations = annotations
        beside = annotations.absolute().parent
        self.folder = folder or (beside.parent if beside.name.lower() == "annotations" else beside)
        self._bases = [self.folder] if folder else [beside, self.folder]
        self._found: dict[str, Path | None] = {}

    def find(self, name: str) -> Path | None:
        """Return the file at ``name``, or else the one whose path ends most like it.

        Letter case, the kind of slash and a missing suffix make no difference.
        """
        if name not in self._found:
            found = self._find(name.strip())
            self._found[name] = found and found.parent.resolve() / found.name
        return self._found[name]

    @functools.cached_property
    def only_video(self) -> Path | None:
        """The video for annotations that name none: their namesake, or the only one there is."""
        videos = find_images(self.folder, VIDEO_SUFFIXES)
        videos = [path for path in videos if path.stem == self._annotations.stem] or videos
        return videos[0].resolve() if len(videos) == 1 else None

    def _find(self, name: str) -> Path | None:
        for base in self._bases:
            if len(name) < 255 and "\0" not in name and (base / name).is_file():
                return base / name
        parts = _folded(PureWindowsPath(name).parts)
        candidates = self._by_name.get(parts[-1], []) if parts else []
        shared = [_shared_folders(parts, path) for path in candidates]
        best = [path for path, n in zip(candidates, shared, strict=True) if n == max(shared)]
        if len(best) > 1:
            if len(parts) > 1 and not max(shared):
                return None  # they are other folders' frames
            raise UserError(
                f"{self._annotations} names {name}, which could be {best[0]} or {best[1]}. "
                "Give the right folder with --images, or longer paths in the file."
            )
        # A name with a folder may only move to another if no file of its own is there.
        if best and len(parts) > 1 and not max(shared) and parts[-2] in self._folder_names:
            return None
        return best[0] if best else None

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        converted = {report.parent for report in self.folder.rglob(REPORT_FILE)} - {self.folder}
        files = defaultdict(list)
        for path in find_images(self.folder, _SUFFIXES):
            if converted.isdisjoint(path.parents):
                for name in _folded((path.name, path.stem)):
                    files[name].append(path)
        return files

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        return set(_folded(tuple({p.parent.name for ps in self._by_name.values() for p in ps})))


def _folded(parts: tuple[str, ...]) -> list[str]:
    return [normalize("NFC", part).casefold() for part in parts]


def _shared_folders(parts: list[str], path: Path) -> int:
    """Count the folders, from the innermost out, that a written path and a real one share."""
    count = 0
    for written, real in zip(parts[-2::-1], _folded(path.parts[-2::-1]), strict=False):
        if written != real:
            break
        count += 1
    return count
