"""A seeded validation split, for benchmarks that have none."""

from collections import Counter
from dataclasses import replace

import numpy as np

from mmps.errors import UserError
from sipn.datasets.records import UNLABELLED, Scene, frames_of_people

QUERIES_PER_PERSON = 4


def split_holdout(scenes: list[Scene], share: float, seed: int) -> tuple[list[Scene], list[Scene]]:
    """Split into (training, holdout), with about ``share`` of the frames held out.

    No frame and no queried person is on both sides. With too few people to query two and
    train on two, the holdout is empty.
    """
    if not 0 < share < 1:
        raise UserError(f"holdout is {share}. Give a share of the frames, such as 0.2.")
    frames = frames_of_people(scenes)
    held = _grow(scenes, frames, share * len(scenes), seed)
    queried = [key for key, seen in frames.items() if len(seen) > 1 and held.issuperset(seen)]
    trained = [key for key, seen in frames.items() if not held.issuperset(seen)]
    if min(len(queried), len(trained)) < 2:
        return scenes, []

    query_rows: dict[int, list[int]] = {index: [] for index in sorted(held)}
    for key in queried:
        sightings = list(frames[key].items())
        for pick in np.unique(np.linspace(0, len(sightings) - 1, QUERIES_PER_PERSON).round()):
            index, row = sightings[int(pick)]
            query_rows[index].append(row)
    return (
        [scene for index, scene in enumerate(scenes) if index not in held],
        [replace(scenes[i], queries=scenes[i].people[rows]) for i, rows in query_rows.items()],
    )


def _grow(
    scenes: list[Scene], frames: dict[int, dict[int, int]], target: float, seed: int
) -> set[int]:
    """Hold out whole people, next whoever is most held already, so that few are cut in two."""
    waiting = np.random.default_rng(seed).permutation(sorted(frames)).tolist()
    held: set[int] = set()
    held_count: Counter[int] = Counter()
    while waiting and len(held) < target:
        person = max(waiting, key=lambda key: held_count[key] / len(frames[key]))
        waiting.remove(person)
        new_frames = frames[person].keys() - held
        if len(new_frames) > target:  # someone who is always in view would take every frame
            continue
        for index in new_frames:
            held_count.update(set(scenes[index].people.keys.tolist()) - {UNLABELLED})
        held |= new_frames
    return held
