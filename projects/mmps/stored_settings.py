"""Building and running a network whose settings came from a file, which may ask for anything."""

import math
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from mmps import limits
from mmps.description import settings_in
from mmps.errors import UserError
from mmps.files import PathLike

#: Settings that cost memory without adding weights. Any other has MAX_SETTING as its limit.
_MOST = {
    r"(img_|crop_)?(size|scale)|.*size_divisor|width|height": limits.MAX_SIDE,
    r"max_per_img|num_queries|num_proposals": limits.MAX_BOXES_IN_A_FRAME,
    r".*scale_factor|sampling_ratio|scales_per_octave": limits.MAX_FACTOR,
    r".*(range|thr|seed|random_state).*": math.inf,  # FCOS's last range is endless
}
_GRIDS = re.compile(r"output_size|roi_feat_size|colour_stripes|.*bins|grid|padding|dilation")
_NO_MEMORY = re.compile(r"DefaultCPUAllocator|Insufficient memory")  # torch's and OpenCV's words
_MAKES_A_SHAPE = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)


def check_numbers(settings: Any, path: PathLike) -> None:
    """Refuse stored settings that hold NaN, or a number that no real network has."""
    for _, key, value in settings_in(settings):
        sides = value if isinstance(value, list | tuple) else [value] * 2
        if not all(isinstance(side, int | float) for side in sides):
            continue
        if _GRIDS.fullmatch(key) and not (
            len(sides) <= 4 and math.prod(min(abs(side), 1e9) for side in sides) <= limits.MAX_CELLS
        ):
            raise _past_limit(path, key, value, f"{limits.MAX_CELLS:,} cells")
        own = (most for name, most in _MOST.items() if re.fullmatch(name, key))
        most = next(own, limits.MAX_SETTING)
        if not all(abs(side) <= most for side in sides):
            raise _past_limit(path, key, value, f"{most:,}")


def _past_limit(path: PathLike, key: str, value: Any, limit: str) -> UserError:
    return UserError(f"{path} sets {key} to {value!s:.40}, and the limit is {limit}.")


@contextmanager
def blamed_on(path: PathLike) -> Iterator[None]:
    """Name the file when the parts that it set up fail. They check few of their arguments."""
    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise
    except UserError as error:
        if str(path) in str(error):
            raise
        raise UserError(f"Cannot use the model {path}. {error}") from error
    except Exception as error:  # as OpenCV's does, a library's error may have no other base
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            raise UserError(
                f"Memory ran out while using the model {path}. Free some, and run it again."
            ) from error
        # With the place, so that a fault of ours can still be found.
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise UserError(
            f"{path} describes a model that does not work: {type(error).__name__}: "
            f"{error!s:.200} ({Path(place.filename).name}, line {place.lineno}). "
            "Give the model.safetensors that training wrote."
        ) from error


class BuildingBudget(TorchFunctionMode):
    """Stops the building of a network that is far larger than the weights in its file."""

    def __init__(self, weights: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        size = sum(tensor.nbytes for tensor in weights.values())
        self._bytes = limits.ALWAYS_BUILT + limits.MAX_BUILDING * size
        self._tensors = limits.MAX_LAYER_TENSORS

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if args and (func in _MAKES_A_SHAPE or func is torch.eye):
            shape = args[0] if isinstance(args[0], list | tuple) else args
            shape = (args[0], args[-1]) if func is torch.eye else shape
            self._bytes -= 4 * abs(math.prod(map(int, shape)))
            self._tensors -= 1
            if min(self._bytes, self._tensors) < 0:
                raise UserError("It describes a network far larger than its weights.")
        return func(*args, **kwargs or {})
