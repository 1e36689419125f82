"""A search's results, and ``hits.json``."""

from dataclasses import asdict, dataclass, field

from mmps.files import PathLike, write_json


@dataclass(frozen=True)
class Hit:
    """A person in the gallery.

    Attributes:
        source: The image's path or, for an array, its position in the gallery.
        frame, time: None for a still image.
        box: x1, y1, x2, y2, in the image's own pixels.
        score: The likeness to the query. Higher is more alike, and 1 is the most.
        match: None, since the model has no calibration: hits are only a ranking.
    """

    source: str | int
    frame: int | None = field(default=None, kw_only=True)
    time: float | None = field(default=None, kw_only=True)
    box: list[float]
    score: float
    match: bool | None = None


def write_hits(path: PathLike, hits: list[Hit]) -> None:
    write_json(path, [asdict(hit) for hit in hits])
