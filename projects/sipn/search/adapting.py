"""Adapting an index to its footage. Its embeddings stay as the model gave them."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from mmps.search.hits import SourceName
from sipn.adaptation.tracks import Footage, stretches
from sipn.adaptation.whitening import MOST_PEOPLE, Adaptation, adapt
from sipn.evaluation.predictions import Detections
from sipn.search.index_file import PERSON, IndexFile, damaged
from sipn.search.sources import camera_of, place_of


def adapt_index(file: IndexFile) -> bool:
    """Learn afresh from all that an index holds, if it is to be adapted. Say whether it now is."""
    adaptation = adapt(read_footage(file, MOST_PEOPLE)[1]) if file.adapts else None
    file.save_adaptation(bool(file.adapts), adaptation)
    return adaptation is not None


def learned_from_gallery(
    videos: IndexFile, stills: list[tuple[SourceName, Detections]]
) -> Adaptation | None:
    """Learn from footage that is searched without an index of its own."""
    footage = read_footage(videos, MOST_PEOPLE)[1]
    frames = [(footage.cameras[rows.start], footage.embeddings[rows]) for rows in footage.crowds]
    ordered = sorted(stills, key=lambda still: place_of(still[0]))
    frames += [(camera_of(name), people.embeddings) for name, people in ordered]
    return adapt(Footage.of(frames, MOST_PEOPLE)) if frames else None


def read_footage(file: IndexFile, most: int) -> tuple[np.ndarray, Footage]:
    """Return up to about ``most`` ``PERSON`` rows, in stretches, and the same people as footage."""
    sources, places = sorted(file.sources(), key=lambda s: place_of(s.path)), file.places()
    ranks = {source.id: rank for rank, source in enumerate(sources)}
    try:
        rank = np.array([ranks[source] for source in places["source"].tolist()], np.int64)
    except KeyError as error:
        raise damaged(file.name) from error
    frames = (rank << 32) + places["frame"]
    order = frames.argsort(kind="stable")
    order = order[stretches(frames[order], most)]
    nobody = np.zeros(0, PERSON), np.zeros((0, file.dimensions), np.float32)
    blocks = zip(nobody, *file.people(ids=places["id"][order]), strict=True)
    people, embeddings = (np.concatenate(part)[order.argsort().argsort()] for part in blocks)
    cameras = np.array([camera_of(source.path) for source in sources], object)[rank[order]]
    return people, Footage(embeddings, frames[order], cameras)


@lru_cache(1)  # an open index keeps its work for as long as the adaptation is the same object
def shared(*adaptations: Adaptation) -> Adaptation:
    """Return the first, with the cameras of all. Scores compare only under one whitening."""
    centres = {name: centre for one in adaptations[::-1] for name, centre in one.centres.items()}
    return replace(adaptations[0], centres=centres)
