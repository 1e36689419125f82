"""The ``mmps`` command, and how every verb reports an error."""

import argparse
import atexit
import gc
import importlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from mmps import __version__
from mmps.errors import UserError

VERBS = {
    "index": "find and store everyone in videos and images",
    "search": "find a person in images, videos and indexes",
    "label": "turn an index into a model-labelled dataset",
    "convert": "turn your own annotations into a dataset",
    "draw": "draw a small dataset, to try mmps with no data",
    "check": "describe a dataset, and look for faults in it",
    "configs": "list the shipped configs",
    "train": "train a model, save it and score it",
    "test": "score a model on a config's test set",
    "evaluate": "score saved predictions under any protocol",
    "export": "write a model as ONNX",
    "doctor": "check the install, and say how to mend it",
}


def run(verb: Callable[[list[str]], None], argv: list[str]) -> None:
    """Call a verb. What the user can mend ends in one message, with no traceback."""
    # Importing the toolbox makes a million lasting objects. Scanning them took over a second.
    gc.set_threshold(100_000)
    atexit.register(_leave_quickly)
    logging.raiseExceptions = False  # a log on a full disk would print a traceback for each line
    sys.unraisablehook = _keep_interrupts
    try:
        verb(argv)
    except (UserError, OSError) as error:
        # A data loader's worker puts its traceback in front of the message.
        sys.exit(f"error: {str(error).rpartition('UserError: ')[2].strip()}")
    except ImportError as error:
        from mmps.toolbox.remedies import remedy_for

        if not (remedy := remedy_for(str(error))):
            raise
        sys.exit(f"error: {error}. {remedy}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def _leave_quickly() -> None:
    """Skip the last collection. Triton, which torch imports, then reports its objects as leaks."""
    gc.freeze()
    if "triton" in sys.modules:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _keep_interrupts(unraisable: Any) -> None:
    """Repeat a Ctrl-C that landed in a destructor, where Python would drop it and run on."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(unraisable)


def add_adapt(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--adapt",
        action=argparse.BooleanOptionalAction,
        help="learn from the footage itself what tells its people apart, with no labels "
        "(default: only the starter does)",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="mmps",
        usage="mmps VERB [ARGUMENT ...]",
        description="Find a person in uncropped camera frames.\n\nverbs:\n"
        + "\n".join(f"  {verb:<10}{about}" for verb, about in VERBS.items()),
        epilog="`mmps VERB --help` describes a verb.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("verb", choices=VERBS, metavar="VERB", help=argparse.SUPPRESS)
    verb = parser.parse_args(sys.argv[1:2] or ["--help"]).verb
    sys.argv[0] = f"mmps {verb}"
    run(importlib.import_module(f"mmps_tools.{verb}").main, sys.argv[2:])
