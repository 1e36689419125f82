"""Labels from an index: the detector's boxes, and people from their sightings."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.search.hits import printable
from mmps.video import is_video
from sipn.adaptation.tracks import Footage, follow, join, numbered_pairs, renumbered
from sipn.datasets.sources.annotations import Annotations
from sipn.search.adapting import read_footage
from sipn.search.index_file import boxes_of, damaged, reading

MOST_BOXES = 100_000
_MIN_PEOPLE = 2


def model_labels(index: PathLike) -> Annotations:
    """Return the index's frames as annotations, each marked as model-labelled."""
    with reading(index) as file:
        people, footage = read_footage(file, MOST_BOXES)
        sources, adaptation = {source.id: source for source in file.sources()}, file.adaptation()
        left_out = file.count() - len(people)
    used = [sources[number] for number in np.unique(people["source"]).tolist()]
    if lost := [source.path for source in used if not source.is_intact()]:
        raise UserError(
            f"{printable(lost[0])} has changed or is not here, so its boxes in {index} have no "
            "frames. Run `mmps index` on it where it is now, or take it out with `mmps index "
            "--drop`."
        )
    identities = _identities(people, adaptation.of(footage) if adaptation else footage)
    if (count := len(np.unique(identities[identities >= 0]))) < _MIN_PEOPLE:
        raise UserError(
            f"{index} shows {count} people who can be followed from frame to frame, and training "
            f"takes at least {_MIN_PEOPLE}. Index video, or images that follow one another."
        )

    marked = Annotations()
    marked.begin(Path(index), "0")
    marked.dropped[f"boxes past the {MOST_BOXES:,} that are taken, from each camera in turn"] += (
        left_out
    )
    for rows in footage.crowds:
        first = people[rows.start]
        source = sources[int(first["source"])]
        if not source.is_video == is_video(source.path) == (first["frame"] >= 0):
            raise damaged(str(index))
        if source.is_video:
            frame = marked.video_frame(Path(source.path), int(first["frame"]))
        else:
            frame = marked.image(Path(source.path))
        frame.scene = replace(frame.scene, model_labelled=True)
        for box, person in zip(boxes_of(people[rows]), identities[rows], strict=True):
            marked.add(frame, box.tolist(), person)
    return marked


def _identities(people: np.ndarray, footage: Footage) -> np.ndarray:
    """Number the people, with -1 for the unlabelled."""
    if not len(people):
        return np.zeros(0, int)
    tracks = numbered_pairs(people["source"], people["sighting"])
    stills = np.flatnonzero(people["frame"] < 0)  # which an index does not link
    tracks[stills] = tracks.max() + 1 + follow(footage[stills])
    # Someone who is seen once may be anyone, and comparing all such would take long.
    followed, identities = np.bincount(tracks)[tracks] > 1, np.full(len(tracks), -1)
    if followed.any():
        identities[followed] = join(footage[followed], renumbered(tracks[followed]))
    return identities
