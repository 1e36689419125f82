"""Gathering a dataset's frames in its own folder, so that it can be moved as one."""

import itertools
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mmps.files import first_copies, only_writer, replacing
from mmps.images import check_annotated_size, write_image
from mmps.video import is_video, read_frames
from sipn.datasets.records import Dropped, Scene
from sipn.datasets.splits import measured

IMAGES = "images"


@contextmanager
def new_dataset(root: Path, last: str) -> Iterator[Path]:
    """Yield a folder to write a dataset in. An earlier one stays whole until the new one is.

    ``last`` is a file without which no reader takes ``root``.
    """
    refusal = f"Another run is writing to {root}. Wait for it, or choose another folder."
    with only_writer(root, refusal), replacing(root, last) as staged:
        yield staged


def store_frames(
    scenes: list[Scene], root: Path, keeps: Callable[[Scene], bool], dropped: Dropped
) -> list[Scene]:
    """Copy or decode into ``root`` the scenes that ``keeps`` wants, and name them by that path.

    ``scenes`` are in order of video and frame. ``keeps`` sees a video's frames with true times.
    """
    (root / IMAGES).mkdir()
    taken: set[str] = set()

    def placed(scene: Scene, file: str) -> Scene:
        names = (f"{IMAGES}/{scene.video}/{f'{n}_' * bool(n)}{file}" for n in itertools.count())
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        (root / name).parent.mkdir(exist_ok=True)
        return replace(scene, name=name)

    stored, decoded = [], []
    for scene in measured([scene for scene in scenes if not is_video(scene.path) and keeps(scene)]):
        stored.append(placed(scene, scene.path.name))
        shutil.copyfile(scene.path, root / stored[-1].name)
    frames = _decoded([scene for scene in scenes if is_video(scene.path)], keeps, dropped)
    for scene, pixels in tqdm(frames, "Reading video", unit=" frames", delay=3, disable=None):
        decoded.append(placed(scene, scene.name))
        write_image(root / decoded[-1].name, pixels)

    # A frozen picture could otherwise land on both sides of a split.
    original = first_copies(root / scene.name for scene in decoded)
    for scene in decoded:
        if original[root / scene.name] == root / scene.name:
            stored.append(scene)
        else:
            (root / scene.name).unlink()
            dropped["frames that are copies of another"] += 1
    return stored


def _decoded(
    scenes: list[Scene], keeps: Callable[[Scene], bool], dropped: Dropped
) -> Iterator[tuple[Scene, np.ndarray]]:
    for path, group in itertools.groupby(scenes, key=lambda scene: scene.path):
        wanted = {scene.frame: scene for scene in group}
        for frame in read_frames(path):
            marked = wanted.pop(frame.index, None)
            if marked and keeps(scene := replace(marked, time=frame.time)):
                pixels = frame.pixels()
                yield (
                    _as_shown(scene, frame.stored_size, (pixels.shape[1], pixels.shape[0])),
                    pixels,
                )
            if not wanted:
                break
        dropped["frames past the end of their video"] += len(wanted)


def _as_shown(scene: Scene, stored: tuple[int, int], shown: tuple[int, int]) -> Scene:
    """Stretch boxes as their frame is. Annotation tools count stored pixels, and an index not."""
    if scene.model_labelled or scene.size == shown:
        return replace(scene, size=shown)
    check_annotated_size(scene.path, stored, scene.size or stored)
    scale = np.tile(np.divide(shown, stored), 2)
    people, queries, ignored = (
        replace(part, boxes=part.boxes * scale)
        for part in (scene.people, scene.queries, scene.ignored)
    )
    return replace(scene, size=shown, people=people, queries=queries, ignored=ignored)
