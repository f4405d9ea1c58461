"""Geometry operators on batched tensors, on any device."""

from pointel.ops.neighbours import farthest_points, nearest, patch_rows, patches
from pointel.ops.plain import index_points
from pointel.ops.pooling import pooled_mlp

__all__ = ["farthest_points", "index_points", "nearest", "patch_rows", "patches", "pooled_mlp"]
