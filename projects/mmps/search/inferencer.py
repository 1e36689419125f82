"""Finding a person in paths and arrays. A method supplies the comparison."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.search.gallery import Gallery, find_gallery
from mmps.search.hits import Findings, Hit
from mmps.search.narrowing import Limits
from mmps.search.outputs import start_results
from mmps.search.query import ImageLike, Picture, Query, as_queries, checked_box
from mmps.search.report import write_results


class Inferencer(ABC):
    """Searches footage. An image is a path, or a BGR array as OpenCV reads."""

    def __call__(
        self,
        query: ImageLike | Query | Sequence[ImageLike | Query],
        gallery: ImageLike | Iterable[ImageLike],
        box: Sequence[float] | None = None,
        top_k: int = 10,
        out_dir: PathLike | None = None,
        *,
        at: float | str | None = None,
        sources: PathLike | Iterable[PathLike] | None = None,
        start: float | str | None = None,
        end: float | str | None = None,
    ) -> list[Hit]:
        """Return the ``top_k`` sightings in ``gallery`` that look most like the query, best first.

        Args:
            query: A frame, a tight crop or a video; or a list of pictures of one person.
            gallery: Images, videos, folders of them, indexes, or arrays.
            box, at: As in ``Query``.
            out_dir: Where to write the hits and their report.
            sources: Search only these files, folders, file names or patterns.
            start, end: Search only this stretch of each video.
        """
        folder = None if out_dir is None else start_results(out_dir)
        if top_k < 1:
            raise UserError(f"top_k is {top_k}. Ask for 1 hit or more.")
        limits, found = Limits.of(sources, start, end), find_gallery(gallery)
        queries, pictures = as_queries(query, box, at), []
        for number, one in enumerate(queries, start=1):
            try:
                pictures.append(self._picture(one, folder))
            except UserError as error:
                if len(queries) == 1:
                    raise
                raise UserError(f"Query {number} of {len(queries)}: {error}") from error
        findings = self._find(pictures, [one.image for one in queries], found, limits, top_k)
        if folder is not None:
            write_results(folder, pictures, findings)
        return findings.hits

    def _picture(self, query: Query, folder: Path | None) -> Picture:
        pixels = query.pixels()
        box = self._only_person(pixels, folder) if query.box is None else query.box
        return pixels, checked_box(box, pixels).tolist()

    @abstractmethod
    def _only_person(self, image: np.ndarray, folder: Path | None) -> list[float]:
        """Return the box of the person in a query that came with none."""

    @abstractmethod
    def _find(
        self,
        pictures: list[Picture],
        origins: list[ImageLike],
        gallery: Gallery,
        limits: Limits,
        top_k: int,
    ) -> Findings:
        """Score everyone in the gallery by their mean likeness to the pictures from ``origins``."""
