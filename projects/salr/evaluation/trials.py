"""Low-resolution protocols as data, and the seeded trials that they give."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mmps.errors import UserError
from salr.resizing import Size, resize, scaled


@dataclass(frozen=True, eq=False)
class Crop:
    pixels: np.ndarray
    person: str
    camera: str


@dataclass(frozen=True)
class Split:
    """Probe crops and gallery crops, with the person in each."""

    probes: list[np.ndarray]
    gallery: list[np.ndarray]
    probe_people: list[str]
    gallery_people: list[str]


@dataclass(frozen=True)
class Protocol:
    """How people are split, and crops shrunk.

    Args:
        test_people: How many people are tested or, below 1, what share.
        size: The (height, width) that every crop is first brought to, if any.
        probe_camera: None is the camera with the tallest crops. The others are the gallery.
        gallery_range: Each gallery crop is shrunk by a scale drawn from this range.
        probe_choices: Each probe is shrunk by one of these scales.
        shrink_training: Shrink the training crops too. Otherwise they stay sharp.
        one_crop_each: Keep one crop of each person on each side. A test gallery always does.
        holdout: Tune, by testing on this share of the people whom no trial tests.
        reserved: The (test_people, trials) that a holdout avoids, at seed 0. None is this
            protocol's people in five trials.
    """

    test_people: float
    trials: int = 5
    size: Size | None = None
    probe_camera: str | None = None
    gallery_range: tuple[float, float] | None = None
    probe_choices: Sequence[float] | None = None
    shrink_training: bool = False
    one_crop_each: bool = False
    holdout: float = 0
    reserved: tuple[int, int] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.trials < 1 or self.seed < 0 or not 0 <= self.holdout < 1:
            raise UserError("Give 1 trial or more, a seed from 0 up, and a holdout below 1.")
        for name, length in (("size", 2), ("gallery_range", 2), ("probe_choices", None)):
            value = getattr(self, name)
            if value is not None and (
                np.shape(value) != (length or np.size(value),) or min(value) <= 0
            ):
                raise UserError(
                    f"{name} is {value}. Give a list of {length or 'some'} numbers above 0."
                )


class Trials:
    """The trials of a protocol on a set of crops. Only people seen on both sides take part."""

    def __init__(self, crops: Sequence[Crop], protocol: Protocol) -> None:
        self.protocol = protocol
        self.probe_camera = _probe_camera(crops, protocol.probe_camera)
        self._crops: dict[str, tuple[list, list]] = defaultdict(lambda: ([], []))
        for crop in crops:
            pixels = resize(crop.pixels, protocol.size) if protocol.size else crop.pixels
            self._crops[crop.person][crop.camera != self.probe_camera].append(pixels)
        self.people = sorted(person for person, sides in self._crops.items() if all(sides))
        self.left_out = len(self._crops) - len(self.people)
        self._tested = protocol.test_people
        if protocol.holdout:
            # Not this run's trials and seed: changing those to tune must not free test people.
            count, trials = protocol.reserved or (protocol.test_people, Protocol.trials)
            tested = {p for n in range(trials) for p in self._divide(count, n, Protocol.seed)[1]}
            self.people = [person for person in self.people if person not in tested]
            self._tested = protocol.holdout
        self._divide(self._tested, 0, protocol.seed)

    def __len__(self) -> int:
        return self.protocol.trials

    def __getitem__(self, trial: int) -> tuple[Split, Split]:
        """Return a trial's training split and test split."""
        if trial >= len(self):
            raise IndexError(trial)
        training, test = self._divide(self._tested, trial, self.protocol.seed)
        return self._split(training, trial, False), self._split(test, trial, True)

    def everyone(self) -> Split:
        return self._split(self.people, 0, False)

    def _divide(self, tested: float, trial: int, seed: int) -> tuple[list[str], list[str]]:
        total = len(self.people)
        count = int(tested) if tested >= 1 else round(tested * total)
        if min(count, total - count) < 2:
            raise UserError(
                f"{total} people are seen by both {self.probe_camera} and another camera"
                f"{' and free for a holdout' * bool(self.protocol.holdout)}, too few to test "
                f"{max(count, 2)} and train on 2. Add people, or set "
                "test_evaluator.protocol.test_people."
            )
        order = np.random.default_rng([seed, trial]).permutation(total)
        training, test = (
            [self.people[i] for i in sorted(p)] for p in (order[count:], order[:count])
        )
        return training, test

    def _split(self, people: list[str], trial: int, is_test: bool) -> Split:
        protocol, split = self.protocol, Split([], [], [], [])
        # Two streams, so that protocols that only shrink differently pick the same crops.
        picks, sizes = np.random.default_rng([protocol.seed, trial, 1 + is_test]).spawn(2)
        for person in people:
            probes, gallery = self._crops[person]
            if protocol.one_crop_each:
                probes = [probes[picks.integers(len(probes))]]
            if protocol.one_crop_each or is_test:
                gallery = [gallery[picks.integers(len(gallery))]]
            if is_test or protocol.shrink_training:
                if protocol.probe_choices:
                    probes = [_shrunk(c, sizes.choice(protocol.probe_choices)) for c in probes]
                if protocol.gallery_range:
                    gallery = [_shrunk(c, sizes.uniform(*protocol.gallery_range)) for c in gallery]
            split.probes.extend(probes)
            split.gallery.extend(gallery)
            split.probe_people.extend([person] * len(probes))
            split.gallery_people.extend([person] * len(gallery))
        return split


def _shrunk(crop: np.ndarray, scale: float) -> np.ndarray:
    return resize(crop, scaled(crop.shape, scale))


def _probe_camera(crops: Sequence[Crop], named: str | None) -> str:
    cameras = sorted({crop.camera for crop in crops})
    if named is None:
        return max(
            cameras, key=lambda c: np.median([len(x.pixels) for x in crops if x.camera == c])
        )
    if str(named) not in cameras:
        raise UserError(f"probe_camera is {named!r}. Give one of {', '.join(cameras)}.")
    return str(named)
