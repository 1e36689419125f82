"""Pretrained weights, from a local file or a Hugging Face repository."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from mmps.errors import UserError
from mmps.model_file import read_checkpoint, read_outline, unmatched_weights

_FILE = "model.safetensors"


def load_pretrained(
    module: torch.nn.Module, source: str, spelling: Callable[[str], str] = str, network: str = ""
) -> None:
    """Fill all of ``module`` from ``source``, which may hold more. Anything less is an error.

    Two names match if ``spelling`` makes them equal. Errors call the module ``network``.
    """
    stored = read_checkpoint(_local_file(source))["state_dict"]
    own = {spelling(name): name for name in module.state_dict()}
    tensors = {own[spelling(name)]: stored[name] for name in stored if spelling(name) in own}
    if unmatched := unmatched_weights(module, tensors):
        raise UserError(
            f"The pretrained weights {source} do not fit {network or type(module).__name__}: "
            f"{len(unmatched)} are missing or of another shape, such as {unmatched[0]}. "
            "Set `pretrained` to weights of this network, or to None for a random start."
        )
    module.load_state_dict(tensors, strict=False)


def _local_file(source: str) -> Path:
    if isinstance(source, bool):
        raise UserError(f"pretrained is {source}. Give a repository, a file, or None.")
    path = Path(source).expanduser()
    if path.is_dir():
        return path / _FILE
    if path.exists() or path.suffix in (".safetensors", ".pth", ".pt", ".bin"):
        return path
    return download(
        source,
        "Check the name and the network, or download that repository's model.safetensors and "
        "pass --cfg-options pretrained=FILE.",
    )


def download(source: str, remedy: str) -> Path:
    """Return the weights of ``repository`` or ``repository@revision``. An error ends in ``remedy``.

    They are fetched once. The client alone would ask the network each time, and follow the
    repository to other weights between one run and the next.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, revision = source.partition("@")
    cached = None
    with suppress(UserError, ValueError):  # a damaged copy is fetched again, and a bad name fails
        cached = try_to_load_from_cache(repository, _FILE, revision=revision or None)
        if isinstance(cached, str):
            read_outline(cached)
            return Path(cached)
    try:
        again = isinstance(cached, str)
        return Path(
            hf_hub_download(repository, _FILE, revision=revision or None, force_download=again)
        )
    except Exception as error:  # the client's errors share no base class
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise UserError(
            f"Cannot fetch the pretrained weights {source} from Hugging Face ({cause}). {remedy}"
        ) from error
