"""Comparing an embedding with everyone in a gallery of indexes, videos and images."""

import heapq
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.search.gallery import Gallery, readable
from mmps.search.hits import Findings, Hit, SourceName
from mmps.search.narrowing import Limits, absolute, nothing_to_search
from mmps.search.query import ImageLike
from sipn.adaptation.whitening import MOST_PEOPLE, Adaptation
from sipn.evaluation.predictions import Detections
from sipn.search.adapting import learned_from_gallery, read_footage, shared
from sipn.search.frames import Job
from sipn.search.index import Index, Ranking
from sipn.search.index_file import check_model, reading, temporary
from sipn.search.indexing import DEFAULT_FPS, fill
from sipn.search.likeness import Likeness
from sipn.search.runtime import Runtime
from sipn.search.sources import Source, camera_of, describe_source


def compare(
    network: Runtime,
    queries: tuple[np.ndarray, np.ndarray],
    gallery: Gallery,
    limits: Limits,
    top_k: int,
    adapt: bool | None = None,
) -> Findings:
    """Return the best sightings. What one index holds is not searched again elsewhere.

    Args:
        queries: The embeddings of one person, and the camera of each.
        adapt: Whether to adapt. None leaves it to the indexes or, with none, to the model.
    """
    adapts, adaptation = _adaptation_of(network, gallery.indexes, queries[0].shape[1])
    adapts = adapts if adapt is None else adapt
    # One index alone has tried already, and found its footage too little.
    has_tried = not (adapt or gallery.images or gallery.videos or gallery.indexes[1:])
    learns = adapts and adaptation is None and not has_tried
    query = Likeness(*queries, adaptation if adapts else None)
    indexes = [_opened(index, None if learns else query, limits) for index in gallery.indexes]
    if limits.sources:
        stored = [source.path for index in indexes for source in (*index.sources, *index.changed)]
        limits.check_names([*stored, *gallery.images, *map(str, gallery.videos)])
    images, rates = _loose(gallery, indexes, limits)
    copies = _copies([*images, *rates], indexes, limits)
    images = {name: image for name, image in images.items() if name not in copies}
    stills: Iterable[tuple[SourceName, Detections]]
    stills = ((name, network(pixels)[0]) for name, pixels in readable(images))
    videos = [Job(path, fps) for path, fps in rates.items() if path not in copies]
    with temporary(network.fingerprint, queries[0].shape[1]) as file:
        if videos:
            fill(file, network, videos, limits)
        if learns:
            stills, parts = list(stills), [index.footage() for index in indexes]
            parts.append(read_footage(file, MOST_PEOPLE)[1])
            query = Likeness(*queries, learned_from_gallery(parts, stills))
        if videos:
            indexes.append(Index(file, query=query))

    tally = _Tally(top_k)
    lengths: dict[str, float] = {}
    for index, sources in zip(indexes, _each_once(indexes, limits), strict=True):
        if sources:
            tally.add(index.rank(query, top_k, sources, limits))
            lengths |= {source.path: source.time or 0 for source in sources if source.fps}
    for name, people in stills:
        scores = query(people.embeddings, np.full(len(people), camera_of(name), object))
        scored = zip(people.boxes.astype(float).round(2).tolist(), scores.tolist(), strict=True)
        found = [(Hit(name, box, score), images[name]) for box, score in scored]
        tally.add(Ranking(found, len(found), len(found), scores))
    if not tally.scores:
        if gallery.indexes and not any(index.sources for index in indexes):
            raise UserError(f"The index {os.fspath(gallery.indexes[0])} holds no source. Add one.")
        raise nothing_to_search(limits)

    at_hand = {digest: absolute(name) for name, digest in copies.items()}
    hits, footage, threshold = [], [], None
    for hit, origin in tally.best:
        seen = _footage(origin, at_hand)
        if isinstance(origin, Source) and seen not in (None, origin.path):  # it has moved
            hit = replace(hit, source=at_hand[origin.digest])
            if origin.path in lengths:
                lengths[at_hand[origin.digest]] = lengths.pop(origin.path)
        hits.append(hit)
        footage.append(seen)
    if network.calibration is not None and query.adaptation is None:  # its scores are others
        threshold = network.calibration.threshold(tally.looks, np.concatenate(tally.scores))
        hits = [replace(hit, match=hit.score > threshold) for hit in hits]
    return Findings(hits, tally.boxes, footage, lengths, threshold)


class _Tally:
    """The rankings so far, as one."""

    def __init__(self, top_k: int) -> None:
        self._top_k = top_k
        self.best: list[tuple[Hit, Source | ImageLike]] = []
        self.scores: list[np.ndarray] = []
        self.boxes = self.looks = 0

    def add(self, more: Ranking) -> None:
        self.best = heapq.nlargest(self._top_k, [*self.best, *more.best], lambda one: one[0].score)
        self.scores.append(more.scores)
        self.boxes += more.boxes
        self.looks += more.looks


def _adaptation_of(
    network: Runtime, indexes: list[PathLike], length: int
) -> tuple[bool, Adaptation | None]:
    """Check that the indexes are the model's. Say if any adapts, and give the largest's for all."""
    found, model = [], (network.fingerprint, length)
    for index in indexes:
        if isinstance(index, Index):
            check_model(os.fspath(index), (index.model, index.dimensions), model)
            found.append((len(index), index.adapts, index.adaptation))
            continue
        with reading(index) as file:
            check_model(index, (file.model, file.dimensions), model)
            found.append((file.count() if indexes[1:] else 0, bool(file.adapts), file.adaptation()))
    adaptations = [one for _, _, one in sorted(found, key=lambda each: -each[0]) if one]
    adapts = any(each[1] for each in found) if found else network.adapts
    return adapts, shared(*adaptations) if adaptations else None


def _opened(index: PathLike, query: Likeness | None, limits: Limits) -> Index:
    if isinstance(index, Index):
        return index
    with reading(index) as file:
        opened = Index(file, absolute(index), query)
    opened.check_sources(limits)
    return opened


def _loose(
    gallery: Gallery, indexes: list[Index], limits: Limits
) -> tuple[dict[SourceName, ImageLike], dict[str, float]]:
    """Return the images, and the videos' rates, that are given as files or have changed."""
    images = gallery.images_within(limits)
    rates = {absolute(path): DEFAULT_FPS for path in gallery.videos if limits.admits(str(path))}
    given = {absolute(name) for name in images if isinstance(name, str)}
    for source in (s for index in indexes for s in index.changed if limits.admits(s.path)):
        if source.fps:
            rates[source.path] = source.fps
        elif not (limits.timed or source.path in given):
            images[source.path] = source.path
    return images, rates


def _copies(names: list[SourceName], indexes: list[Index], limits: Limits) -> dict[str, str]:
    """Map the files whose content an index holds already to their digests."""
    if not (names and indexes):
        return {}
    stored = [source for index in indexes for source in index.within(limits) if source.complete]
    by_path, copies = {source.path: source for source in stored}, {}
    sizes, digests = {source.size for source in stored}, {source.digest for source in stored}
    for name in (name for name in names if isinstance(name, str)):
        with suppress(OSError, UserError):  # it is named when it is read
            if (same := by_path.get(absolute(name))) and same.is_intact():
                copies[name] = same.digest
            elif Path(name).stat().st_size in sizes:
                copies[name] = describe_source(name, None).digest
    return {name: digest for name, digest in copies.items() if digest in digests}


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


def _footage(origin: Source | ImageLike, at_hand: dict[str, str]) -> ImageLike | None:
    if isinstance(origin, Source):
        return origin.path if origin.is_intact() else at_hand.get(origin.digest)
    return origin
