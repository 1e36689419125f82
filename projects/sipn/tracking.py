"""Trained models as parts of mmdet's DeepSORT. Import this module to register them.

DeepSORT has to pass frames on as they were read: BGR, from 0 to 255, at their own size. Each part
prepares them as its model file says.
"""

import sipn.crops  # noqa: F401  (first: it installs the toolbox's adapter)

# isort: split
from collections import deque
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from mmdet.apis import inference_mot
from mmdet.models import SORTTracker
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import box_iou

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.model_file import read_model
from mmps.stored_settings import blamed_on
from sipn.crops.runner import CropRunner
from sipn.engine.runner import PersonSearchRunner
from sipn.engine.stored_network import rebuild

_RECENT_PAIRS = 5000


def build_tracker(cfg: Config) -> Any:
    """Build the DeepSORT of a config, on CUDA where there is one."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        tracker = MODELS.build(cfg.model).to(get_device()).eval()
    tracker.cfg = cfg
    return tracker


def track(tracker: Any, frames: Iterable[np.ndarray]) -> Iterator[InstanceData]:
    """Yield the ``instances_id``, ``bboxes`` and ``scores`` of each BGR frame of one video."""
    for index, frame in enumerate(frames):
        with DefaultScope.overwrite_default_scope("mmdet"):
            (sample,) = inference_mot(tracker, frame, index, video_len=index + 1)
        yield sample.pred_track_instances.numpy()


class _Trained(nn.Module):
    def __init__(self, model: PathLike, method: str, scope: str) -> None:
        super().__init__()
        self._path = model
        self.network, self._pipeline = rebuild(read_model(model, method), model, scope)

    def _predict(self, images: Tensor) -> list[Any]:
        if images.min() < 0:
            raise UserError(
                "The frames reach the trained model normalised, and it does that itself. "
                "Leave mean, std and bgr_to_rgb out of DeepSORT's data_preprocessor."
            )
        arrays = images.permute(0, 2, 3, 1).round().byte().cpu().numpy()
        with blamed_on(self._path):
            batch = [self._pipeline({"img": np.ascontiguousarray(array)}) for array in arrays]
            return self.network.test_step(pseudo_collate(batch))


@MODELS.register_module()
class TrainedDetector(_Trained):
    """A person-search model file as the ``detector``. Its boxes come with ``embeddings``."""

    def __init__(self, model: PathLike) -> None:
        super().__init__(model, PersonSearchRunner.method, "mmdet")

    def predict(self, frames: Tensor, samples: list[DetDataSample]) -> list[DetDataSample]:
        for sample, result in zip(samples, self._predict(frames), strict=True):
            if tuple(sample.ori_shape[:2]) != frames.shape[2:]:
                raise UserError(
                    "The frames reach the trained model resized, and it does that itself. "
                    "Leave Resize and padding out of DeepSORT's pipeline and data_preprocessor."
                )
            sample.set_metainfo({"img_shape": frames.shape[2:], "scale_factor": (1, 1)})
            sample.pred_instances = result.pred_instances
        return samples


@MODELS.register_module()
class TrainedReID(_Trained):
    """A model file that was trained on crops as the ``reid``."""

    def __init__(self, model: PathLike) -> None:
        super().__init__(model, CropRunner.method, "mmpretrain")

    @property
    def head(self) -> nn.Module:
        return self.network.head

    def forward(self, crops: Tensor, mode: str = "tensor") -> Tensor:
        return torch.stack([sample.embedding for sample in self._predict(crops)])


@MODELS.register_module()
class EmbeddedSORTTracker(SORTTracker):
    """The stock tracker, given the embeddings that came with the boxes in place of crops.

    Args:
        false_match_rate: The share of strangers that may pass for each other, or 0 to keep
            ``reid.match_score_thr`` fixed. The right threshold differs between models and
            cameras, so it is measured on people who stand apart in one frame of this video.
    """

    reid: Any

    def __init__(self, false_match_rate: float = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.false_match_rate = false_match_rate
        self._given_reid = self.reid
        self._strangers: deque[float] = deque(maxlen=_RECENT_PAIRS)

    def track(
        self, model: nn.Module, img: Tensor, data_sample: DetDataSample, **kwargs: Any
    ) -> InstanceData:
        found = data_sample.pred_instances
        found = found[found.scores > self.obj_score_thr]
        self._embeddings = found.embeddings
        if data_sample.frame_id == 0:
            self._strangers.clear()
        if self.with_reid and self.false_match_rate:
            self.reid = {**self._given_reid, "match_score_thr": self._threshold(found)}
        reid = _AlreadyEmbedded(self._embeddings.shape[1])
        return super().track(SimpleNamespace(reid=reid), img, data_sample, **kwargs)

    def crop_imgs(self, *args: Any) -> Tensor:
        return self._embeddings

    def _threshold(self, found: InstanceData) -> float:
        apart = (box_iou(found.bboxes, found.bboxes) == 0).triu(1)
        self._strangers.extend(torch.cdist(found.embeddings, found.embeddings)[apart].tolist())
        if len(self._strangers) * self.false_match_rate < 1:
            return self._given_reid["match_score_thr"]
        return float(np.quantile(self._strangers, self.false_match_rate))


class _AlreadyEmbedded:
    def __init__(self, length: int) -> None:
        self.head = SimpleNamespace(out_channels=length)

    def __call__(self, embeddings: Tensor, mode: str) -> Tensor:
        return embeddings
