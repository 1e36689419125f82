"""Faults that would waste a training run, or flatter its figures."""

from collections import defaultdict
from pathlib import Path

from mmps.errors import UserError
from mmps.files import content_digest
from sipn.datasets.records import Scene, frames_of_people


def check_has_images(scenes: list[Scene]) -> None:
    if scenes and not scenes[0].path.exists():
        raise UserError(
            f"There is no image {scenes[0].path}. Annotations alone serve only tools/evaluate.py: "
            "put the dataset's images in place."
        )


def check_no_leak(splits: dict[str, list[Scene]]) -> None:
    """Refuse splits that share a frame, or in which a queried person is seen in training."""
    if leaks := [*_shared_frames(splits), *_shared_people(splits)]:
        raise UserError(
            "The splits leak, so their figures would be too high:\n"
            + "".join(f"  {leak}\n" for leak in leaks)
            + "Keep each of these in one split, or split the data with tools/convert.py."
        )


def _shared_frames(splits: dict[str, list[Scene]]) -> list[str]:
    # Only files of one length can be copies, so few have to be read.
    by_length: dict[int | Path, list[tuple[str, Path]]] = defaultdict(list)
    for split, scenes in splits.items():
        for path in dict.fromkeys(scene.path for scene in scenes):
            by_length[path.stat().st_size if path.exists() else path].append((split, path))
    shared = defaultdict(list)
    for files in by_length.values():
        first: dict[bytes, tuple[str, Path]] = {}
        for split, path in files if len({split for split, _ in files}) > 1 else []:
            content = content_digest(path) if path.exists() else b""
            other_split, other = first.setdefault(content, (split, path))
            if other_split != split:
                copy = f", a copy of {other}" * (other != path)
                shared[other_split, split].append(f"{path}{copy}")
    return [
        f"Frames in both {one} and {other}: {len(names)}, such as {names[0]}."
        for (one, other), names in shared.items()
    ]


def _shared_people(splits: dict[str, list[Scene]]) -> list[str]:
    training, leaks = frames_of_people(splits["train"]), []
    for split in sorted(splits.keys() - {"train"}):
        asked = {key: scene for scene in splits[split] for key in scene.queries.keys.tolist()}
        if seen := [key for key in asked if key in training]:
            trained_on = splits["train"][next(iter(training[seen[0]]))]
            leaks.append(
                f"People queried in {split} who are also in train: {len(seen)}, such as one in "
                f"{asked[seen[0]].name} and {trained_on.name}."
            )
    return leaks
