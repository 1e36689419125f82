"""Affine sampling, the OIM head and its memory. They need torch only."""

from sipn.ops.head import OIMHead
from sipn.ops.oim import OIMMemory
from sipn.ops.sampling import affine_points, affine_roi_sample, theta_from_offsets
from sipn.ops.whitening import Whitening

__all__ = [
    "OIMHead",
    "OIMMemory",
    "Whitening",
    "affine_points",
    "affine_roi_sample",
    "theta_from_offsets",
]
