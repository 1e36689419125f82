"""The reader for CUHK-SYSU's folder layout, and for its published galleries."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from sipn.boxes import corners
from sipn.datasets.layout import check_layout, check_split, files_by_name
from sipn.datasets.matlab import read_mat
from sipn.datasets.records import (
    STANDARD_LIST,
    UNLABELLED,
    Dropped,
    ListedQuery,
    People,
    Scene,
    check_box_count,
    person_key,
)

LAYOUT = {
    "Image/SSM": "s1.jpg, ...",
    "annotation/Images.mat": "every box",
    "annotation/pool.mat": "the test images' names",
    "annotation/test/train_test/Train.mat": "the training people, beside TestG50.mat, ...",
}
_SUBSETS = {"occlusion": ("Occlusion", "Occlusion1"), "low-resolution": ("Resolution", "Test_Size")}

Box = tuple[float, ...]
Labels = dict[str, dict[Box, int]]  # image name -> box -> key


def read_cuhk_sysu(
    root: PathLike, split: str, source: str | None = None, dropped: Dropped | None = None
) -> list[Scene]:
    """Read the annotations of the ``train`` or ``test`` images.

    ``source`` names the numbering of people. The default is made from the images' names.
    """
    root, dropped = Path(root), Dropped() if dropped is None else dropped
    check_layout(root, "CUHK-SYSU", LAYOUT, "Unpack the dataset there", images="Image/SSM")
    check_split("CUHK-SYSU", split)
    with _records(root / "annotation/pool.mat", "pool") as cells:
        pool = {_text(cell) for cell in cells}
    with _records(root / "annotation/Images.mat", "Img") as images:
        boxes = {_text(image[0]): [_box(box[0]) for box in image[2].ravel()] for image in images}
    for name, marked in boxes.items():
        check_box_count(len(marked), root / "annotation/Images.mat", name)
    if unknown := sorted(pool - boxes.keys()):
        raise UserError(f"{unknown[0]} is in pool.mat but not Images.mat. Unpack {root} again.")
    source = source or hashlib.sha256(repr(sorted(boxes)).encode()).hexdigest()

    names = sorted(pool if split == "test" else boxes.keys() - pool)
    lists = PublishedLists(root, source) if split == "test" else None
    labels, queries = lists.people(names) if lists else (_training_people(root, source), {})
    image_of, scenes = files_by_name(root / "Image/SSM"), []
    for name in names:
        # An id attaches to the first box with equal numbers.
        unattached = labels.get(name, {})
        keys = [unattached.pop(box, UNLABELLED) for box in boxes[name]]
        dropped["ids whose box is not in Images.mat"] += len(unattached)
        asked = queries.get(name, {})
        people = _people(boxes[name], keys), _people(list(asked), list(asked.values()))
        scenes.append(Scene(name, image_of(name), None, *people, lists=lists).clipped(dropped))
    if not any(len(scene.people) for scene in scenes):
        raise UserError(f"The {split} images of {root} hold no box. Check its annotation folder.")
    return scenes


@dataclass(frozen=True)
class PublishedLists:
    """The galleries in ``TestG*.mat`` and in the two subsets' files."""

    root: Path
    source: str

    def read(self, gallery: int | str, images: list[str]) -> list[ListedQuery]:
        files = self._files()
        sizes = [name for name in files if isinstance(name, int)]
        if not sizes:
            raise UserError(f"{self.root} has no TestG50.mat or longer list. Unpack it again.")
        if (name := min(sizes) if gallery == "whole" else gallery) not in files:
            raise UserError(
                f"{self.root} has no published list for the protocol {gallery}. "
                f"Use one of {', '.join(map(str, files))} or whole."
            )
        path, variable = files[name]
        return _read_lists(path, variable, self.source, tuple(images), path.stat().st_mtime_ns)

    def people(self, images: list[str]) -> tuple[Labels, Labels]:
        """Return the labelled boxes and the queries. The sizes share both; a subset may add."""
        labels: Labels = defaultdict(dict)
        queries: Labels = defaultdict(dict)
        files = self._files()
        usual = STANDARD_LIST if STANDARD_LIST in files else "whole"  # which scoring then reuses
        for gallery in [usual, *(name for name in files if name in _SUBSETS)]:
            for query in self.read(gallery, images):
                queries[query.image][tuple(query.box)] = query.key
                for image, box in [(query.image, query.box), *query.sightings]:
                    labels[image].setdefault(tuple(box), query.key)
        return labels, queries

    def _files(self) -> dict[int | str, tuple[Path, str]]:
        folder = self.root / "annotation/test"
        sized = {path.stem[5:]: path for path in folder.glob("train_test/TestG*.mat")}
        files: dict[int | str, tuple[Path, str]] = {
            size: (sized[str(size)], f"TestG{size}")
            for size in sorted(map(int, filter(str.isdecimal, sized)))
        }
        for name, (stem, variable) in _SUBSETS.items():
            if (path := folder / f"subset/{stem}.mat").exists():
                files[name] = path, variable
        return files


@functools.lru_cache(4)  # a run asks before it starts, and again when it scores
def _read_lists(
    path: Path, variable: str, source: str, images: tuple[str, ...], modified: int
) -> list[ListedQuery]:
    index, queries = {name: row for row, name in enumerate(images)}, []
    with _records(path, variable) as records:
        for record in records:
            query, gallery = record["Query"].ravel()[0], record["Gallery"].ravel()
            image, names = _text(query["imname"]), [name.item() for name in gallery["imname"]]
            if unknown := sorted({image, *names} - index.keys()):
                raise UserError(f"{path} lists {unknown[0]}, which is not in pool.mat.")
            entries = list(zip(names, gallery["idlocate"], strict=True))
            queries.append(
                ListedQuery(
                    image,
                    np.array(_box(query["idlocate"])),
                    person_key(source, _text(query["idname"])),
                    np.array([index[name] for name in names], dtype=np.int32),
                    [(name, np.array(_box(box))) for name, box in entries if box.size],
                )
            )
    return queries


def _training_people(root: Path, source: str) -> Labels:
    labels: Labels = defaultdict(dict)
    with _records(root / "annotation/test/train_test/Train.mat", "Train") as cells:
        for cell in cells:
            name, _, sightings = tuple(cell.ravel()[0])[:3]
            key = person_key(source, _text(name))
            for sighting in sightings.ravel():
                labels[_text(sighting[0])].setdefault(_box(sighting[1]), key)
    return labels


@contextmanager
def _records(path: Path, variable: str) -> Iterator[np.ndarray]:
    """Yield a variable's records, and name the file if they turn out to be of another shape."""
    try:
        yield read_mat(path, variable).ravel()
    except UserError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} is not laid out as CUHK-SYSU's. Unpack it again.") from error


def _text(cell: np.ndarray) -> str:
    if cell.dtype.kind != "U" or not cell.item().isprintable() or len(cell.item()) > 200:
        raise TypeError("not a name")
    return cell.item()


def _box(cell: np.ndarray) -> Box:
    if cell.dtype.kind not in "iuf":
        raise TypeError("not a box")
    return tuple(corners(cell).reshape(4).tolist())


def _people(boxes: list[Box], keys: list[int]) -> People:
    return People(np.reshape(boxes, (-1, 4)), np.array(keys, dtype=np.int64))
