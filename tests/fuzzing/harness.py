"""Spoils one file from a seed, uses it, and says whether the outcome is one that we allow."""

import random
import signal
import traceback
import warnings
from contextlib import contextmanager

import numpy as np

from mmps.errors import UserError
from tests.fuzzing.mutations import in_bytes

USED, REFUSED = "used", "refused"
_CPU_SECONDS = 20  # sixty times what the slowest target takes


class Hang(BaseException):
    pass


def outcome(target, sound, seed):
    """Return ``USED``, ``REFUSED``, or what went wrong. ``sound`` is the unspoilt result."""
    rng = random.Random(seed)
    file = rng.choice(target.files)
    mutation, original = rng.choice(target.mutations(file)), file.read_bytes()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        file.write_bytes(mutation(original, rng))
    try:
        verdict = _verdict(target, file, sound if mutation is in_bytes else None)
    finally:
        file.write_bytes(original)
    return verdict if verdict in (USED, REFUSED) else f"{file.name}, {mutation.__name__}: {verdict}"


def numbers(result):
    if isinstance(result, list):
        return np.concatenate([[], *map(numbers, result)])
    return np.ravel(result)


def _verdict(target, file, sound):
    try:
        with _watched():
            result = numbers(target.use())
    except UserError as error:
        if _ran_out_of_memory(error):
            return f"refused only when memory ran out: {error}"
        is_named = file.name in str(error) or (target.folder and target.folder.name in str(error))
        return REFUSED if is_named else f"the error does not name it: {str(error)[:300]}"
    except (Exception, Hang) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"{type(error).__name__} at {place.filename}:{place.lineno}: {str(error)[:300]}"
    if not np.isfinite(result).all():
        return "the result is not finite"
    if target.has_checksum and sound is not None and not np.array_equal(result, sound):
        return "the damage silently changed the result"
    return USED


def _ran_out_of_memory(error):
    while error and not (isinstance(error, MemoryError) or "allocate" in str(error)):
        error = error.__cause__
    return error is not None


@contextmanager
def _watched():
    """Raise on a hang, and on the warnings of arithmetic that has gone wrong."""

    def stop(*_):
        raise Hang(f"no end after {_CPU_SECONDS} CPU-seconds")

    earlier = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            warnings.filterwarnings("ignore", module="PIL")  # as mmps.images does
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, earlier)
