"""Geometry operators on batched tensors, on any device. Each file has its plain torch form."""

from pointel.ops.fps import farthest_points
from pointel.ops.grouping import patch_rows, patches
from pointel.ops.indexing import index_points
from pointel.ops.knn import nearest

__all__ = ["farthest_points", "index_points", "nearest", "patch_rows", "patches"]
