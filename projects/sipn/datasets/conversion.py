"""From other tools' annotations to a dataset in our own form: cleaned, thinned and split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike, write_json
from sipn.datasets.copies import without_copies
from sipn.datasets.custom import as_documents, read_report
from sipn.datasets.frame_store import IMAGES, new_dataset, store_frames
from sipn.datasets.holdout import split_footage
from sipn.datasets.records import Scene, frames_of_people
from sipn.datasets.sources.annotations import Annotations, Options
from sipn.datasets.sources.coco import add_coco
from sipn.datasets.sources.csv_file import add_csv
from sipn.datasets.sources.cvat import add_cvat
from sipn.datasets.sources.media import REPORT_FILE
from sipn.datasets.sources.mot import add_mot
from sipn.datasets.splits import SPLITS
from sipn.datasets.thinning import Thinner

FORMATS = {"mot": add_mot, "coco": add_coco, "csv": add_csv, "cvat": add_cvat}
_WRITTEN = (REPORT_FILE, IMAGES, "holdout.json", "test.json", "train.json")


@dataclass(frozen=True)
class Shares:
    """The parts of the frames that go to the test set and the holdout, chosen by ``seed``."""

    test: float = 0.2
    holdout: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        if not (min(self.test, self.holdout, self.seed) >= 0 and self.test + self.holdout < 1):
            raise UserError(
                "Give --test and --holdout as shares of the frames that add up to less than 1, "
                "such as 0.2 and 0.1, and a seed of 0 or more."
            )


def read_sources(kind: str, sources: Sequence[PathLike], options: Options) -> Annotations:
    """Read annotations in one of ``FORMATS``. A source that is given twice counts once."""
    marked = Annotations(options)
    if options.images and not options.images.is_dir():
        raise UserError(f"There is no folder {options.images}. Give --images a folder.")
    for number, source in enumerate({Path(s).resolve(): Path(s) for s in sources}.values()):
        if not source.exists() or (kind != "mot" and source.is_dir()):
            raise UserError(f"There is no file {source}. Give the {kind} annotations.")
        marked.begin(source, str(number))
        FORMATS[kind](source, marked)
    return marked


def convert(
    marked: Annotations, out: PathLike, shares: Shares, thin: bool = True, overwrite: bool = False
) -> dict[str, list[Scene]]:
    """Write a dataset into ``out``, and return its splits. ``marked.dropped`` counts the rest."""
    out, dropped = Path(out), marked.dropped
    scenes = _cleaned(marked)
    keeps = Thinner(dropped) if thin else lambda scene: True
    with new_dataset(out, "train.json") as staged:
        _check_target(out, scenes, overwrite)
        scenes = without_copies(scenes, dropped)
        stored = store_frames(scenes, staged, keeps, dropped)
        scenes = [scene.clipped(dropped) for scene in stored]
        _check_most_kept(stored, scenes, "outside their image", "they are in its pixels")
        splits = _split(scenes, shares)
        person_ids = {key: number for number, key in enumerate(frames_of_people(scenes), start=1)}
        for split, document in as_documents(splits, person_ids).items():
            write_json(staged / f"{split}.json", document, indent=None)
        people = [{"person_id": n} | marked.origins[key] for key, n in person_ids.items()]
        images = [scene.name for scene in scenes]
        write_json(staged / REPORT_FILE, {"dropped": +dropped, "people": people, "images": images})
    return splits


def _cleaned(marked: Annotations) -> list[Scene]:
    """Return the frames in order, with usable boxes, or say why they make no dataset."""
    scenes, dropped = marked.scenes(), marked.dropped
    dropped["frames that have no image"] += len(marked.missing)
    if marked.missing and not scenes:
        raise UserError(
            f"None of the {len(marked.missing)} annotated frames can be found, such as "
            f"{next(iter(marked.missing.values()))}. Give their folder with --images."
        )
    far = np.concatenate([scene.people.boxes[:, 2:] for scene in scenes] + [np.zeros((0, 2))])
    if len(far) and not (far > 2).any():
        raise UserError("No box reaches past the second pixel. Give pixels, not shares.")
    # The far edges wait until the images have shown that the annotated sizes are true.
    cleaned = [replace(replace(s, size=None).clipped(dropped), size=s.size) for s in scenes]
    _check_most_kept(scenes, cleaned, "empty or inverted", "sizes and corners are not confused")
    if not len(far):
        raise UserError(f"The annotations hold no person. {marked.categories_seen()}")
    if not marked.origins:
        raise UserError("Nobody in the annotations has an id. Give each a person_id or track_id.")
    return sorted(cleaned, key=lambda scene: (scene.video or "", scene.frame or 0, scene.path))


def _check_most_kept(before: list[Scene], after: list[Scene], fault: str, cause: str) -> None:
    count, kept = (sum(len(scene.people) for scene in scenes) for scenes in (before, after))
    if kept < count / 2:
        raise UserError(f"{count - kept} of the {count} boxes are {fault}. Check that {cause}.")


def _check_target(out: Path, scenes: list[Scene], overwrite: bool) -> None:
    present = [name for name in _WRITTEN if (out / name).exists()]
    if not present:
        return
    if REPORT_FILE not in present:
        raise UserError(f"{out} already holds its own {present[0]}. Choose another folder.")
    images = (out / IMAGES).resolve()
    if any(scene.path.resolve().is_relative_to(images) for scene in scenes):
        raise UserError(f"{out} holds the frames that are being converted. Choose another folder.")
    if not overwrite:
        raise UserError(f"{out} already holds a dataset. Pass --overwrite, or choose another.")
    ours = {out / name for name in read_report(out).get("images", [])}
    for path in (out / IMAGES).rglob("*"):
        if not (path in ours or path.is_dir() or path.name in ("Thumbs.db", ".DS_Store")):
            raise UserError(f"{path} is not the converter's, and would be lost. Move it away.")


def _split(scenes: list[Scene], shares: Shares) -> dict[str, list[Scene]]:
    unscored = [scene for scene in scenes if scene.model_labelled]
    if not (scenes := [scene for scene in scenes if not scene.model_labelled]):
        return dict(zip(SPLITS, (unscored, [], []), strict=True))
    trained_on = set(frames_of_people(unscored))
    rest, test = split_footage(scenes, shares.test, shares.seed, trained_on)
    if shares.test and not test:
        raise UserError(
            f"These {len(scenes)} frames of {len(frames_of_people(scenes))} people make no test "
            "set, which needs two people who are each seen twice and never in training. "
            "Add footage, raise --test, or pass --test 0 to train without figures."
        )
    share = shares.holdout * len(scenes) / len(rest)
    train, holdout = split_footage(
        rest, share, shares.seed, trained_on.union(frames_of_people(test))
    )
    return dict(zip(SPLITS, (train + unscored, holdout, test), strict=True))
