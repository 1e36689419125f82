"""What the readers share: checking a dataset's folder, and finding its files."""

from collections.abc import Callable
from pathlib import Path

from mmps.errors import UserError
from mmps.files import folder_contents


def check_layout(root: Path, name: str, layout: dict[str, str], fix: str, images: str) -> None:
    """Refuse a folder that lacks an entry of ``layout``. Scoring does without ``images``."""
    needed = [entry for entry in layout if entry != images]
    missing = [entry for entry in needed if not (root / entry).exists()]
    if not missing:
        return
    found = folder_contents(root) + f" It lacks {', '.join(missing)}." * root.is_dir()
    around = [*root.glob("*/"), *root.resolve().parents[:2]]
    nearby = [folder for folder in around if all((folder / entry).exists() for entry in needed)]
    advice = (
        f"It seems to be in {nearby[0]}: pass that as --data-root."
        if nearby
        else f"{fix}, or pass its folder as --data-root."
    )
    if (root / "train.json").exists() and "train.json" not in layout:
        advice = "It is a converted dataset, which the sipn_custom configs read."
    width = max(map(len, layout)) + 2
    entries = "".join(f"  {entry:<{width}}{content}\n" for entry, content in layout.items())
    raise UserError(f"{name} is expected in {root}, with\n{entries}{found}\n{advice}")


def check_split(name: str, split: str) -> None:
    if split not in ("train", "test"):
        raise UserError(f"{name} has no {split} split of its own. Pass --holdout SHARE.")


def files_by_name(folder: Path) -> Callable[[str], Path]:
    """Return a function that gives the path of a name in ``folder``, in any letter case."""
    files = {path.name.lower(): path for path in folder.glob("*")}
    return lambda name: files.get(name.lower()) or folder / name
