"""Protocols as data: which frames each query is searched in, and where its person stands."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mmps.errors import UserError
from sipn.datasets.records import STANDARD_LIST, Scene, frames_of_people

SUBSETS = ("occlusion", "low-resolution")
GALLERIES = ("whole", "cross-camera", "apart", *SUBSETS)
APART_SECONDS = 10
_NO_MATCH: dict[object, str] = {
    "cross-camera": "It needs ids that are shared between cameras.",
    "apart": f"It needs people who are seen more than {APART_SECONDS} seconds apart.",
}


@dataclass(frozen=True)
class Protocol:
    """How a test set is scored. docs/evaluation.md gives the rules.

    Attributes:
        gallery: One of ``GALLERIES``, a number of frames, or None for the dataset's standard.
        whole_if_fewer: Use the whole gallery if it is smaller than that number, as a holdout's is.
        flat_iou: Ask an IoU of 0.5 of small people too.
        context: Rescore by context matching: True for the dataset's (k1, k2), or such a pair.
        true_boxes: The detections have to be the true boxes.
        seed: Chooses sampled galleries.
    """

    gallery: str | int | None = None
    whole_if_fewer: bool = False
    flat_iou: bool = False
    context: bool | tuple[int, int] = False
    true_boxes: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.gallery is not None:
            name = str(self.gallery).lower().replace("_", "-")
            if name not in GALLERIES and not (name.isdecimal() and int(name) > 0):
                raise UserError(
                    f"There is no protocol {self.gallery}. "
                    f"Use {', '.join(GALLERIES)} or a number of frames."
                )
            object.__setattr__(self, "gallery", int(name) if name.isdecimal() else name)
        is_pair = np.shape(self.context) == (2,) and np.min(self.context) > 0
        if not (is_pair or isinstance(self.context, bool)) or self.seed < 0:
            raise UserError("Give context as True or as (k1, k2), and a seed of 0 or more.")

    @classmethod
    def from_config(cls, settings: "Protocol | dict[str, Any] | str | int | None") -> "Protocol":
        """Take a config's ``protocol``: a dict of these attributes, or the gallery alone."""
        if isinstance(settings, Protocol):
            return settings
        if not isinstance(settings, dict):
            return cls(settings)
        if unknown := sorted(settings.keys() - cls.__annotations__.keys()):
            raise UserError(
                f"A protocol has no {unknown[0]}. Use {', '.join(cls.__annotations__)}."
            )
        return cls(**settings)

    def __str__(self) -> str:
        gallery = f"gallery of {self.gallery}" if isinstance(self.gallery, int) else self.gallery
        rules = {"flat IoU": self.flat_iou, "context": self.context, "true boxes": self.true_boxes}
        return ", ".join([gallery or "standard", *(name for name, on in rules.items() if on)])


def search_metric_of(evaluator: Any) -> Any:
    """Return our metric's part of an evaluator's config, which may list several, or None."""
    metrics = evaluator.get("metrics", evaluator) if isinstance(evaluator, dict) else evaluator
    if not isinstance(metrics, list | tuple):
        return metrics
    return next((one for one in metrics if "PersonSearch" in str(one.get("type"))), None)


def protocol_of(evaluator: Any) -> Protocol:
    """Return the protocol in an evaluator's config."""
    return Protocol.from_config((search_metric_of(evaluator) or {}).get("protocol"))


@dataclass(frozen=True, eq=False)
class Trials:
    """A protocol, applied to a test set.

    Attributes:
        protocol: With the dataset's own gallery and context filled in.
        scenes: Sorted by name. Every index of a scene refers to these.
        query_scene, query_box, query_key: A row for each query.
        galleries: For each query, packed bits that say which scenes it is searched in.
        target_scene, target_box: The sightings to be found. An empty box counts, but is never hit.
        targets: For each query, the start and end of its rows among those. Only the ones in its
            gallery count.
        left_out: How many more queries have no sighting in their gallery.
    """

    protocol: Protocol
    scenes: list[Scene]
    query_scene: np.ndarray
    query_box: np.ndarray
    query_key: np.ndarray
    galleries: np.ndarray
    target_scene: np.ndarray
    target_box: np.ndarray
    targets: np.ndarray
    left_out: int = 0

    def __len__(self) -> int:
        return len(self.query_key)

    def gallery(self, query: int) -> np.ndarray:
        """Say of each scene whether a query is searched in it."""
        return np.unpackbits(self.galleries[query], count=len(self.scenes)).view(bool)

    def scenes_with_person(self, query: int) -> np.ndarray:
        start, end = self.targets[query]
        return self.target_scene[start:end]

    def with_galleries(self, galleries: Iterable[np.ndarray]) -> "Trials":
        return replace(self, galleries=np.array([np.packbits(mask) for mask in galleries]))


def make_trials(scenes: list[Scene], protocol: Protocol) -> Trials:
    """Lay out every query's search, or say why these scenes cannot be scored so."""
    scenes = sorted(scenes, key=lambda scene: scene.name)
    if len({scene.name for scene in scenes}) < len(scenes):
        raise UserError("Two test images have the same file name. Test one dataset at a time.")
    if any(scene.model_labelled for scene in scenes):
        raise UserError(
            "The frames to be scored are model-labelled, and agreeing with a model is not "
            "accuracy. Score on frames that people have labelled, and leave out --holdout."
        )
    if not any(len(scene.queries) for scene in scenes):
        raise UserError(
            "There is nothing to search for: the frames to be scored hold no query."
            + " A dataset from `mmps label` or `convert --test 0` has no test set." * (not scenes)
        )
    is_published = scenes[0].lists is not None
    gallery = protocol.gallery or (STANDARD_LIST if is_published else "whole")
    if isinstance(gallery, int) and gallery >= len(scenes) and not is_published:
        if not protocol.whole_if_fewer:
            raise UserError(
                f"A gallery of {gallery} frames is more than the {len(scenes) - 1} that there are "
                "beside a query's own. Give a smaller number, or the protocol whole."
            )
        gallery = "whole"
    context = protocol.context
    if context is True:
        context = (10, 3) if is_published else (30, 4)
    protocol = replace(protocol, gallery=gallery, context=context)

    if is_published and gallery not in ("cross-camera", "apart"):
        trials = _published(scenes, protocol)
        return _answerable(widened(trials) if gallery == "whole" else trials)
    if gallery in SUBSETS:
        raise UserError(
            f"Only CUHK-SYSU's test set has the {gallery} subset. Use another protocol."
        )
    trials = _of_every_query(scenes, protocol)
    trials = _answerable(trials.with_galleries(_other_frames(trials)))
    return sampled(trials, gallery) if isinstance(gallery, int) else trials


def widened(trials: Trials) -> Trials:
    """Add every frame but the query's own to each gallery."""
    frames = np.arange(len(trials.scenes))
    return trials.with_galleries(
        trials.gallery(query) | (frames != own) for query, own in enumerate(trials.query_scene)
    )


def sampled(trials: Trials, size: int) -> Trials:
    """Cut each gallery to the person's frames and enough others to make ``size``.

    The others come from one shuffled ring, entered at a random place, so that a larger gallery
    holds every frame of a smaller one.
    """
    rng = np.random.default_rng(trials.protocol.seed)
    ring = rng.permutation(len(trials.scenes))
    places = rng.integers(len(ring), size=len(trials))
    twice = np.tile(ring, 2)

    def cut(query: int) -> np.ndarray:
        others, kept = trials.gallery(query), np.zeros(len(ring), dtype=bool)
        own = trials.scenes_with_person(query)
        kept[own], others[own] = others[own], False
        order = twice[places[query] : places[query] + len(ring)]
        kept[order[others.take(order)][: max(size - np.count_nonzero(kept), 0)]] = True
        return kept

    return trials.with_galleries(map(cut, range(len(trials))))


def _of_every_query(scenes: list[Scene], protocol: Protocol) -> Trials:
    asked = sorted(
        (index, box, key)
        for index, scene in enumerate(scenes)
        for box, key in zip(scene.queries.boxes.tolist(), scene.queries.keys.tolist(), strict=True)
    )
    frames, ranges = frames_of_people(scenes), {}
    sightings: list[tuple[int, np.ndarray]] = []
    for key in {key for _, _, key in asked}:
        start = len(sightings)
        sightings += [(i, scenes[i].people.boxes[row]) for i, row in frames.get(key, {}).items()]
        ranges[key] = start, len(sightings)
    return _trials(protocol, scenes, asked, sightings, [ranges[key] for _, _, key in asked])


def _published(scenes: list[Scene], protocol: Protocol) -> Trials:
    assert scenes[0].lists is not None and protocol.gallery is not None
    index = {scene.name: row for row, scene in enumerate(scenes)}
    listed = scenes[0].lists.read(protocol.gallery, list(index))
    sightings: list[tuple[int, np.ndarray]] = []
    ranges = []
    for query in listed:
        start, seen = len(sightings), set()
        for name, box in query.sightings:
            # An image that is listed twice counts twice, and is scored once.
            sightings.append((index[name], box * (name not in seen)))
            seen.add(name)
        ranges.append((start, len(sightings)))
    asked = [(index[query.image], query.box, query.key) for query in listed]
    return _trials(protocol, scenes, asked, sightings, ranges).with_galleries(
        np.bincount(query.gallery, minlength=len(scenes)) > 0 for query in listed
    )


def _trials(
    protocol: Protocol, scenes: list[Scene], asked: list, sightings: list, ranges: list
) -> Trials:
    """Pack (scene, box, key) queries and (scene, box) sightings, with no galleries yet."""
    query_scene, query_box, query_key = map(np.array, zip(*asked, strict=True))
    target_scene = np.array([scene for scene, _ in sightings], dtype=int)
    target_box = np.reshape([box for _, box in sightings], (-1, 4))
    queries, targets = (query_scene, query_box, query_key), (target_scene, target_box)
    return Trials(protocol, scenes, *queries, np.zeros(0), *targets, np.array(ranges))


def _other_frames(trials: Trials) -> Iterator[np.ndarray]:
    scenes = trials.scenes
    if trials.protocol.gallery == "cross-camera":
        cameras = _numbered(scenes, "camera", "cross-camera")
        if not cameras.any():
            raise UserError(
                f"The protocol cross-camera needs two cameras, and every test frame is from "
                f"{scenes[0].camera}. Use apart, which leaves out the query's own moment."
            )
        return (cameras != cameras[own] for own in trials.query_scene)
    if trials.protocol.gallery == "apart":
        videos = _numbered(scenes, "video", "apart")
        _numbered(scenes, "time", "apart")
        times = np.array([scene.time for scene in scenes])
        return (
            (videos != videos[own]) | (abs(times - times[own]) > APART_SECONDS + 1e-6)
            for own in trials.query_scene
        )
    frames = np.arange(len(scenes))
    return (frames != own for own in trials.query_scene)


def _numbered(scenes: list[Scene], attribute: str, protocol: str) -> np.ndarray:
    values = [getattr(scene, attribute) for scene in scenes]
    if None in values:
        raise UserError(
            f"The protocol {protocol} needs each frame's {attribute}, and the dataset gives none "
            f"for {scenes[values.index(None)].name}. Use the protocol whole"
            + (", or give mmps convert --fps." if attribute == "time" else ".")
        )
    return np.unique(values, return_inverse=True)[1]


def _answerable(trials: Trials) -> Trials:
    kept = np.array(
        [trials.gallery(q)[trials.scenes_with_person(q)].any() for q in range(len(trials))]
    )
    if not kept.any():
        raise UserError(
            f"There is nothing to search for under the protocol {trials.protocol.gallery}: no "
            "query's person appears in a frame of its gallery. "
            + _NO_MATCH.get(trials.protocol.gallery, "Check the dataset's queries.")
        )
    per_query = ("query_scene", "query_box", "query_key", "galleries", "targets")
    rows = {name: getattr(trials, name)[kept] for name in per_query}
    return replace(trials, left_out=int((~kept).sum()), **rows)
