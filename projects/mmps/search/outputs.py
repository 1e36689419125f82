"""The files that a search leaves in its folder."""

from contextlib import suppress
from pathlib import Path

from mmps.files import PathLike, writable_folder

HITS_FILE, HITS_TABLE, HITS_PICTURE = "hits.json", "hits.csv", "hits.png"
REPORT_FILE, CHOICES_PICTURE = "report.html", "choices.png"
_RESULTS = (HITS_FILE, HITS_TABLE, HITS_PICTURE, REPORT_FILE)
_PREVIOUS = "previous"


def start_results(folder: PathLike) -> Path:
    """Move the last search's results aside, so that they never pass for this one's if it fails."""
    folder = writable_folder(folder)
    for name in _RESULTS if (folder / HITS_FILE).exists() else ():
        if (folder / name).exists():
            (folder / name).replace(writable_folder(folder / _PREVIOUS) / name)
    return folder


def forget_previous(folder: Path) -> None:
    for name in _RESULTS:
        (folder / _PREVIOUS / name).unlink(missing_ok=True)
    with suppress(OSError):  # it is absent, or holds files that are not ours
        (folder / _PREVIOUS).rmdir()
