"""Readers, which all give the same records, and the mmdet classes that serve them."""
