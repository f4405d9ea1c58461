"""Whether Triton's kernels can run, and how they are launched. None waits for the device."""

import importlib.util
import math
import os
import shutil
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.utils.logging import first_line, logger

# One multiprocessor samples a cloud. Past this, the plain form's use of all of them should win.
MOST_TO_SAMPLE = 1 << 18
MOST_TO_SEARCH = 1 << 30  # a row is an int32, with room for padding
CHANNEL_MULTIPLE = 1
_KEYS_IN_WARP = 256
_ROWS, _CHANNELS = 16, 64
# A fused multiply-add rounds otherwise than the CPU, and could round two measurements differently.
_OPTIONS = {"enable_fp_fusion": False, "num_stages": 1}


@cache
def can_launch(device: torch.device) -> bool:
    """Triton builds its launchers as it runs, so it needs a C compiler and Python's headers."""
    if torch.version.hip or not importlib.util.find_spec("triton"):
        return False
    try:
        # Asked first, as the trial's launcher may be cached where another's is not.
        if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
            raise RuntimeError("it needs a C compiler")
        farthest_points(torch.zeros(1, 2, 3, dtype=torch.float32, device=device), 2)
    except Exception as error:  # the compilers' and the driver's errors share no base
        logger.info(f"Triton cannot run here ({first_line(error)}), so slower operators are used")
        return False
    return True


def farthest_points(points: Tensor, groups: int) -> Tensor:
    clouds, count, _ = points.shape
    gaps = points.new_full((clouds, count), math.inf)
    centres = points.new_zeros(clouds, groups, dtype=torch.long)
    block, warps = (1024, 8) if count <= 2048 else (4096, 16)
    arguments = points.mT, gaps, centres, count, groups
    _launch("farthest_points", (clouds,), *arguments, BLOCK=block, num_warps=warps)
    return centres


def nearest(queries: Tensor, points: Tensor, k: int, by_products: bool) -> tuple[Tensor, Tensor]:
    (clouds, asked, _), count = queries.shape, points.shape[1]
    width = next((side for side in (32, 64, 128) if side * side >= count), _KEYS_IN_WARP)
    depth, together = math.ceil(count / width), _KEYS_IN_WARP // width
    by_line = F.pad(points.detach().mT, (0, depth * width - count)).unflatten(2, (depth, width))
    squared = points.new_empty(clouds, asked, k)
    rows = torch.empty_like(squared, dtype=torch.long)
    _launch(
        "nearest",
        (clouds * math.ceil(asked / together),),
        *(queries, by_line, by_line.mT, squared, rows, asked, count, depth, k),
        BY_PRODUCTS=by_products,
        QUERIES=together,
        WIDTH=width,
        num_warps=1,  # so that a minimum needs no shared memory
    )
    return squared, rows


def gather_argmax(table: Tensor, index: Tensor) -> Tensor:
    """[Q, C], from table [P, C] and index [Q, k]."""
    winners = table.new_empty(len(index), table.shape[1], dtype=torch.long)
    _launch_on_tiles("gather_argmax", winners, table, index.long(), winners, *index.shape)
    return winners


def gather_sum(table: Tensor, index: Tensor) -> Tensor:
    """[B, Q, C], from table [P, C] and index [B, Q, k]."""
    items, each, k = index.shape
    starts = torch.arange(items * each + 1, device=index.device) * k
    return _sum_runs(table, index.long(), starts, items, each)


def scatter_sum(values: Tensor, index: Tensor, count: int) -> Tensor:
    """Sorting by destination makes it a gather, so the order of the sums is fixed."""
    items, each, _ = values.shape
    rows, order = index.flatten().sort(stable=True)
    starts = torch.searchsorted(rows, torch.arange(count + 1, device=index.device))
    sender = order // index.shape[2]
    sources = sender // (len(index) // items * each) * each + sender % each
    return _sum_runs(values.flatten(0, 1), sources, starts, count)


def _sum_runs(table: Tensor, sources: Tensor, starts: Tensor, *shape: int) -> Tensor:
    out = table.new_empty(*shape, table.shape[1])
    _launch_on_tiles("sum_runs", out, table, sources, starts, out, math.prod(shape))
    return out


def _launch_on_tiles(name: str, out: Tensor, *arguments: Any) -> None:
    count, width = out.shape[:-1].numel(), out.shape[-1]
    grid = math.ceil(count / _ROWS), math.ceil(width / _CHANNELS)
    _launch(name, grid, *arguments, width, ROWS=_ROWS, CHANNELS=_CHANNELS, num_warps=4)


def _launch(name: str, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Inputs are made contiguous; outputs must be so already."""

    given = [a.detach().contiguous() if isinstance(a, Tensor) else a for a in arguments]
    from pointel.kernels.triton import geometry

    if all(grid):
        with torch.cuda.device_of(given[0]):  # Triton launches on the current device
            getattr(geometry, name)[grid](*given, **constants, **_OPTIONS)
