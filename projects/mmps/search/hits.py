"""A search's results, and their JSON and CSV."""

import csv
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike, atomic_path, write_json
from mmps.search.query import ImageLike, pixels_of
from mmps.tables import spreadsheet_text
from mmps.video import frames_at

SourceName = str | int

_COLUMNS = ("source", "frame", "time", "start", "end", "x1", "y1", "x2", "y2", "score", "match")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hit:
    """A person in a still image, or one sighting of a person in a video.

    Attributes:
        source: The file's path or, for an array, its position in the gallery.
        frame, time: The sighting's best frame, counted from 0, and that frame's time in seconds.
        box: x1, y1, x2, y2 in that frame, in its own upright pixels.
        score: The likeness to the query. Higher is more alike, and 1 is the most.
        match: Whether the score passes the model's threshold, or None if it has none.
        start, end: The times of the sighting's first and last frames.
        index: The index that the hit came from, if any.

    A still image has None for its frame and times.
    """

    source: SourceName
    frame: int | None = field(default=None, kw_only=True)
    time: float | None = field(default=None, kw_only=True)
    box: list[float]
    score: float
    match: bool | None = None
    start: float | None = field(default=None, kw_only=True)
    end: float | None = field(default=None, kw_only=True)
    index: str | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Findings:
    """The hits, best first, and what a report needs beside them.

    Attributes:
        people: How many boxes were compared with the query.
        footage: Where each hit can be seen, or None where its file is gone or has changed.
        videos: The seconds that were searched in each video.
        threshold: The least score of a match in a gallery of this size.
    """

    hits: list[Hit]
    people: int
    footage: list[ImageLike | None]
    videos: dict[str, float] = field(default_factory=dict)
    threshold: float | None = None


def frames_of(findings: Findings, places: Iterable[int]) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the place and the image of each of these hits that can still be seen, in any order."""
    videos: dict[PathLike, list[tuple[float, int]]] = {}
    for place in places:
        time, footage = findings.hits[place].time, findings.footage[place]
        if time is not None and isinstance(footage, str | os.PathLike):
            videos.setdefault(footage, []).append((time, place))
        elif footage is not None:
            with _shown_if_readable():
                yield place, pixels_of(footage)
    for video, moments in videos.items():
        times, own = zip(*sorted(moments), strict=True)
        with _shown_if_readable():
            yield from zip(own, frames_at(video, times), strict=True)


@contextmanager
def _shown_if_readable() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        logger.warning(f"{error} A hit in it cannot be shown.")


def verdict(hits: list[Hit]) -> str:
    """Say in a sentence or two how far the hits can be trusted."""
    if not hits:
        return "Nobody was found in the gallery."
    if hits[0].match is None:
        return (
            "These scores have no calibration, so the hits are only a ranking by likeness. "
            "The person may be in none of them."
        )
    if matches := sum(bool(hit.match) for hit in hits):
        return f"{matches} of {len(hits)} hits {'is a match' if matches == 1 else 'are matches'}."
    return "No match. These are the most alike, and a poor view of the person may be among them."


def printable(source: SourceName) -> str:
    """Return a file's name with what a terminal would obey, or could not show, escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(source))


def write_hits(path: PathLike, hits: list[Hit]) -> None:
    write_json(path, [asdict(hit) for hit in hits])


def write_csv(path: PathLike, hits: list[Hit]) -> None:
    # With no byte order mark, Excel misreads every name that is not ASCII.
    with (
        atomic_path(path) as partial,
        partial.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(["rank", *_COLUMNS, "index"])
        for rank, hit in enumerate(hits, start=1):
            when = (hit.frame, hit.time, hit.start, hit.end)
            row = (rank, hit.source, *when, *hit.box, round(hit.score, 4), hit.match, hit.index)
            table.writerow(
                spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row
            )
