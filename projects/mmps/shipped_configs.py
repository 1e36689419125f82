"""The configs that come with mmps, by name. Importing this needs no toolbox."""

import difflib
import importlib.util
import itertools
import re
from pathlib import Path

from mmps.errors import UserError
from mmps.files import PathLike


def shipped_folder() -> Path:
    spec = importlib.util.find_spec("mmps_configs")
    if spec is None or spec.origin is None:
        raise UserError("mmps's configs are not installed. In its checkout, run: pip install .")
    return Path(spec.origin).parent


def shipped_configs() -> dict[str, Path]:
    """Return every whole config by its name, such as ``examples/detr``, the main ones first."""
    folder = shipped_folder()
    paths = [*sorted(folder.glob("[!_]*.py")), *sorted(folder.glob("[!_]*/*.py"))]
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in paths}


def find_config(given: PathLike) -> Path:
    """Return the file of this name, with or without ``.py``, or else the shipped config."""
    name = Path(given).as_posix().removesuffix(".py")
    for path in (Path(given), Path(f"{name}.py")):
        if path.is_file():
            return path
    shipped = shipped_configs()
    if name in shipped:
        return shipped[name]
    # A path that is not there is only ever suggested: it may be the user's own, changed copy.
    by_stem = {path.stem: name for name, path in shipped.items()}
    close = difflib.get_close_matches(Path(name).name.lower(), by_stem, n=1)
    hint = f" Did you mean {by_stem[close[0]]}?" if close else ""
    raise UserError(f"There is no config {given}.{hint} `mmps configs` lists the shipped ones.")


def summary(config: Path) -> str:
    """Return the first sentence of the comment that a config opens with."""
    lines = config.read_text(encoding="utf-8").splitlines()
    comment = itertools.takewhile(lambda line: line.startswith("#"), lines)
    return re.split(r"(?<=\.) ", " ".join(line.lstrip("# ") for line in comment))[0]
