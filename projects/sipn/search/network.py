"""A stored model, rebuilt: from pixels to boxes and embeddings."""

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.model_file import read_model, unmatched_weights
from mmps.toolbox.stored_config import checked_config
from sipn.engine.person_table import memory_state
from sipn.engine.runner import PersonSearchRunner
from sipn.evaluation.metric import as_detections
from sipn.evaluation.predictions import Detections


class Network:
    """Runs a model file or checkpoint with the test pipeline that it was trained for.

    Attributes:
        frame_size: The usual (width, height) of the training frames.
        person_height: The median height of a person in such a frame.
    """

    def __init__(self, path: PathLike, device: str | None = None) -> None:
        chosen = _device(device)
        stored = read_model(path, PersonSearchRunner.method)
        try:
            settings = checked_config(stored.description, str(path))
            width, height = settings["frame_size"]
            self.frame_size = (int(width), int(height))
            self.person_height = float(settings["person_height"])
            with DefaultScope.overwrite_default_scope("mmdet"):
                self._pipeline = Compose(
                    [step for step in settings["pipeline"] if step["type"] != "LoadAnnotations"]
                )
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
        self._model = model.to(chosen).eval()

    @torch.no_grad()
    def __call__(
        self, image: np.ndarray, query_boxes: np.ndarray | None = None
    ) -> tuple[Detections, np.ndarray]:
        """Return the people in a BGR image, and an embedding for each of ``query_boxes``."""
        queries = np.zeros((0, 4)) if query_boxes is None else query_boxes
        with DefaultScope.overwrite_default_scope("mmdet"):
            batch = pseudo_collate([self._pipeline({"img": image, "query_boxes": queries})])
            (sample,) = self._model.test_step(batch)
        found = as_detections(sample.pred_instances).confident()
        return found, sample.query_embeddings.cpu().numpy()


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device)
    except (AssertionError, RuntimeError) as error:
        raise UserError(f"The device {name} is not available here. Use cpu.") from error
    return device
