"""The features of each crop at each scale."""

import hashlib
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from mmps.errors import UserError
from salr.resizing import Size, resize

Feature = Callable[[Sequence[np.ndarray]], list[np.ndarray]]
Cache = MutableMapping[tuple, list[np.ndarray]]

_BATCH = 32
_CACHED_CROPS = 4000  # about 1 GB of the default features
_THREADS = ThreadpoolController()


def progress(crops: int) -> tqdm:
    return tqdm(desc="Describing", total=crops, unit="crop", delay=3, mininterval=2)


def _digest(crop: np.ndarray) -> str:
    """Name a crop by its pixels."""
    return hashlib.blake2b(repr(crop.shape).encode() + crop.tobytes(), digest_size=8).hexdigest()


@dataclass(frozen=True)
class Pyramid:
    """Describes crops at each of ``sizes``, and mirrored too if ``mirror``.

    A crop smaller than a size is enlarged to it if ``enlarge``, and is otherwise left as it is.
    """

    features: Sequence[Feature]
    sizes: tuple[Size, ...]
    enlarge: bool
    mirror: bool

    def __call__(self, crops: Sequence[np.ndarray], cache: Cache | None = None) -> list[np.ndarray]:
        """Return a (crops, sizes, views, d) half-precision array for each block of features."""
        cache = {} if cache is None else cache
        keys = [(_digest(crop), self.sizes, self.enlarge, self.mirror) for crop in crops]
        described = {key: cache[key] for key in keys if key in cache}
        new = [*{k: crop for k, crop in zip(keys, crops, strict=True) if k not in cache}.items()]
        # NumPy's threads spin after each small resize, which halves the speed of torch's.
        with _THREADS.limit(limits=1, user_api="blas"), progress(len(new)) as bar:
            for start in range(0, len(new), _BATCH):
                batch = dict(new[start : start + _BATCH])
                described.update(zip(batch, self._describe([*batch.values()]), strict=True))
                bar.update(len(batch))
        cache.update((key, described[key]) for key, _ in new[: max(_CACHED_CROPS - len(cache), 0)])
        return [np.stack(block) for block in zip(*(described[key] for key in keys), strict=True)]

    def _describe(self, crops: list[np.ndarray]) -> list[list[np.ndarray]]:
        images: list[np.ndarray] = []
        rows = []
        for crop in crops:
            height, width = crop.shape[:2]
            sizes = self.sizes
            if not self.enlarge:  # a tiny crop is then the same at most sizes, and described once
                sizes = tuple((min(h, height), min(w, width)) for h, w in sizes)
            first = {}
            for size in dict.fromkeys(sizes):
                first[size] = len(images)
                resized = resize(crop, size)
                images += [resized, resized[:, ::-1]][: 1 + self.mirror]
            rows.append([range(first[size], first[size] + 1 + self.mirror) for size in sizes])
        batches = [self._blocks(images[i : i + _BATCH]) for i in range(0, len(images), _BATCH)]
        blocks = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
        return [[block[np.array(own)] for block in blocks] for own in rows]

    def _blocks(self, images: list[np.ndarray]) -> list[np.ndarray]:
        blocks = [np.asarray(block) for feature in self.features for block in feature(images)]
        if not all(block.ndim == 2 and len(block) == len(images) for block in blocks):
            raise UserError(
                "A feature must return a list of arrays, each with a row for each crop."
            )
        if not all((np.abs(block) < np.finfo(np.float16).max).all() for block in blocks):
            raise UserError("A feature is NaN, or is 65,504 or more. Scale the features down.")
        return [block.astype(np.float16) for block in blocks]
