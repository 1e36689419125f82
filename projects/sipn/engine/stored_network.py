"""The network that a model file describes, with its weights."""

from typing import Any

from mmengine.dataset import Compose

from mmps.description import damaged
from mmps.files import PathLike
from mmps.model_file import StoredModel, unmatched_weights
from mmps.toolbox.stored_config import build_stored
from sipn.engine.person_table import memory_state


def rebuild(stored: StoredModel, path: PathLike, scope: str) -> tuple[Any, Compose]:
    """Return a file's model, ready to predict, and its pipeline for an ``img``."""
    model, pipeline = build_stored(stored, path, scope)
    tensors = stored.tensors | memory_state(model)
    if unmatched := unmatched_weights(model, tensors):
        raise damaged(path, f"it lacks {len(unmatched)} weights, such as {unmatched[0]}")
    # A shallower network would take some of a deeper one's weights, and give nonsense.
    if spare := sorted(tensors.keys() - model.state_dict().keys()):
        raise damaged(path, f"its network has no place for its weight {spare[0]:.80}")
    model.load_state_dict(tensors, strict=False)
    return model, pipeline
