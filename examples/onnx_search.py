"""Search images with an exported model, and no mmps, torch or toolbox.

pip install onnxruntime pillow
python onnx_search.py model.onnx QUERY X1 Y1 X2 Y2 IMAGE...
"""

import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def run(session: onnxruntime.InferenceSession, path: str, *query_box: str) -> list[np.ndarray]:
    """Return an image's boxes, scores and embeddings, and the embedding of any query box."""
    rgb = np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    inputs = {
        "image": np.ascontiguousarray(rgb[..., ::-1]),
        "query_boxes": np.array(query_box, np.float32).reshape(-1, 4),
    }
    return session.run(["boxes", "scores", "embeddings", "query_embeddings"], inputs)


def main(model: str, query: str, x1: str, y1: str, x2: str, y2: str, *gallery: str) -> None:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    *_, (person,) = run(session, query, x1, y1, x2, y2)
    hits: list[tuple[float, str, list[float]]] = []
    for path in gallery:
        boxes, _, embeddings, _ = run(session, path)
        hits += zip(embeddings @ person, [path] * len(boxes), boxes.tolist(), strict=True)
    for score, path, box in sorted(hits, reverse=True)[:10]:
        print(f"{score:.3f}", path, *(round(corner) for corner in box))


if __name__ == "__main__":
    main(*sys.argv[1:])
