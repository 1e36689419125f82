"""The ``mmps`` command, and how every verb reports an error."""

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Callable

from mmps import __version__
from mmps.errors import UserError

VERBS = {
    "configs": "list the shipped configs",
    "train": "train a model, export it and score it",
    "test": "score a model on a config's test set",
    "evaluate": "score saved predictions under any protocol",
    "convert": "turn your own annotations into a dataset",
    "check": "describe a dataset, and look for faults in it",
    "index": "find and store everyone in videos and images",
    "search": "find a person in images, videos and indexes",
    "label": "turn an index into a model-labelled dataset",
    "export": "write a model as ONNX",
    "doctor": "describe the installed stack, and how to mend it",
    "draw": "draw a dataset of scenes from a seed",
}


def run(verb: Callable[[list[str]], None], argv: list[str]) -> None:
    """Call a verb. What the user can mend ends in one message, with no traceback."""
    # Importing the toolbox makes a million lasting objects. Scanning them took over a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        verb(argv)
    except (UserError, OSError) as error:
        # A data loader's worker puts its traceback in front of the message.
        sys.exit(f"error: {str(error).rpartition('UserError: ')[2].strip()}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def add_adapt(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--adapt",
        action=argparse.BooleanOptionalAction,
        help="adapt to the footage, with no labels (default: only the starter does)",
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="mmps",
        description="Find a person in uncropped camera frames.",
        epilog="verbs:\n" + "\n".join(f"  {verb:<10}{about}" for verb, about in VERBS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("verb", choices=VERBS, help="see `mmps VERB --help`")
    verb = parser.parse_args(sys.argv[1:2]).verb
    sys.argv[0] = f"mmps {verb}"
    run(importlib.import_module(f"mmps_tools.{verb}").main, sys.argv[2:])
