"""Adapting an index to its footage. Its embeddings stay as the model gave them."""

import hashlib
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter

import numpy as np

from mmps.search.hits import SourceName
from sipn.adaptation.tracks import Footage, stretches
from sipn.adaptation.whitening import MOST_PEOPLE, Adaptation, adapt
from sipn.evaluation.predictions import Detections
from sipn.search.index_file import PERSON, IndexFile, damaged
from sipn.search.sources import Source, camera_of, place_of


def adapt_index(file: IndexFile, is_final: bool = True) -> bool:
    """Learn from all that an index holds, if it adapts and has changed. Say if it is adapted."""
    if not file.adapts:
        return False
    state = [(source.path, source.digest, source.fps, source.frame) for source in file.sources()]
    footage = hashlib.sha256(ascii(state).encode()).hexdigest()
    if footage == file.adapted_to:
        return file.adaptation() is not None
    adaptation = adapt(read_footage(file, MOST_PEOPLE)[1], not is_final)
    # A quiet try that failed is made again, to say why.
    file.save_adaptation(True, adaptation, footage if adaptation or is_final else None)
    return adaptation is not None


def learned_from_gallery(
    parts: list[Footage], stills: list[tuple[SourceName, Detections]]
) -> Adaptation | None:
    """Learn from all that is searched, where no index has done so."""
    frames = [(f.cameras[rows.start], f.embeddings[rows]) for f in parts for rows in f.crowds]
    ordered = sorted(stills, key=lambda still: place_of(still[0]))
    frames += [(camera_of(name), people.embeddings) for name, people in ordered]
    return adapt(Footage.of(frames, MOST_PEOPLE)) if frames else None


def read_footage(file: IndexFile, most: int) -> tuple[np.ndarray, Footage]:
    """Return up to about ``most`` ``PERSON`` rows, in stretches, and the same people as footage."""
    places = file.places()
    try:
        rows, frames, cameras = in_order(file.sources(), places, most)
    except KeyError as error:
        raise damaged(file.name) from error
    nobody = np.zeros(0, PERSON), np.zeros((0, file.dimensions), np.float32)
    blocks = zip(nobody, *file.people(ids=places["id"][rows]), strict=True)
    people, embeddings = map(np.concatenate, blocks)
    if len(people) != len(rows):
        raise damaged(file.name)
    order = rows.argsort().argsort()
    return people[order], Footage(embeddings[order], frames, cameras)


def in_order(sources: list[Source], people: np.ndarray, most: int) -> tuple[np.ndarray, ...]:
    """Choose among rows of a ``source`` and a ``frame``. Returns them, their frames and cameras."""
    placed = sorted(((place_of(source.path), source.id) for source in sources), key=itemgetter(0))
    ranks = {number: rank for rank, (_, number) in enumerate(placed)}
    rank = np.array([ranks[source] for source in people["source"].tolist()], np.int64)
    frames, cameras = (rank << 32) + people["frame"], np.array([p[0] for p, _ in placed], object)
    rows = frames.argsort(kind="stable")
    rows = rows[stretches(frames[rows], cameras[rank[rows]], most)]
    return rows, frames[rows], cameras[rank[rows]]


@lru_cache(1)  # an open index keeps its work for as long as the adaptation is the same object
def shared(*adaptations: Adaptation) -> Adaptation:
    """Return the first, with the cameras of all. Scores compare only under one whitening."""
    centres = {name: centre for one in adaptations[::-1] for name, centre in one.centres.items()}
    return replace(adaptations[0], centres=centres)
