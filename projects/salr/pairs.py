"""Distances at each scale: for every pair in a search, and for some pairs in training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

MAX_MATCHES = 2000  # many crops of each person would otherwise give pairs by the million
_PAIRS_AT_ONCE = 256
_DISTANCES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Prepared:
    """Crops ready to be compared.

    Each has (scales, d) vectors for each block, its own scale, and a factor on its distances.
    """

    vectors: list[np.ndarray]
    scales: np.ndarray
    handicaps: np.ndarray
    side: int | None = None

    def __len__(self) -> int:
        return len(self.scales)

    @cached_property
    def squared_lengths(self) -> list[np.ndarray]:
        return [np.einsum("nkd,nkd->kn", block, block) for block in self.vectors]

    def __getitem__(self, crops: slice) -> "Prepared":
        return Prepared(
            [block[crops] for block in self.vectors],
            self.scales[crops],
            self.handicaps[crops],
            self.side,
        )


def compare(probes: Prepared, gallery: Prepared) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, a few probes at a time, distances (pairs, blocks, scales) and each pair's scale."""
    levels = max(side.vectors[0].shape[1] for side in (probes, gallery))
    step = max(_DISTANCES_AT_ONCE // (len(gallery) * levels * len(gallery.vectors)), 1)
    for start in range(0, len(probes), step):
        few, squares = probes[start : start + step], []
        for block, (asked, held) in enumerate(zip(few.vectors, gallery.vectors, strict=True)):
            lengths = (
                few.squared_lengths[block][..., None] + gallery.squared_lengths[block][:, None]
            )
            squares.append(lengths - 2 * (asked.transpose(1, 0, 2) @ held.transpose(1, 2, 0)))
        distances = (np.sqrt(np.stack(squares).clip(min=0)) * gallery.handicaps).transpose(
            2, 3, 0, 1
        )
        scales = np.minimum.outer(few.scales, gallery.scales)
        yield distances.reshape(-1, *distances.shape[2:]), scales.ravel()


def draw_pairs(
    probes: Prepared,
    gallery: Prepared,
    people: tuple[np.ndarray, np.ndarray],
    negatives: int,
    limits: Sequence[float] | None,
    share: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return pairs' distances (pairs, blocks, scales), their own scales, and which of them match.

    With ``limits``, the scales of the blocks, the pairs are drawn again with each side shrunk to
    each. That is free: a shrunken crop's pyramid is its own, with one level repeated upwards.
    ``share`` is the part of ``MAX_MATCHES`` that this call may use.
    """
    copies: list[tuple[int | None, int | None]] = [(None, None)]
    for level in range(len(limits or ()) - 1):
        copies += [(None, level), (level, None)]
    partners = [np.flatnonzero(people[1] == person) for person in people[0]]
    ends = np.cumsum([len(found) for found in partners])

    drawn = []
    for levels in copies:
        chosen = rng.choice(ends[-1], min(ends[-1], int(share * MAX_MATCHES) + 1), replace=False)
        asked = np.searchsorted(ends, chosen, side="right")
        found = np.array([partners[p][n - ends[p]] for p, n in zip(asked, chosen, strict=True)])
        asked = np.tile(asked, 1 + negatives)
        others = rng.integers(len(people[1]), size=len(asked) - len(found))
        while (clash := people[1][others] == people[0][asked[len(found) :]]).any():
            others[clash] = rng.integers(len(people[1]), size=clash.sum())
        rows = (asked, np.concatenate([found, others]))

        scales = np.minimum(probes.scales[rows[0]], gallery.scales[rows[1]])
        for cap in levels:
            if limits is not None and cap is not None:
                scales = scales.clip(max=limits[cap])
        blocks = [
            _distances([_capped(b, level) for b, level in zip(pair, levels, strict=True)], rows)
            for pair in zip(probes.vectors, gallery.vectors, strict=True)
        ]
        drawn.append(
            (
                np.stack(blocks, axis=1) * gallery.handicaps[rows[1], None, None],
                scales,
                np.arange(len(asked)) < len(found),
            )
        )
    distances, scales, same = (np.concatenate(part) for part in zip(*drawn, strict=True))
    return distances, scales, same


def _capped(vectors: np.ndarray, level: int | None) -> np.ndarray:
    return vectors if level is None else vectors[:, np.arange(vectors.shape[1]).clip(max=level)]


def _distances(sides: list[np.ndarray], rows: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    parts = []
    for start in range(0, len(rows[0]), _PAIRS_AT_ONCE):
        gap = np.subtract(
            *(v[r[start : start + _PAIRS_AT_ONCE]] for v, r in zip(sides, rows, strict=True))
        )
        parts.append(np.sqrt(np.einsum("nkd,nkd->nk", gap, gap)))
    return np.concatenate(parts)
