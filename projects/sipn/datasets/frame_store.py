"""Gathering a dataset's frames in its own folder, so that it can be moved as one."""

import itertools
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from mmps.files import content_digest
from mmps.images import check_annotated_size, write_image
from mmps.video import is_video, read_frames
from sipn.datasets.records import Dropped, Scene
from sipn.datasets.splits import measured

IMAGES = "images"


def store_frames(scenes: list[Scene], root: Path, dropped: Dropped) -> list[Scene]:
    """Copy or decode each scene into ``root``, and return those stored, named by their new path.

    ``scenes`` are in order of video and frame.
    """
    (root / IMAGES).mkdir()
    stills = iter(measured([scene for scene in scenes if not is_video(scene.path)]))
    taken: set[str] = set()
    stored: dict[bytes, Scene] = {}
    count = 0

    def name_for(scene: Scene, file: str) -> str:
        names = (f"{IMAGES}/{scene.video}/{f'{n}_' * bool(n)}{file}" for n in itertools.count())
        name = next(name for name in names if name.casefold() not in taken)
        taken.add(name.casefold())
        (root / name).parent.mkdir(exist_ok=True)
        return name

    def written() -> Iterator[Scene]:
        for path, group in itertools.groupby(scenes, key=lambda scene: scene.path):
            if not is_video(path):
                scene = next(stills)
                shutil.copyfile(path, root / (name := name_for(scene, path.name)))
                yield replace(scene, name=name)
                continue
            wanted = {scene.frame: scene for scene in group}
            for frame in read_frames(path):
                if frame.index in wanted:
                    scene, pixels = wanted.pop(frame.index), frame.pixels()
                    size = pixels.shape[1], pixels.shape[0]
                    check_annotated_size(path, size, scene.size or size)
                    write_image(root / (name := name_for(scene, scene.name)), pixels)
                    yield replace(scene, name=name, size=size, time=frame.time)
                if not wanted:
                    break

    for scene in tqdm(written(), "Storing frames", len(scenes), delay=3, mininterval=2):
        count += 1
        # One picture under two names could land on both sides of a split.
        if stored.setdefault(content_digest(root / scene.name), scene) is not scene:
            (root / scene.name).unlink()
    dropped["frames past the end of their video"] += len(scenes) - count
    dropped["frames that are copies of another"] += count - len(stored)
    return list(stored.values())
