"""Comparing an embedding with everyone in a gallery of indexes, videos and images."""

import heapq
import os
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.search.gallery import Gallery, Limits, absolute, nothing_to_search, readable
from mmps.search.hits import Findings, Hit, SourceName
from mmps.search.query import ImageLike
from sipn.search.frames import Job
from sipn.search.index import Index
from sipn.search.index_file import check_model, damaged, reading, temporary
from sipn.search.indexing import DEFAULT_FPS, fill
from sipn.search.runtime import Runtime
from sipn.search.sources import Source


def compare(
    network: Runtime, query: np.ndarray, gallery: Gallery, limits: Limits, top_k: int
) -> Findings:
    """Return the best sightings. Footage that the gallery holds twice is searched once."""
    indexes = [_opened(network, index, query) for index in gallery.indexes]
    images = gallery.images_within(limits)
    videos = {absolute(path): DEFAULT_FPS for path in gallery.videos if limits.admits(str(path))}
    for source in (source for index in indexes for source in index.changed):
        if source.fps and limits.admits(source.path):
            videos[source.path] = source.fps
        elif limits.admits(source.path) and not limits.timed:
            images[source.path] = source.path
    if images or videos:
        stored = {s.path for i in indexes for s in i.sources if s.complete and s.is_local}
        videos = {path: fps for path, fps in videos.items() if path not in stored}
        images = _without(images, stored)
    if videos:
        with temporary(network.fingerprint, network.dimensions) as file:
            fill(file, network, [Job(*video) for video in videos.items()], limits)
            indexes.append(Index(file, query=query))

    tally = _Tally(top_k)
    for index, sources in zip(indexes, _each_once(indexes, limits), strict=True):
        ranking = index.rank(query, top_k, sources, limits)
        tally.add(ranking.best, len(sources), ranking.boxes, ranking.looks)
        tally.videos |= {source.path: source.time or 0 for source in sources if source.fps}
    for name, pixels in readable(images):
        people = network(pixels)[0]
        scored = zip(people.boxes.tolist(), (people.embeddings @ query).tolist(), strict=True)
        hits = [Hit(name, [round(corner, 2) for corner in box], score) for box, score in scored]
        tally.add([(hit, images[name]) for hit in hits], 1, len(hits), len(hits))
    if not tally.sources:
        if gallery.indexes and not any(index.sources for index in indexes):
            raise UserError(f"The index {os.fspath(gallery.indexes[0])} holds no source. Add one.")
        raise nothing_to_search(limits)

    threshold = network.calibration.threshold(tally.looks) if network.calibration else None
    hits = [hit for hit, _ in tally.best]
    if threshold is not None:
        hits = [replace(hit, match=hit.score > threshold) for hit in hits]
    footage = [_footage(origin) for _, origin in tally.best]
    return Findings(hits, tally.boxes, footage, tally.videos, threshold)


class _Tally:
    """The best hits so far, each with where it came from, and how much has been searched."""

    def __init__(self, top_k: int) -> None:
        self._top_k = top_k
        self.best: list[tuple[Hit, Source | ImageLike]] = []
        self.videos: dict[str, float] = {}
        self.sources = self.boxes = self.looks = 0

    def add(
        self, found: Iterable[tuple[Hit, Source | ImageLike]], sources: int, boxes: int, looks: int
    ) -> None:
        self.best = heapq.nlargest(self._top_k, [*self.best, *found], lambda one: one[0].score)
        self.sources += sources
        self.boxes += boxes
        self.looks += looks


def _opened(network: Runtime, index: PathLike, query: np.ndarray) -> Index:
    if isinstance(index, Index):
        check_model(os.fspath(index), index.model, network.fingerprint)
        return index
    with reading(index) as file:
        check_model(index, file.model, network.fingerprint)
        if file.dimensions != len(query):
            raise damaged(file.name)
        return Index(file, absolute(index), query)


def _without(images: dict[SourceName, ImageLike], stored: set[str]) -> dict[SourceName, ImageLike]:
    kept = {name if isinstance(name, int) else absolute(name): name for name in images}
    return {name: images[name] for path, name in kept.items() if path not in stored}


def _each_once(indexes: list[Index], limits: Limits) -> list[list[Source]]:
    """Choose each index's sources. Of two with one content, the further indexed is taken."""
    admitted = [index.within(limits) for index in indexes]
    if len(indexes) < 2:
        return admitted
    owners: dict[str, tuple[float, int]] = {}
    for number, sources in enumerate(admitted):
        for source in sources:
            claim = (source.time or 0, -number)
            owners[source.digest] = max(owners.get(source.digest, claim), claim)
    return [
        [source for source in sources if owners[source.digest][1] == -number]
        for number, sources in enumerate(admitted)
    ]


def _footage(origin: Source | ImageLike) -> ImageLike | None:
    if isinstance(origin, Source):
        return origin.path if origin.is_intact() else None
    return origin
