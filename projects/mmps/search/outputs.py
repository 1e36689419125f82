"""The files that a search leaves in its folder."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from mmps.errors import UserError
from mmps.files import PathLike, writable_folder

HITS_FILE, HITS_TABLE, HITS_PICTURE = "hits.json", "hits.csv", "hits.png"
REPORT_FILE, CHOICES_PICTURE = "report.html", "choices.png"
_RESULTS = (HITS_FILE, HITS_TABLE, HITS_PICTURE, REPORT_FILE)  # the first vouches for the rest
_PREVIOUS = ".mmps-previous"
# These names are common enough to be the user's own. Ours have this near their start.
_MARKS = {
    HITS_FILE: rb'^\[\s*(\]|\{\s*"source")',
    HITS_TABLE: rb'"rank","source","frame"',
    REPORT_FILE: rb"<title>Person search</title>",
}


def start_results(folder: PathLike) -> Path:
    """Move the last search's results aside, so that they never pass for this one's if it fails."""
    folder = writable_folder(folder)
    for name, mark in _MARKS.items():
        with suppress(FileNotFoundError), (folder / name).open("rb") as file:
            if not re.search(mark, file.read(1024)):
                raise UserError(
                    f"{folder / name} is not from a search, and would be replaced. "
                    "Move it, or choose another folder."
                )
    if any((place / HITS_FILE).exists() for place in (folder, folder / _PREVIOUS)):
        for name in _RESULTS:
            with suppress(FileNotFoundError):
                (folder / name).replace(writable_folder(folder / _PREVIOUS) / name)
    return folder


def forget_previous(folder: Path) -> None:
    shutil.rmtree(folder / _PREVIOUS, ignore_errors=True)
    (folder / CHOICES_PICTURE).unlink(missing_ok=True)
