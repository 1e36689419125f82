"""Several processes through mmengine's launchers, which take GPUs and a shared disk for granted."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar
from unittest import mock

import torch
from mmengine import dist

from mmps.errors import UserError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

#: For each launcher: the variable that numbers a machine's processes, and what sets it.
_LOCAL_RANKS = {
    "pytorch": ("LOCAL_RANK", "torchrun, tools/dist_train.sh or tools/dist_test.sh"),
    "slurm": ("SLURM_LOCALID", "srun"),
    "mpi": ("OMPI_COMM_WORLD_LOCAL_RANK", "Open MPI's mpirun"),
}


@contextlib.contextmanager
def launching(launcher: str, settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Check how this process was started, and yield ``settings`` as this machine needs them."""
    variable, starter = _LOCAL_RANKS[launcher]
    if variable not in os.environ:
        raise UserError(f"--launcher {launcher} is for processes that {starter} starts.")
    os.environ["LOCAL_RANK"] = os.environ[variable]  # which the MPI launcher forgets
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if 0 < gpus <= int(os.environ[variable]):
        raise UserError(
            f"This machine has more processes than GPUs ({gpus}). Start one for each GPU, "
            'or set CUDA_VISIBLE_DEVICES="" to run on the CPU.'
        )
    if launcher == "mpi" and "MASTER_ADDR" not in os.environ:
        raise UserError("--launcher mpi needs the first machine's name: mpirun -x MASTER_ADDR=NAME")
    if gpus:
        yield settings
    else:
        with mock.patch("torch.cuda.set_device"):  # every launcher calls it, GPU or not
            yield {**settings, "backend": "gloo"}


@contextlib.contextmanager
def leaving_group() -> Iterator[None]:
    """Leave the group after a success. After an error, that could wait for the others for ever."""
    yield
    if dist.is_distributed():
        # A gloo thread that still holds the last message's tensors aborts an exiting Python.
        dist.barrier()
        torch.distributed.destroy_process_group()


def on_first_rank(work: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a function that all processes call run on rank 0, and give all its result or error.

    So only rank 0 has to see the work folder.
    """

    @functools.wraps(work)
    def shared(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        outcome: list[Any] = [None]
        if dist.is_main_process():
            try:
                outcome = [work(*args, **kwargs)]
            except (UserError, OSError) as error:
                outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    return shared
