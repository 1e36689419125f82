"""Finding a person in uncropped frames."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.search.gallery import Gallery
from mmps.search.hits import Findings
from mmps.search.inferencer import Inferencer
from mmps.search.narrowing import Limits
from mmps.search.outputs import CHOICES_PICTURE
from mmps.search.pictures import draw_choices
from mmps.search.query import ImageLike, Picture, checked_box, pixels_of
from mmps.search.rescoring import Rescorer
from sipn.evaluation.predictions import Detections
from sipn.search.comparing import compare
from sipn.search.indexing import Summary, index_sources
from sipn.search.query import looks_like_a_crop
from sipn.search.runtime import open_runtime
from sipn.search.sources import camera_of


class PersonSearchInferencer(Inferencer):
    """Indexes and searches footage. An image is a path, or a BGR array as OpenCV reads.

    Args:
        model: ``starter``, a model file, a checkpoint or an exported ``.onnx`` file.
        device: Such as ``cpu`` or ``cuda:1``. The default is CUDA where there is one.
        runtime: ``torch`` or ``onnx``. The default is the one that the file is for.
        rescorer: A second model, which reorders the hits that are tiny.
        adapt: Whether to adapt to the footage. By default an index stays as it was made, and
            only the starter adapts.
    """

    def __init__(
        self,
        model: PathLike,
        device: str | None = None,
        runtime: str | None = None,
        rescorer: Rescorer | None = None,
        adapt: bool | None = None,
    ) -> None:
        self._network = open_runtime(model, device, runtime)
        self._rescorer, self._adapt = rescorer, adapt

    def index(
        self, sources: PathLike | Iterable[PathLike], out: PathLike, fps: float | None = None
    ) -> Summary:
        """Add videos, images and folders to the index ``out``, doing only what is not done yet.

        Args:
            fps: Frames to take from each second of video. The default is a video's earlier
                rate, or 4.
        """
        return index_sources(self._network, sources, out, fps, self._adapt)

    def detect(self, image: ImageLike) -> Detections:
        """Return the boxes, scores and embeddings of the people in an image."""
        return self._network(pixels_of(image))[0]

    def embed(self, image: ImageLike, box: Sequence[float]) -> np.ndarray:
        """Return the unit embedding of the person in a box. Compare two by their dot product."""
        pixels = pixels_of(image)
        return self._network.embed_query(pixels, checked_box(box, pixels))

    def _only_person(self, image: np.ndarray, folder: Path | None) -> list[float]:
        height, width = image.shape[:2]
        if looks_like_a_crop(image):
            return [0, 0, width, height]
        boxes = self.detect(image).boxes
        if len(boxes) == 1:
            return boxes[0].tolist()
        if not len(boxes):
            raise UserError(
                f"Nobody was found in the query image, which is {width}x{height}. "
                "Give the person's box with --box X1 Y1 X2 Y2."
            )
        boxes, shown = boxes[boxes[:, 0].argsort()], ""
        if folder is not None:
            draw_choices(folder / CHOICES_PICTURE, image, boxes)
            shown = f" They are numbered in {folder / CHOICES_PICTURE}."
        choices = "".join(
            f"\n  {number}: --box " + " ".join(f"{value:.0f}" for value in box)
            for number, box in enumerate(boxes, start=1)
        )
        raise UserError(f"The query image holds {len(boxes)} people.{shown} Choose one:{choices}")

    def _find(
        self,
        pictures: list[Picture],
        origins: list[ImageLike],
        gallery: Gallery,
        limits: Limits,
        top_k: int,
    ) -> Findings:
        embeddings = np.array([self.embed(*picture) for picture in pictures])
        queries = embeddings, np.array([camera_of(origin) for origin in origins], object)
        depth = top_k if self._rescorer is None else max(top_k, self._rescorer.shortlist)
        findings = compare(self._network, queries, gallery, limits, depth, self._adapt)
        return findings if self._rescorer is None else self._rescorer(pictures, findings, top_k)
