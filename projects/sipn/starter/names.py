"""How a user asks for the starter. Importing this does not import torch."""

import os
from pathlib import Path

from mmps.files import PathLike

STARTER = "starter"


def is_starter(model: PathLike) -> bool:
    """Say whether MODEL is the word, or a folder, which then has to hold the starter's weights."""
    return os.fspath(model).lower() == STARTER or Path(model).is_dir()
