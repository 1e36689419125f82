"""Finding the images and videos that annotations name, however they spell the path."""

import functools
import os
from pathlib import Path

from mmps.errors import UserError
from mmps.images import IMAGE_SUFFIXES, find_images
from mmps.path_index import Parts, PathIndex, folded_parts
from mmps.video import VIDEO_SUFFIXES

#: Marks a folder that the converter wrote, whose copies are no source's own images.
REPORT_FILE = "conversion.json"
_SUFFIXES = IMAGE_SUFFIXES + VIDEO_SUFFIXES


class MediaFolder:
    """The media for one annotation file: in ``folder`` if given, and otherwise near the file."""

    def __init__(self, annotations: Path, folder: Path | None) -> None:
        self._annotations = annotations
        beside = annotations.parent.resolve()
        near = beside.parent if beside.name.lower() == "annotations" else beside
        self.folder = folder.resolve() if folder else near
        self._bases = [self.folder] if folder else [beside, near]
        self._found: dict[tuple[str, str], Path | None] = {}
        self._names: dict[Path, Parts] = {}

    def find(self, name: str, video: str = "") -> Path | None:
        """Return the file at ``name``, or else the one whose path in the folder matches it.

        If a folder is called ``video``, the file has to be in it.
        """
        if (name, video) not in self._found:
            found = self._at(name.strip(), video) or self._matching(name.strip(), video)
            self._found[name, video] = found and self._claimed(found, f"{video}/{name.strip()}")
        return self._found[name, video]

    @functools.cached_property
    def only_video(self) -> Path | None:
        """The video for annotations that name none: their namesake, or the only one there is."""
        videos = find_images(self.folder, VIDEO_SUFFIXES)
        videos = [path for path in videos if path.stem == self._annotations.stem] or videos
        return videos[0] if len(videos) == 1 else None

    def _at(self, name: str, video: str) -> Path | None:
        # Unlike pathlib's, this test does not raise on a name that no file could have.
        return next(filter(os.path.isfile, (base / video / name for base in self._bases)), None)

    def _matching(self, name: str, video: str) -> Path | None:
        found = [self._files[n] for n in self._index.matches(name)]
        if video and (title := folded_parts(video)[-1:]) and title[0] in self._folder_names:
            found = [path for path in found if title[0] in folded_parts(path)]
        if len(found) > 1:
            raise UserError(
                f"{self._annotations} names {name}, which could be {found[0]} or {found[1]}. "
                "Give the right folder with --images, or longer paths in the file."
            )
        return self.folder / found[0] if found else None

    def _claimed(self, path: Path, name: str) -> Path:
        path, parts = path.parent.resolve() / path.name, folded_parts(name)
        first = self._names.setdefault(path, parts)
        if any(a != b for a, b in zip(parts[-2::-1], first[-2::-1], strict=False)):
            raise UserError(
                f"{self._annotations} names both {'/'.join(first)} and {'/'.join(parts)}, and only "
                f"{path} fits them. Give --images the folder that holds every video's folder."
            )
        return path

    @functools.cached_property
    def _files(self) -> list[str]:
        converted = {report.parent for report in self.folder.rglob(REPORT_FILE)} - {self.folder}
        paths = find_images(self.folder, _SUFFIXES)
        return [str(p.relative_to(self.folder)) for p in paths if converted.isdisjoint(p.parents)]

    @functools.cached_property
    def _index(self) -> PathIndex:
        return PathIndex(self._files, _SUFFIXES)

    @functools.cached_property
    def _folder_names(self) -> set[str]:
        return {folder for path in self._files for folder in folded_parts(path)[:-1]}
