"""What this processor is fast at."""

import torch


def has_fast_bfloat16() -> bool:
    """Emulated, bfloat16 is slower than float32. Every processor with AMX passes this test too."""
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()  # old torch cannot tell
