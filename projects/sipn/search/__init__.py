"""Searching images with a trained model."""

import sipn.register  # noqa: F401  (first: it installs the toolbox's adapter)
from sipn.search.inferencer import PersonSearchInferencer

__all__ = ["PersonSearchInferencer"]
