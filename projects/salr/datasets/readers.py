"""Readers for folders of crops. All give the same records."""

import re
from dataclasses import dataclass
from pathlib import Path

from mmps.errors import UserError
from mmps.files import PathLike, folder_contents
from mmps.images import find_images


@dataclass(frozen=True)
class CropFile:
    path: Path
    person: str
    camera: str


def read_viper(root: PathLike) -> list[CropFile]:
    """Read VIPeR, whose numbers have gaps and pair the two cameras."""
    return _two_cameras(Path(root), "VIPeR", r"(\d+)_.*", "NNN_angle.bmp")


def read_prid450s(root: PathLike) -> list[CropFile]:
    """Read PRID450S, leaving out the masks that lie beside its images."""
    return _two_cameras(Path(root), "PRID450S", r"img_(\d+)", "img_NNNN.png")


def read_caviar(root: PathLike) -> list[CropFile]:
    """Read CAVIAR4REID: a person's images 1 to 10 are from one camera, and the rest the other."""
    root = Path(root)
    folder = _subfolder(root, "CAVIARa") or root
    crops = [
        CropFile(path, _person(match[1]), "first" if int(match[2]) <= 10 else "second")
        for path, match in _named(folder, r"(\d{4})(\d{3})")
    ]
    if not crops:
        raise _misplaced(root, "CAVIAR4REID", "CAVIARa/PPPPNNN.jpg", "CAVIARa")
    return crops


def read_crop_folders(root: PathLike) -> list[CropFile]:
    """Read ``CAMERA/PERSON/*.jpg``, or ``CAMERA/PERSON_*.jpg``. One name is one person."""
    root, crops = Path(root), []
    for path in find_images(root) if root.is_dir() else []:
        camera, *below = path.relative_to(root).parts
        if below:
            name = below[0] if len(below) > 1 else _prefix(path.stem)
            crops.append(CropFile(path, _person(name), camera))
    if len({crop.camera for crop in crops}) < 2:
        layout = (
            "a folder for each of two or more cameras: CAMERA/PERSON/*.jpg or CAMERA/PERSON_*.jpg"
        )
        raise _misplaced(root, "A dataset of crops", layout, None)
    return crops


def _two_cameras(root: Path, dataset: str, pattern: str, example: str) -> list[CropFile]:
    crops = []
    for camera in ("cam_a", "cam_b"):
        folder = _subfolder(root, camera)
        found = _named(folder, pattern) if folder else []
        if not found:
            raise _misplaced(root, dataset, f"cam_a/{example} and cam_b/{example}", "cam_a")
        crops += [CropFile(path, _person(match[1]), camera) for path, match in found]
    return crops


def _subfolder(root: Path, name: str) -> Path | None:
    return next((p for p in root.glob("*/") if p.name.lower() == name.lower()), None)


def _named(folder: Path, pattern: str) -> list[tuple[Path, re.Match[str]]]:
    paths = [p for p in find_images(folder) if p.parent == folder] if folder.is_dir() else []
    return [(p, match) for p in paths if (match := re.fullmatch(pattern, p.stem.lower()))]


def _prefix(stem: str) -> str:
    """Return 0042 for 0042_c1_7, and ann_lee for ann_lee_7."""
    first = stem.partition("_")[0]
    return first if re.search(r"\d", first) else stem.rpartition("_")[0] or stem


def _person(name: str) -> str:
    """Make 007 and 7 one person, in numerical order, and letter case irrelevant."""
    name = name.strip().lower()
    return f"{int(name):09d}" if name.isdecimal() else name


def _misplaced(root: Path, dataset: str, layout: str, landmark: str | None) -> UserError:
    fix = "Put it there, or pass its folder as --data-root."
    if landmark and (
        nearby := [*root.glob(f"*/{landmark}"), *root.resolve().parent.glob(landmark)]
    ):
        fix = f"It seems to be in {nearby[0].parent}: pass that as --data-root."
    return UserError(
        f"{dataset} is expected in {root}, with {layout}.\n{folder_contents(root)}\n{fix}"
    )
