"""Affine sampling and the OIM memory. They need torch only."""

from sipn.ops.oim import OIMMemory
from sipn.ops.sampling import affine_points, affine_roi_sample, theta_from_offsets

__all__ = ["OIMMemory", "affine_points", "affine_roi_sample", "theta_from_offsets"]
