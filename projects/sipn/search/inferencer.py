"""Finding a person in uncropped frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from mmps.errors import UserError
from mmps.files import PathLike
from mmps.search.hits import Hit
from mmps.search.inferencer import (
    CHOICES_PICTURE,
    ImageLike,
    Inferencer,
    Source,
    checked_box,
    pixels_of,
)
from mmps.search.pictures import draw_choices
from sipn.evaluation.predictions import Detections
from sipn.search.network import Network
from sipn.search.query import at_scene_scale, looks_like_a_crop


class PersonSearchInferencer(Inferencer):
    """Searches images with a trained model. An image is a path, or a BGR array as OpenCV reads.

    Args:
        model: A model file or a checkpoint.
        device: Such as ``cpu`` or ``cuda:1``. The default is CUDA where there is one.
    """

    def __init__(self, model: PathLike, device: str | None = None) -> None:
        self._network = Network(model, device)

    def detect(self, image: ImageLike) -> Detections:
        """Return the boxes, scores and embeddings of the people in an image."""
        return self._network(pixels_of(image))[0]

    def embed(self, image: ImageLike, box: Sequence[float]) -> np.ndarray:
        """Return the unit embedding of the person in a box. Compare two by their dot product."""
        pixels, network = pixels_of(image), self._network
        scene, corners = at_scene_scale(
            pixels, checked_box(box, pixels), network.frame_size, network.person_height
        )
        return network(scene, corners[None])[1][0]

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

    def _compare(
        self, query: np.ndarray, box: Sequence[float], gallery: Iterator[tuple[Source, np.ndarray]]
    ) -> Iterator[Hit]:
        embedding = self.embed(query, box)
        for source, pixels in gallery:
            people = self.detect(pixels)
            for corners, score in zip(
                people.boxes.tolist(), people.embeddings @ embedding, strict=True
            ):
                yield Hit(source, [round(value, 2) for value in corners], float(score))
