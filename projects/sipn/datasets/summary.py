"""What a dataset holds, as text."""

from collections.abc import Mapping, Sequence

import numpy as np

from mmps.tables import text_table
from sipn.datasets.records import UNLABELLED, Scene, frames_of_people

_SMALL = 24  # pixels of height, under which the finest anchors rarely match


def counts_table(splits: Mapping[str, list[Scene]]) -> str:
    counts = {name: _counts(scenes) for name, scenes in splits.items()}
    rows = [[what, *(split[what] for split in counts.values())] for what in counts["train"]]
    return text_table(["", *counts], rows)


def _counts(scenes: list[Scene]) -> dict[str, int]:
    sightings = [len(frames) for frames in frames_of_people(scenes).values()]
    unlabelled = sum(int((scene.people.keys == UNLABELLED).sum()) for scene in scenes)
    boxes = sum(len(scene.people) for scene in scenes)
    return {
        "Frames": len(scenes),
        "Cameras": len({scene.camera for scene in scenes} - {None}),
        "Videos": len({scene.video for scene in scenes} - {None}),
        "People": len(sightings),
        "Sightings": sum(sightings),
        "Sightings of the median person": int(np.median(sightings or [0])),
        "Ids marked again in a frame": boxes - unlabelled - sum(sightings),
        "Unlabelled boxes": unlabelled,
        "Ignored regions": sum(len(scene.ignored) for scene in scenes),
        "Queries": sum(len(scene.queries) for scene in scenes),
        "Queried people": len({key for scene in scenes for key in scene.queries.keys.tolist()}),
    }


def heights_table(scenes: Sequence[Scene], scales: Sequence[float]) -> str:
    """Give the people's sizes in their own frames, and after each scene's scale."""
    sizes = np.concatenate([s.people.boxes[:, 2:] - s.people.boxes[:, :2] for s in scenes])
    resized = sizes * np.repeat(scales, [len(scene.people) for scene in scenes])[:, None]
    rows = [
        [name, *(f"{w:.0f}x{h:.0f}" for w, h in np.percentile(boxes, [5, 50, 95], axis=0))]
        for name, boxes in {"In the frames": sizes, "At the training resolution": resized}.items()
    ]
    table = text_table(["Training boxes, in pixels", "5%", "median", "95%"], rows)
    if (small := np.mean(resized[:, 1] < _SMALL)) > 0.1:
        table += f"\n{small:.0%} are under {_SMALL} pixels tall there. Raise the pipelines' scale."
    return f"\n{table}\n"


def dropped_lines(dropped: Mapping[str, int], where: str = "") -> list[str]:
    heading = f"Dropped {where}".strip()
    return [f"{heading}: {count} {what}." for what, count in dropped.items() if count]
