"""The frames to index: sampled from their files, batched, and decoded ahead of the network."""

import logging
import math
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from mmps.errors import UserError
from mmps.search.narrowing import Limits
from mmps.search.query import check_shape, pixels_of
from mmps.video import read_frames
from sipn.search.sources import Source, describe_source

_BATCH_PIXELS = 20_000_000  # so that 8K frames wait in memory one at a time
_PULSE = 256  # frames. While none is taken, Ctrl-C still has to find the decoder between two
_SAME_TIME = 1e-3  # Matroska rounds timestamps to a millisecond

logger = logging.getLogger(__name__)


class Job(NamedTuple):
    """A file to index. ``begun`` is its row in the index, if it is to continue from there."""

    path: str
    fps: float | None
    begun: Source | None = None


class Sample(NamedTuple):
    """How far ``source`` has been read and, if that frame is one to index, its pixels."""

    source: Source
    pixels: np.ndarray | None


def samples(jobs: Iterable[Job], limits: Limits) -> Iterator[Sample]:
    """Yield every job's frames. A file that cannot be read is named and skipped."""
    for job in jobs:
        try:
            source = job.begun or describe_source(job.path, job.fps)
            if source.fps is None:
                yield Sample(source._replace(complete=True), pixels_of(source.path))
            else:
                yield from _video_samples(source, source.fps, limits)
        except UserError as error:
            logger.warning(f"{error} Skipped.")


def batches(waiting: Iterable[Sample], size: int) -> Generator[list[Sample], None, None]:
    """Yield batches, each decoded in another thread while the caller works on the one before."""
    grouped = _grouped(waiting, size)
    with ThreadPoolExecutor(1) as decoder:
        coming = decoder.submit(next, grouped, None)
        while batch := coming.result():
            coming = decoder.submit(next, grouped, None)
            yield batch


def _video_samples(source: Source, fps: float, limits: Limits) -> Iterator[Sample]:
    """Yield the first frame in each 1/fps seconds, so that none is repeated or made up."""

    def slot(time: float) -> int:
        return math.floor((time + _SAME_TIME) * fps)

    after = None if source.frame is None or source.time is None else (source.frame, source.time)
    taken = after and slot(after[1])
    for frame in read_frames(source.path, after):
        if frame.time > limits.end:
            break
        source = source._replace(frame=frame.index, time=frame.time)
        if frame.time >= limits.start and slot(frame.time) != taken:
            taken, pixels = slot(frame.time), frame.pixels()
            check_shape(pixels, source.path)
            yield Sample(source, pixels)
        elif frame.index % _PULSE == _PULSE - 1:
            yield Sample(source, None)
    yield Sample(source._replace(complete=True), None)


def _grouped(waiting: Iterable[Sample], size: int) -> Iterator[list[Sample]]:
    """Group frames of one shape only: padding to a neighbour's would change a frame's result."""
    batch: list[Sample] = []
    shape = None
    for sample in waiting:
        if sample.pixels is not None and sample.pixels.shape != shape:
            if batch:
                yield batch
            batch, shape = [], sample.pixels.shape
        batch.append(sample)
        if len(batch) >= size or (shape and len(batch) * shape[0] * shape[1] >= _BATCH_PIXELS):
            yield batch
            batch = []
    if batch:
        yield batch
