"""The geometry kernels on CPU tensors, with the same functions as `triton/launch.py`."""

import math

import numpy as np
import torch
from torch import Tensor

from pointel.kernels import LANES
from pointel.kernels.cpu import fps_knn, gather
from pointel.kernels.cpu.parallel import as_array, parallel_for

MOST_TO_SAMPLE = MOST_TO_SEARCH = math.inf
CHANNEL_MULTIPLE = LANES  # of the tables that are gathered from and scattered to


def farthest_points(points: Tensor, groups: int) -> Tensor:
    return patch_rows(points, groups, 0)[0]


def patch_rows(points: Tensor, groups: int, k: int) -> tuple[Tensor, Tensor]:
    clouds = as_array(points)
    centres = np.empty((len(clouds), groups), np.int64)
    rows = np.empty((len(clouds), groups, k), np.int64)
    parallel_for(
        lambda _, some: fps_knn.sample(clouds[some], centres[some], rows[some]), len(clouds)
    )
    return torch.from_numpy(centres), torch.from_numpy(rows)


def nearest(queries: Tensor, points: Tensor, k: int, by_products: bool) -> tuple[Tensor, Tensor]:
    asked, clouds = as_array(queries), as_array(points)
    squared = np.empty((*asked.shape[:2], k), np.float32)
    rows = np.empty(squared.shape, np.int64)
    parallel_for(
        lambda _, some: fps_knn.nearest(
            asked, clouds, some.start, some.stop, by_products, squared, rows
        ),
        asked.shape[0] * asked.shape[1],
    )
    return torch.from_numpy(squared), torch.from_numpy(rows)


def gather_argmax(table: Tensor, index: Tensor) -> Tensor:
    values, rows = as_array(table), as_array(index)
    argmax = np.empty((len(rows), table.shape[1]), np.int64)
    parallel_for(lambda _, some: gather.gather_argmax(values, rows[some], argmax[some]), len(rows))
    return torch.from_numpy(argmax)


def gather_sum(table: Tensor, index: Tensor) -> Tensor:
    out = table.new_empty(*index.shape[:2], table.shape[1])
    values, rows, sums = map(as_array, (table, index.flatten(0, 1), out.flatten(0, 1)))
    parallel_for(lambda _, some: gather.gather_sum(values, rows[some], sums[some]), len(rows))
    return out


def scatter_sum(values: Tensor, index: Tensor, count: int) -> Tensor:
    table, repeats = values.new_zeros(count, values.shape[2]), len(index) // len(values)
    given, rows, sums = map(as_array, (values, index, table))

    def work(_: int, some: slice) -> None:
        for item in range(some.start, some.stop):
            gather.scatter_sum(given[item // repeats], rows[item], sums)

    parallel_for(work, len(index))
    return table
