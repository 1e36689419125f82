"""Telling who is who from two facts: people stay from frame to frame, and nobody is there twice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise

import numpy as np
from scipy.sparse import csr_array

LINK_QUANTILE = 0.9  # of strangers' likeness, which a link has to pass
_TOWARDS_LINKS = 0.4  # and the part of the way from strangers to a usual link
_LATER, _JUDGED_TOGETHER = 20, 200  # frames, and people
_MIN_WINS = 0.65  # frames in no order have 0.5
_STRETCHES = 120
_MOST_IN_A_CROWD = 100  # more would add pairs of strangers, and nothing new
_JOIN_QUANTILE, _JOIN_ROUNDS = 0.99, 4
_TOWARDS_SAME = 0.7  # the best of many strangers passes any quantile
_TRACKS_AT_ONCE = 1024


@dataclass(frozen=True, eq=False)
class Footage:
    """People in the order of their frames.

    Attributes:
        embeddings: (n, d), of unit length.
        frames: The number of each person's frame, which never falls.
        cameras: The name of each person's camera, as objects.
    """

    embeddings: np.ndarray
    frames: np.ndarray
    cameras: np.ndarray

    @classmethod
    def of(cls, frames: Sequence[tuple[str, np.ndarray]], most: int) -> "Footage":
        """Join each frame's camera and embeddings, keeping ``stretches`` of them."""
        cameras, crowds = zip(*frames, strict=True)
        numbers = np.arange(len(frames)).repeat([len(crowd) for crowd in crowds])
        names = np.array(cameras, object)
        numbers = numbers[stretches(numbers, names[numbers], most)]
        embeddings = np.concatenate([crowds[0][:0], *(crowds[n] for n in np.unique(numbers))])
        return cls(embeddings, numbers, names[numbers])

    def __getitem__(self, rows: np.ndarray) -> "Footage":
        return Footage(self.embeddings[rows], self.frames[rows], self.cameras[rows])

    @cached_property
    def crowds(self) -> list[slice]:
        """The rows of each frame."""
        starts = np.unique(self.frames, return_index=True)[1].tolist()
        return [slice(*ends) for ends in pairwise([*starts, len(self.frames)])]

    def pairs_of_strangers(self) -> int:
        return sum(math.comb(rows.stop - rows.start, 2) for rows in self.crowds)

    def likeness_of_strangers(self) -> np.ndarray:
        """Compare each two people who share a frame."""
        crowds = [self.embeddings[rows][:_MOST_IN_A_CROWD] for rows in self.crowds]
        return np.concatenate([[], *((x @ x.T)[np.triu_indices(len(x), 1)] for x in crowds)])


def stretches(frames: np.ndarray, cameras: np.ndarray, most: int) -> np.ndarray:
    """Choose about ``most`` rows at most: runs of whole frames, from each camera in turn."""
    if len(frames) <= most:
        return np.arange(len(frames))
    length, rng = max(most // _STRETCHES, 1), np.random.default_rng(0)
    camera = np.cumsum(np.r_[True, cameras[1:] != cameras[:-1]])
    # Cameras of a few pictures each count as one, since a run has to hold neighbours.
    camera[np.bincount(camera)[camera] < length // 4] = 0
    order = camera.argsort(kind="stable")
    place = np.empty_like(order)  # of each row among its camera's
    place[order] = np.arange(len(order)) - np.searchsorted(camera[order], camera[order])
    runs = numbered_pairs(camera, place[np.searchsorted(frames, frames)] // length)
    owners = camera[np.unique(runs, return_index=True)[1]]
    shuffled = np.lexsort((rng.random(len(owners)), owners))
    turn = np.arange(len(owners)) - np.searchsorted(owners, owners)
    queue = shuffled[np.lexsort((rng.random(len(owners)), turn))]
    chosen = queue[: np.searchsorted(np.bincount(runs)[queue].cumsum(), most) + 1]
    return np.flatnonzero(np.isin(runs, chosen))


def follow(footage: Footage) -> np.ndarray:
    """Number tracks from 0. Two people in neighbouring frames link if each is the other's best."""
    tracks, links = np.arange(len(footage.frames)), [np.zeros((0, 3))]
    if not len(strangers := footage.likeness_of_strangers()):
        return tracks
    for before, now in compress(pairwise(footage.crowds), _in_order(footage)):
        likeness = footage.embeddings[before] @ footage.embeddings[now].T
        best = likeness.argmax(axis=1)
        mutual = likeness.argmax(axis=0)[best] == np.arange(len(best))
        links.append(np.c_[tracks[before], tracks[now][best], likeness.max(axis=1)][mutual])
    earlier, later, likeness = np.concatenate(links).T
    if len(likeness):
        # Someone who leaves and someone who enters are each other's best, for want of another.
        between = np.interp(_TOWARDS_LINKS, [0, 1], [np.median(strangers), np.median(likeness)])
        kept = likeness > max(np.quantile(strangers, LINK_QUANTILE), between)
        for one, other in zip(earlier[kept].astype(int), later[kept].astype(int), strict=True):
            tracks[other] = tracks[one]
    return renumbered(tracks)


def _in_order(footage: Footage) -> np.ndarray:
    """Say of each frame whether, around it, the next frame is more alike than a later one.

    Between unrelated pictures, somebody is always a little like somebody else.
    """
    crowds = [footage.embeddings[rows] for rows in footage.crowds]
    count, sizes = len(crowds), [len(crowd) for crowd in crowds]

    def best(frame: int, later: int) -> np.ndarray:
        return (crowds[frame] @ crowds[(frame + later) % count].T).max(axis=1)

    wins = [np.sum(best(n, 1) > best(n, min(count // 2, _LATER))) for n in range(count)]
    parts = max(sum(sizes) // _JUDGED_TOGETHER, 1)
    part = renumbered((np.cumsum(sizes) - 1) * parts // sum(sizes))
    return (np.bincount(part, wins) >= _MIN_WINS * np.bincount(part, sizes))[part]


def join(footage: Footage, tracks: np.ndarray) -> np.ndarray:
    """Give one number to tracks that never meet and are more alike than nearly all that do."""
    threshold = None
    for _ in range(_JOIN_ROUNDS):
        looks = unit(track_means(footage.embeddings, tracks))
        seen = csr_array((np.ones(len(tracks), bool), (tracks, renumbered(footage.frames))))
        met = seen @ seen.T
        if threshold is None:
            strangers = Footage(looks[tracks], footage.frames, footage.cameras)
            if not len(likeness := strangers.likeness_of_strangers()):
                break
            between = np.interp(_TOWARDS_SAME, [0, 1], [np.median(likeness), 1])
            threshold = max(np.quantile(likeness, _JOIN_QUANTILE), between)
        own, best = np.arange(len(looks)), []
        for start in own[::_TRACKS_AT_ONCE]:
            rows = slice(start, start + _TRACKS_AT_ONCE)
            likeness = np.where(met[rows].toarray(), -np.inf, looks[rows] @ looks.T)
            best.append(np.where(likeness.max(1) > threshold, likeness.argmax(1), own[rows]))
        if ((other := np.concatenate(best)) == own).all():
            break
        tracks = renumbered(np.where(other[other] == own, np.minimum(own, other), own))[tracks]
    return tracks


def track_means(embeddings: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    shares = (1 / np.bincount(tracks)[tracks]).astype(embeddings.dtype)
    return csr_array((shares, (tracks, np.arange(len(tracks))))) @ embeddings


def renumbered(numbers: np.ndarray) -> np.ndarray:
    """Number the distinct values from 0, in their order."""
    return np.unique(numbers, return_inverse=True)[1]


def numbered_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the distinct pairs of two 32-bit integers from 0, in their order."""
    return renumbered((first.astype(np.int64) << 32) + second.astype(np.int64))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
