"""Indexing and searching footage with a trained model."""

from mmps.search.query import Query
from sipn.search.index import Index, open_index
from sipn.search.indexing import drop_sources
from sipn.search.inferencer import PersonSearchInferencer

__all__ = ["Index", "PersonSearchInferencer", "Query", "drop_sources", "open_index"]
