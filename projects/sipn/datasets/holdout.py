"""Seeded splits in which no frame and no queried person is on both sides."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from mmps.errors import UserError
from sipn.boxes import area, shared_area
from sipn.datasets.records import Scene, frames_of_people

QUERIES_PER_PERSON = 4
_MOST_HIDDEN = 0.3  # of a query's box, by nearer people
#: How far past its share a video's part may grow. Later ones serve footage of few, long tracks.
_OVERSHOOTS = (1.25, 2, 3)

Sides = tuple[list[Scene], list[Scene]]


def split_holdout(scenes: list[Scene], share: float, seed: int) -> Sides:
    """Split into (training, holdout), with about ``share`` of the frames held out.

    With too few people to query two and train on two, the holdout is empty. A model file names
    its holdout by share and seed, so the frames that they choose must never change.
    """
    if not 0 < share < 1:
        raise UserError(f"holdout is {share}. Give a share of the frames, such as 0.2.")
    held = _grow(scenes, share * len(scenes), seed)
    return _sides(scenes, held, lambda scene, row: True, set())


def split_footage(scenes: list[Scene], share: float, seed: int, elsewhere: set[int]) -> Sides:
    """Split as ``split_holdout`` does, taking a part of each video and preferring clear queries.

    ``elsewhere`` holds people who are in a third split, and so cannot be queried.
    """
    for overshoot in _OVERSHOOTS:
        groups = _linked_videos(scenes)
        parts = [_part_of(scenes, group, share, seed, overshoot) for group in groups]
        # Clips that are short, or whose people never leave, go to a split whole.
        pooled = [n for group, part in zip(groups, parts, strict=True) if not part for n in group]
        held = _part_of(scenes, pooled, share, seed, overshoot).union(*parts)
        rest, taken = _sides(scenes, held, _in_clear_view, elsewhere)
        if taken:
            break
    return rest, taken


def _part_of(
    scenes: list[Scene], group: list[int], share: float, seed: int, overshoot: float
) -> set[int]:
    target = share * len(group)
    grown = _grow([scenes[index] for index in group], target, seed, overshoot * target)
    return {group[index] for index in grown}


def _sides(
    scenes: list[Scene], held: set[int], suits: Callable[[Scene, int], bool], elsewhere: set[int]
) -> Sides:
    frames = frames_of_people(scenes)
    within = {key for key, seen in frames.items() if held.issuperset(seen)}
    alone = within - elsewhere
    queried = [key for key, seen in frames.items() if key in alone and len(seen) > 1]
    if min(len(queried), len(frames) - len(within)) < 2:
        return scenes, []

    query_rows: dict[int, list[int]] = {index: [] for index in sorted(held)}
    for key in queried:
        seen = list(frames[key].items())
        sightings = [(index, row) for index, row in seen if suits(scenes[index], row)] or seen
        for pick in np.unique(np.linspace(0, len(sightings) - 1, QUERIES_PER_PERSON).round()):
            index, row = sightings[int(pick)]
            query_rows[index].append(row)
    return (
        [scene for index, scene in enumerate(scenes) if index not in held],
        [replace(scenes[i], queries=scenes[i].people[rows]) for i, rows in query_rows.items()],
    )


def _in_clear_view(scene: Scene, row: int) -> bool:
    """Say whether a person is whole. Trackers' labels follow people out of sight."""
    box, boxes = scene.people.boxes[row], scene.people.boxes
    hidden = shared_area(boxes[boxes[:, 3] > box[3]], box).sum() / area(box)
    at_the_side = box[0] <= 0 or (scene.size is not None and box[2] >= scene.size[0])
    return hidden < _MOST_HIDDEN and not at_the_side


def _linked_videos(scenes: list[Scene]) -> list[list[int]]:
    """Group the scenes' indices by video, joining videos that share a person."""
    videos = DisjointSet(scene.video for scene in scenes)
    for first, *others in frames_of_people(scenes).values():
        for other in others:
            videos.merge(scenes[first].video, scenes[other].video)
    groups = defaultdict(list)
    for index, scene in enumerate(scenes):
        groups[videos[scene.video]].append(index)
    return list(groups.values())


def _grow(scenes: list[Scene], target: float, seed: int, most: float = np.inf) -> set[int]:
    """Hold out whole people, next whoever is most held already, so that few are cut in two."""
    frames = frames_of_people(scenes)
    shuffled = np.random.default_rng(seed).permutation(sorted(frames)).tolist()
    waiting = {key: place for place, key in enumerate(shuffled)}
    queue = [(0.0, place, key) for key, place in waiting.items()]
    held: set[int] = set()
    held_count: Counter[int] = Counter()
    while queue and len(held) < target:
        person = heapq.heappop(queue)[2]
        if waiting.pop(person, None) is None:
            continue
        new_frames = frames[person].keys() - held
        # Someone who is always in view would take every frame.
        if len(new_frames) > min(target, most - len(held)):
            continue
        held |= new_frames
        met = Counter(key for i in new_frames for key in set(scenes[i].people.keys.tolist()))
        held_count.update(met)
        for key in filter(waiting.__contains__, met):
            heapq.heappush(queue, (-held_count[key] / len(frames[key]), waiting[key], key))
    return held
