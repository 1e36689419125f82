"""What this processor is fast at."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def has_fast_bfloat16() -> bool:
    """Emulated, bfloat16 is slower than float32. Every processor with AMX passes this test too."""
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()  # old torch cannot tell


def maps_in_bfloat16(
    backbone: Callable[[Tensor], Sequence[Tensor]], images: Tensor
) -> tuple[Tensor, ...]:
    """Run in bfloat16 on a CPU that has it. The maps are float32, which boxes need."""
    if not (images.is_cpu and has_fast_bfloat16()):
        return tuple(backbone(images))
    with torch.autocast("cpu", torch.bfloat16):
        return tuple(level.float() for level in backbone(images))
