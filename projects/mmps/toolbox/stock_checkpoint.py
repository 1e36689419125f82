"""Opening a checkpoint of mmengine's own Runner, without running what it asks to run.

Beside the weights it pickles the history of the losses, with NumPy arrays and ``getattr``, so
``weights_only`` loading refuses it. Allowing those names would let a file run any code. Here each
of them stands for a class that does nothing.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

_NAMES_IN_A_LOG = (
    "mmengine.logging.history_buffer.HistoryBuffer",
    "builtins.getattr",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray._reconstruct",
    "numpy.core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
)


class _Skipped:
    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


def logs_skipped() -> AbstractContextManager:
    """Put this around ``torch.load(weights_only=True)``."""
    if torch.__version__ < "2.6":  # which cannot be told what a name stands for
        return nullcontext()
    return torch.serialization.safe_globals([(_Skipped, name) for name in _NAMES_IN_A_LOG])
