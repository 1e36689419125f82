"""Scoring on arrays, and the mmdet metric around it."""
