"""A re-ID head that embeds boxes from any detector's feature maps."""

from collections import deque
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi, get_box_tensor
from mmengine.model import BaseModule
from mmengine.structures import InstanceData
from torch import Tensor

from sipn.models.pst_extractor import PSTRoIExtractor
from sipn.ops import Whitening
from sipn.ops.stripes import COLOUR_BINS, colour_stripes, middle_of_rows

_COLOUR_SAMPLES = (6, 16)  # down and across a stripe


@MODELS.register_module()
class RoIReIDHead(BaseModule):
    """Samples a box, averages it in horizontal stripes and embeds it with an OIM head.

    Args:
        roi_extractor: Any RoI extractor. Its ``out_channels`` follow from ``stripes``.
        oim_head: Takes each group's channels times its stripes. With a shared head, give
            ``in_channels``: that number plus the shared head's channels.
        stripes: (channels, stripes) for each group of the sampled channels, in order. Stripes
            run from head to foot, so that a shirt is compared with a shirt. Finer maps bear more.
        shared_head: Optional deeper layers, run on the last group and averaged.
        jittered_copies: Shifted copies of each true box to train on. They stand in for the
            detector's boxes, which are never exact.
        jitter: How far a copy's edge may move, as a share of the box's size.
        centred: Weigh a stripe's samples by their nearness to its middle, where the person is.
        whiten: End with a ``Whitening``, which ``WhiteningHook`` fits as training goes.
        colour_stripes: Stripes of colour histograms, which join the embedding in the whitening
            and so turn it on. The last of the maps is then the image, in levels from 0 to 255.
    """

    def __init__(
        self,
        roi_extractor: dict,
        oim_head: dict,
        stripes: Sequence[tuple[int, int]],
        shared_head: dict | None = None,
        jittered_copies: int = 2,
        jitter: float = 0.1,
        centred: bool = False,
        whiten: bool = False,
        colour_stripes: int = 0,
    ) -> None:
        super().__init__()
        self.group_channels, self.stripes = zip(*stripes, strict=True)
        features = sum(channels * count for channels, count in stripes)
        self.roi_extractor = MODELS.build(
            {"out_channels": sum(self.group_channels), **roi_extractor}
        )
        self.shared_head = MODELS.build(shared_head) if shared_head else None
        self.oim_head = MODELS.build({"in_channels": features, **oim_head})
        self.jittered_copies = jittered_copies
        self.jitter = jitter
        self.centred = centred
        self.colour_stripes = colour_stripes
        lengths = [self.oim_head.out_channels]
        if colour_stripes:
            down, across = _COLOUR_SAMPLES
            size = (down * colour_stripes, across)
            self.pixel_extractor = PSTRoIExtractor(size, 3, [1], predict_theta=False)
            lengths.append(colour_stripes * COLOUR_BINS)
        self.whitening = Whitening(lengths) if whiten or colour_stripes else None
        #: The descriptors and keys of the latest steps, as many as ``WhiteningHook`` asks for.
        self.sightings: deque[tuple[Tensor, Tensor]] = deque(maxlen=0)

    def forward(self, feats: Sequence[Tensor], boxes: list[Tensor]) -> list[Tensor]:
        """Embed each image's boxes, which are in the network's input pixels."""
        embeddings = self.embed(feats, bbox2roi(boxes))
        return list(embeddings.split([len(image_boxes) for image_boxes in boxes]))

    def embed(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        descriptors = self._descriptors(self._features(feats, rois), feats[-1], rois)
        return descriptors if self.whitening is None else self.whitening(descriptors)

    def loss(self, feats: Sequence[Tensor], truths: list[InstanceData]) -> dict[str, Tensor]:
        true_rois = bbox2roi([get_box_tensor(truth.bboxes) for truth in truths])
        keys = torch.cat([truth.person_keys for truth in truths])
        copies = true_rois.repeat(self.jittered_copies, 1)
        size = (copies[:, 3:] - copies[:, 1:3]).repeat(1, 2)
        copies[:, 1:] += size * torch.empty_like(size).uniform_(-self.jitter, self.jitter)
        rois = torch.cat([true_rois, copies])
        is_true_box = torch.arange(len(rois), device=rois.device) < len(true_rois)
        features, keys = self._features(feats, rois), keys.repeat(1 + self.jittered_copies)
        losses = self.oim_head.loss(features, keys, is_true_box)
        if self.sightings.maxlen:
            with torch.no_grad():
                known = keys >= 0
                descriptors = self._descriptors(features[known], feats[-1], rois[known])
            self.sightings.append((descriptors, keys[known]))
        return losses

    def _descriptors(self, features: Tensor, image: Tensor, rois: Tensor) -> Tensor:
        embeddings = self.oim_head(features)
        if not self.colour_stripes:
            return embeddings
        colours = colour_stripes(self.pixel_extractor([image], rois), self.colour_stripes)
        return torch.cat([embeddings, colours], dim=1)

    def _features(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        sampled = self.roi_extractor(feats[: self.roi_extractor.num_inputs], rois)
        groups = sampled.split(self.group_channels, dim=1)
        rows = middle_of_rows(sampled).split(self.group_channels, dim=1) if self.centred else groups
        parts = [
            F.adaptive_avg_pool2d(group, (stripes, 1)).flatten(1)
            for group, stripes in zip(rows, self.stripes, strict=True)
        ]
        if self.shared_head is not None:
            parts.append(self.shared_head(groups[-1]).mean(dim=(2, 3)))
        return torch.cat(parts, dim=1)
