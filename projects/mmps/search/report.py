"""Writing a search's results, among them one HTML page that needs no other file."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image

from mmps.files import replacing
from mmps.search import outputs
from mmps.search.hits import Findings, Hit, frames_of, verdict, write_csv, write_hits
from mmps.search.pictures import HIT_COLOUR, QUERY_COLOUR, close_up, draw_hits, scene
from mmps.search.query import Picture
from mmps.search.times import clock

_ON_THE_PAGE, _ON_THE_SHEET = 50, 20  # hits that get a picture
_EMPTY_TIMELINES = 20  # videos with no hit that get a timeline


class View(NamedTuple):
    """A person up close and, unless they fill it, in their whole frame."""

    close_up: Image.Image
    scene: Image.Image | None


def write_results(folder: Path, queries: list[Picture], findings: Findings) -> None:
    hits = findings.hits
    asked = [_view(*picture, QUERY_COLOUR) for picture in queries]
    views: list[View | None] = [None] * len(hits[:_ON_THE_PAGE])
    for place, image in frames_of(findings, range(len(views))):
        box = np.clip(hits[place].box, 0, image.shape[1::-1] * 2)  # an index could hold any
        views[place] = _view(image, box.tolist(), HIT_COLOUR)
    tiles = [
        (view and view.close_up, _caption(rank, hit))
        for rank, (hit, view) in enumerate(zip(hits[:_ON_THE_SHEET], views, strict=False), start=1)
    ]
    page = _page(asked, views, findings)
    with replacing(folder, outputs.HITS_FILE) as staged:
        draw_hits(staged / outputs.HITS_PICTURE, (asked[0].close_up, "query"), tiles)
        write_csv(staged / outputs.HITS_TABLE, hits)
        (staged / outputs.REPORT_FILE).write_text(page, "utf-8", "backslashreplace")
        write_hits(staged / outputs.HITS_FILE, hits)
    outputs.forget_previous(folder)


def _view(image: np.ndarray, box: Sequence[float], colour: str) -> View:
    is_crop = list(box) == [0, 0, *image.shape[1::-1]]
    return View(close_up(image, box, colour), None if is_crop else scene(image, box, colour))


def _caption(rank: int, hit: Hit) -> str:
    when = "" if hit.time is None else f"  {clock(hit.time, 1)}"
    return f"{rank}.  {hit.score:.2f}{when}\n{Path(str(hit.source)).name}"


def _page(queries: list[View], views: list[View | None], findings: Findings) -> str:
    ranked = list(enumerate(findings.hits, start=1))
    timelines: dict[str, list[tuple[int, Hit]]] = {}
    for rank, hit in ranked:
        if hit.time is not None:
            timelines.setdefault(str(hit.source), []).append((rank, hit))
    empty = [video for video in findings.videos if video not in timelines]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"clock": clock, "embedded": _embedded}
    return templates.get_template("report.html").render(
        findings=findings,
        verdict=verdict(findings.hits),
        queries=queries,
        ranked=ranked,
        views=views,
        timelines=timelines | {video: [] for video in empty[:_EMPTY_TIMELINES]},
        unlisted=len(empty[_EMPTY_TIMELINES:]),
    )


def _embedded(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
