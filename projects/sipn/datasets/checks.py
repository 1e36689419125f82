"""Faults that would waste a training run, or flatter its figures."""

from collections import defaultdict
from pathlib import Path

from mmps.errors import UserError
from mmps.files import first_copies
from sipn.datasets.records import Scene, frames_of_people


def check_has_images(scenes: list[Scene]) -> None:
    if scenes and not scenes[0].path.exists():
        raise UserError(
            f"There is no image {scenes[0].path}. Annotations alone serve only mmps evaluate: "
            "put the dataset's images in place."
        )


def check_no_leak(splits: dict[str, list[Scene]]) -> None:
    """Refuse splits that share a frame, or in which a queried person is seen in training."""
    if leaks := [*_shared_frames(splits), *_shared_people(splits)]:
        raise UserError(
            "The splits leak, so their figures would be too high:\n"
            + "".join(f"  {leak}\n" for leak in leaks)
            + "Keep each of these in one split, or split the data with mmps convert."
        )


def _shared_frames(splits: dict[str, list[Scene]]) -> list[str]:
    original = first_copies(scene.path for scenes in splits.values() for scene in scenes)
    split_of: dict[Path, str] = {}
    shared = defaultdict(list)
    for split, scenes in splits.items():
        for path in dict.fromkeys(scene.path for scene in scenes):
            if (other := split_of.setdefault(original[path], split)) != split:
                copy = f", a copy of {original[path]}" * (original[path] != path)
                shared[other, split].append(f"{path}{copy}")
    return [
        f"Frames in both {one} and {other}: {len(names)}, such as {names[0]}."
        for (one, other), names in shared.items()
    ]


def _shared_people(splits: dict[str, list[Scene]]) -> list[str]:
    # A model learns from the training set, and is tuned and calibrated on the holdout.
    leaks = []
    for earlier, split in [("train", "holdout"), ("train", "test"), ("holdout", "test")]:
        known = frames_of_people(splits.get(earlier, []))
        asked = {key: s for s in splits.get(split, []) for key in s.queries.keys.tolist()}
        if seen := [key for key in asked if key in known]:
            other = splits[earlier][next(iter(known[seen[0]]))]
            leaks.append(
                f"People queried in {split} who are also in {earlier}: {len(seen)}, such as one "
                f"in {asked[seen[0]].name} and {other.name}."
            )
    return leaks
