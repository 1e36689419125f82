"""The network that a model file describes, with its weights."""

from typing import Any

from mmengine.config import ConfigDict
from mmengine.dataset import Compose
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.model_file import StoredModel, read_model, unmatched_weights
from mmps.toolbox.stored_config import checked_config
from sipn.engine.person_table import memory_state


def rebuild(path: PathLike, method: str, scope: str) -> tuple[Any, Compose, ConfigDict]:
    """Return a file's model, ready to predict, its pipeline for an ``img``, and its description."""
    return build(read_model(path, method), path, scope)


def build(stored: StoredModel, path: PathLike, scope: str) -> tuple[Any, Compose, ConfigDict]:
    """Do as ``rebuild`` does, for a file that has been read."""
    try:
        settings = checked_config(stored.description, str(path))
        with DefaultScope.overwrite_default_scope(scope):
            steps = [step for step in settings["pipeline"] if step["type"] != "LoadAnnotations"]
            pipeline = Compose(steps)
            model = revert_sync_batchnorm(MODELS.build(settings["model"]))
    except UserError:
        raise
    except (AssertionError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{path} describes a network that cannot be built: {error}") from error

    tensors = stored.tensors | memory_state(model)
    if unmatched := unmatched_weights(model, tensors):
        raise UserError(
            f"{path} lacks {len(unmatched)} weights, such as {unmatched[0]}. "
            "Give the model.safetensors that training wrote."
        )
    model.load_state_dict(tensors, strict=False)
    return model.eval(), pipeline, settings
