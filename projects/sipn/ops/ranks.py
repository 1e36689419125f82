"""What several training processes tell each other. With one process, nothing changes."""

import torch
import torch.distributed as dist
from torch import Tensor


def rows_of_all_ranks(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Join each tensor with its fellows, in rank order. A rank may bring any number of rows."""
    if not _in_a_group():
        return tensors
    counts = torch.cat(_gathered(torch.tensor([len(tensors[0])], device=tensors[0].device)))
    present = torch.arange(max(int(counts.max()), 1), device=counts.device) < counts[:, None]
    joined = []
    for tensor in tensors:
        padded = tensor.new_zeros(present.shape[1], *tensor.shape[1:])
        padded[: len(tensor)] = tensor
        joined.append(torch.stack(_gathered(padded))[present])
    return tuple(joined)


def sum_of_all_ranks(tensor: Tensor) -> Tensor:
    if _in_a_group():
        tensor = tensor.clone()
        dist.all_reduce(tensor)
    return tensor


def _in_a_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _gathered(tensor: Tensor) -> list[Tensor]:
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, tensor)
    return parts
