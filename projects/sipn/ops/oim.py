"""Online Instance Matching: the paper's equations 7 to 10."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmps.errors import UserError
from sipn.ops.ranks import rows_of_all_ranks


class OIMMemory(nn.Module):
    """A lookup table of known people and a circular queue of unlabelled ones.

    A person is named by a key: any integer from 0 up. Negative keys are unlabelled. Call
    ``reset`` with the training set's keys, then ``loss`` and ``update`` once per batch, on
    L2-normalised embeddings. Under ``torch.distributed`` every process does so, with the same keys
    for ``reset``, and all keep the same memory.

    Args:
        dim: Length of an embedding.
        queue_size: How many unlabelled embeddings to keep. May be 0.
        momentum: The share of a table row that an update keeps (the paper's gamma).
        scale: Multiplies similarities before the softmax.
    """

    keys: Tensor
    lookup_table: Tensor
    queue: Tensor
    queue_pointer: Tensor

    def __init__(
        self, dim: int, queue_size: int = 500, momentum: float = 0.5, scale: float = 30.0
    ) -> None:
        super().__init__()
        self.momentum = momentum
        self.scale = scale
        self.register_buffer("keys", torch.zeros(0, dtype=torch.long))
        self.register_buffer("lookup_table", torch.zeros(0, dim))
        self.register_buffer("queue", torch.zeros(queue_size, dim))
        self.register_buffer("queue_pointer", torch.zeros((), dtype=torch.long))

    def reset(self, keys: Tensor | Sequence[int]) -> None:
        """Forget everything, and give the table a row for each labelled person in ``keys``."""
        every = torch.as_tensor(keys).to(self.keys)
        if every.dim() == 0:
            raise UserError(
                f"reset takes each person's key, not a count. Give range({int(every)})."
            )
        self.keys = every[every >= 0].unique()
        self.lookup_table = self.queue.new_zeros(len(self.keys), self.queue.shape[1])
        self.queue.zero_()
        self.queue_pointer.zero_()

    def loss(self, embeddings: Tensor, keys: Tensor) -> Tensor:
        """Return the mean of -log p(right person) over the labelled rows, or 0 with none."""
        labelled = keys >= 0
        rows = self._rows(keys[labelled])
        filled = self.queue.any(dim=1)
        # cat copies, so an update before backward cannot change the gradient.
        memory = torch.cat([self.lookup_table, self.queue[filled]])
        with torch.autocast(embeddings.device.type, enabled=False):
            logits = self.scale * embeddings[labelled].to(memory.dtype) @ memory.T
            return F.cross_entropy(logits, rows, reduction="sum") / max(len(rows), 1)

    @torch.no_grad()
    def update(self, embeddings: Tensor, keys: Tensor) -> None:
        """Merge all processes' labelled embeddings into the table, in order; queue the others."""
        # One overflowed step would otherwise poison every later one.
        finite = embeddings.isfinite().all(dim=1)
        embeddings, keys = rows_of_all_ranks(embeddings[finite].to(self.queue.dtype), keys[finite])
        self._merge(embeddings[keys >= 0], self._rows(keys[keys >= 0]))
        self._enqueue(embeddings[keys < 0])

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        # The table takes the stored one's size, so that loading needs no training set.
        if (keys := state_dict.get(f"{prefix}keys")) is not None and len(keys) != len(self.keys):
            self.reset(keys)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _rows(self, keys: Tensor) -> Tensor:
        unknown = keys[~torch.isin(keys, self.keys)]
        if len(unknown):
            raise UserError(
                f"Person {int(unknown[0])} has no row in the OIM table. "
                "Call reset() with every training key first; in a config, PersonTableHook does."
            )
        return torch.searchsorted(self.keys, keys)

    def _merge(self, embeddings: Tensor, rows: Tensor) -> None:
        # A person's n-th sighting waits for round n, so no round writes a row twice.
        rounds = (rows[:, None] == rows).tril().sum(dim=1)
        for current in rounds.unique():
            now = rounds == current
            merged = torch.lerp(embeddings[now], self.lookup_table[rows[now]], self.momentum)
            self.lookup_table[rows[now]] = F.normalize(merged, dim=1)

    def _enqueue(self, embeddings: Tensor) -> None:
        size, count = len(self.queue), len(embeddings)
        if size:
            slots = (self.queue_pointer + torch.arange(count, device=self.queue.device)) % size
            self.queue[slots[-size:]] = embeddings[-size:]
            self.queue_pointer.copy_((self.queue_pointer + count) % size)
