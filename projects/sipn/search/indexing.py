"""Filling an index: deciding what is still to do, and storing the people in each frame."""

import itertools
import logging
import math
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.search.gallery import find_gallery
from mmps.search.narrowing import Limits, absolute, as_list, is_within
from mmps.video import duration, is_video
from sipn.evaluation.predictions import Detections
from sipn.search.adapting import adapt_index
from sipn.search.frames import Job, Sample, batches, samples
from sipn.search.index_file import EMBEDDING, MAX_FPS, MIN_FPS, IndexFile, boxes_of, writing
from sipn.search.linking import Linker
from sipn.search.runtime import Runtime
from sipn.search.sources import Source, describe_source

DEFAULT_FPS = 4.0
_FIRST_ADAPTATION = 300  # boxes
_COMMIT_SECONDS = 1  # the most work that a kill loses, beside the batch in hand

logger = logging.getLogger(__name__)


@dataclass
class Summary:
    """What one run did: files ``indexed``, ``unchanged`` and ``skipped``, and what it added.

    ``adapted`` says whether the index is now adapted to its footage.
    """

    indexed: int = 0
    unchanged: int = 0
    skipped: int = 0
    frames: int = 0
    boxes: int = 0
    adapted: bool = False


def index_sources(
    network: Runtime,
    sources: PathLike | Iterable[PathLike],
    out: PathLike,
    fps: float | None,
    adapt: bool | None = None,
) -> Summary:
    if fps is not None and not MIN_FPS <= fps <= MAX_FPS:
        raise UserError(f"fps is {fps:g}. Give a rate above 0 and up to {MAX_FPS}, such as 4.")
    found = find_gallery(sources)
    if found.indexes:
        raise UserError(f"{found.indexes[0]} is an index. Give it to search beside the others.")
    if any(isinstance(name, int) for name in found.images):
        raise UserError("An index refers to files, so it takes no arrays. Save them as images.")
    paths = [absolute(str(path)) for path in (*found.images, *found.videos)]
    is_new = not Path(out).exists()
    with writing(out, (network.fingerprint, network.dimensions)) as file:
        jobs = list(_jobs(file, paths, fps))
        adapts = next(
            choice for choice in (adapt, file.adapts, network.adapts) if choice is not None
        )
        if adapts != file.adapts:
            file.save_adaptation(adapts)
        file.commit()
        summary = fill(file, network, jobs, Limits())
        summary.unchanged = len(paths) - len(jobs)
        file.commit()
        if summary.skipped == len(paths):
            if is_new and not summary.frames:
                Path(out).unlink()
            raise UserError("None of the sources can be read whole. Try again, or give others.")
        summary.adapted = adapt_index(file)
    return summary


def drop_sources(index: PathLike, sources: PathLike | Iterable[PathLike]) -> list[str]:
    """Erase files, or all that were in folders, from an index. Returns their paths."""
    names = as_list(sources)
    if "" in names:  # which would mean the whole current folder
        raise UserError("A path to drop is empty, so nothing was dropped. Give a file or a folder.")
    places = [absolute(name) for name in names]
    with writing(index) as file:
        dropped = [source for source in file.sources() if is_within(source.path, places)]
        for place in places:
            if not any(is_within(source.path, [place]) for source in dropped):
                raise UserError(
                    f"{index} holds nothing from {place}, so nothing was dropped. "
                    "Give a path as --list shows it."
                )
        for source in dropped:
            file.drop(source)
        adapt_index(file)  # which was learned from these too
    return [source.path for source in dropped]


def fill(file: IndexFile, network: Runtime, jobs: list[Job], limits: Limits) -> Summary:
    """Do the jobs. Each commit holds whole frames, and says which frame each video has reached."""
    writer, committed = _Writer(file, network.spread), time.monotonic()
    expected = _frames_in(jobs, limits)
    # An index can be searched before it is finished, so it adapts whenever it has doubled.
    earlier = file.count() if file.adapts else 0
    adapt_at = max(earlier * (file.adaptation() is not None), _FIRST_ADAPTATION)
    with (
        closing(batches(samples(jobs, limits), network.batch_size)) as ahead,
        tqdm(desc="Indexing", total=expected, unit="frame", delay=2, disable=None) as progress,
    ):
        for batch in ahead:
            frames = [sample.pixels for sample in batch if sample.pixels is not None]
            found = iter(network.detect(frames) if frames else ())
            for sample in batch:
                writer.write(sample, None if sample.pixels is None else next(found))
            if file.adapts and writer.summary.boxes >= adapt_at:
                adapt_index(file, is_final=False)
                adapt_at = earlier + 2 * writer.summary.boxes
            if time.monotonic() - committed >= _COMMIT_SECONDS:
                file.commit()
                committed = time.monotonic()
            progress.update(len(frames))
    writer.summary.skipped = len(jobs) - writer.summary.indexed
    return writer.summary


class _Writer:
    """Stores samples in their order, linking people within each video."""

    def __init__(self, file: IndexFile, spread: float) -> None:
        self._file, self._spread, self.summary = file, spread, Summary()
        self._earlier = {source.path: source for source in file.sources() if source.is_local}
        self._source: Source | None = None
        self._linker: Linker | None = None

    def write(self, sample: Sample, people: Detections | None) -> None:
        source = sample.source
        if self._source and self._source.path == source.path:
            source = source._replace(id=self._source.id)
        else:
            # Only now, so that a file that turns out unreadable costs the index nothing.
            if source.id is None and source.path in self._earlier:
                self._file.drop(self._earlier[source.path])
            self._linker = _linker(self._file, source, self._spread)
        self._source = source = self._file.save(source)
        self.summary.indexed += source.complete
        if people is not None:
            sightings = np.arange(len(people))
            if self._linker and source.time is not None:
                # Rounded as they are stored, so that a continued run links as a whole one does.
                stored = people.embeddings.astype(EMBEDDING)
                sightings = self._linker.link(source.time, people.boxes, stored)
            self._file.add(source, people, sightings)
            self.summary.frames += 1
            self.summary.boxes += len(people)


def _linker(file: IndexFile, source: Source, spread: float) -> Linker | None:
    """Return a video's linker, in the state that its stored frames left it."""
    if source.fps is None:
        return None
    linker, blocks = Linker(source.fps, spread), file.people(source) if source.id else ()
    rows = (row for block in blocks for row in zip(*block, strict=True))
    for _, together in itertools.groupby(rows, key=lambda row: row[0]["frame"]):
        people, embeddings = map(np.array, zip(*together, strict=True))
        linker.remember(float(people["time"][0]), boxes_of(people), embeddings, people["sighting"])
    return linker


def _jobs(file: IndexFile, paths: list[str], fps: float | None) -> Iterator[Job]:
    """Yield a job for each file that is new, changed, unfinished or wanted at another rate."""
    known: dict[str, list[Source]] = {}
    for source in file.sources():
        known.setdefault(os.path.realpath(source.path), []).append(source)
    gone: dict[int, dict[str, Source]] = {}
    for absent in (s for path, some in known.items() if not os.path.lexists(path) for s in some):
        gone.setdefault(absent.size, {})[absent.digest] = absent
    for path in paths:
        namesakes = known.get(os.path.realpath(path)) or _moved(path, gone)
        own = next((source for source in namesakes if source.is_local), None)
        # Another machine's file of this path is another file, unless the content is the same.
        same = next((source for source in (own, *namesakes) if source and source.is_intact()), None)
        if not (found := same or own):
            yield Job(path, (fps or DEFAULT_FPS) if is_video(path) else None)
            continue
        rate = found.fps and (fps or found.fps)
        if not same:
            logger.warning(f"{found.path} has changed, and is indexed again.")
            yield Job(found.path, rate)
            continue
        if own and own is not same:
            file.drop(own)
        if (here := same.seen_here()) != same or os.path.realpath(path) not in known:
            file.save(here)
        if rate != here.fps:
            yield Job(here.path, rate)
        elif not here.complete:
            yield Job(here.path, rate, here)


def _moved(path: str, gone: dict[int, dict[str, Source]]) -> list[Source]:
    """Recognise a file among those whose paths are gone, which are keyed by size and digest."""
    with suppress(UserError, OSError, KeyError):
        same_size = gone[Path(path).stat().st_size]
        found = describe_source(path, None)
        return [same_size.pop(found.digest)._replace(path=path, modified=found.modified)]
    return []


def _frames_in(jobs: list[Job], limits: Limits) -> int:
    """Estimate the frames to come, for the progress bar."""
    total = 0
    for path, fps, begun in jobs:
        with suppress(UserError):  # it is named when its turn comes
            start = (begun and begun.time) or limits.start
            end = min(duration(path) or 0, limits.end) if fps else 0
            total += max(math.ceil((end - start) * (fps or 0)), 1)
    return total
