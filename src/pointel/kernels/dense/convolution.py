"""Convolution with zero padding on the CPU, of whole images or of some of their pixels."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from pointel.kernels import LANES, RELU, dispatch
from pointel.kernels.cpu.parallel import as_array, parallel_for, shard_count
from pointel.kernels.dense.packed import Chain, Linear


class Pixels(NamedTuple):
    """Which row of a [P, C] tensor holds each pixel, and the 4 x 4 tiles that have any."""

    rows: np.ndarray
    tiles: np.ndarray
    count: int  # type: ignore[assignment]

    @classmethod
    def of(cls, rows: Tensor, count: int) -> "Pixels":
        """rows [B, H, W] names each of the first `count` rows once. Negative pixels are zero."""
        _, height, width = rows.shape
        padded = F.pad(rows.int(), (1, 1 + -width % 4, 1, 1 + -height % 4), value=-1)
        highest = padded[:, 1:-1].unflatten(1, (-1, 4)).amax(2)[..., 1:-1].unflatten(2, (-1, 4))
        image, down, right = (highest.amax(3) >= 0).nonzero().T
        tiles = (image * padded.shape[1] + 4 * down) * padded.shape[2] + 4 * right
        return cls(padded.numpy(), tiles.numpy(), count)


def convolve_rows(x: Tensor, weight: Tensor, pixels: Pixels) -> Tensor:
    """x [P, C] and weight [D, C, 3, 3] -> [P, D], at the same pixels; other rows are zero.

    C and D must be multiples of `LANES`, and `dispatch.dense("winograd", x)` must allow it.
    """
    return _Winograd.apply(x, weight, pixels)


def convolve(images: Tensor, weight: Tensor) -> Tensor:
    """The same for images [B, C, H, W]. The result is channels-last."""
    count, _, height, width = images.shape
    rows = images.permute(0, 2, 3, 1).flatten(0, 2)
    out = convolve_rows(rows, weight, _every_pixel(count, height, width))
    # With torch's public view, autograd copies the gradient if a ReLU then works in place.
    view = getattr(torch.ops.aten, "_unsafe_view", torch.reshape)
    return view(out, (count, height, width, -1)).permute(0, 3, 1, 2)


@lru_cache(16)
def _every_pixel(*shape: int) -> Pixels:
    rows = torch.arange(np.prod(shape).item(), device="cpu")
    return Pixels.of(rows.view(shape), len(rows))


class PackedConvolution:
    """For inference: a square convolution that is padded by half its side, then a shift."""

    def __init__(self, weight: Tensor, shift: Tensor, stride: int, rectifies: bool) -> None:
        self._side, self._stride, self._shift = weight.shape[2], stride, shift
        self._rectifies, self._filters = rectifies, None
        if (self._side, stride, weight.shape[1] % LANES) == (3, 1, 0):
            self._filters = _panels(weight.numpy())
        else:
            rows = weight.permute(0, 2, 3, 1).flatten(1)
            self._chain = Chain(Linear(rows, shift, RELU * rectifies))

    def __call__(self, images: Tensor, skip: Tensor | None = None) -> Tensor:
        """[B, C, H, W] -> channels-last. A ReLU follows if it rectifies, or has a `skip`."""
        x = images.permute(0, 2, 3, 1).contiguous()
        skip = None if skip is None else skip.permute(0, 2, 3, 1).contiguous()
        if self._filters is None:
            out = torch.from_numpy(self._chain.over_windows(x.numpy(), self._side, self._stride))
            return (out if skip is None else out.add_(skip).relu_()).permute(0, 3, 1, 2)
        skip = None if skip is None else skip.flatten(0, 2)
        out = self.of_rows(x.flatten(0, 2), _every_pixel(*x.shape[:3]), skip)
        return out.view(*x.shape[:3], -1).permute(0, 3, 1, 2)

    def of_rows(self, x: Tensor, pixels: Pixels, skip: Tensor | None) -> Tensor:
        """As `convolve_rows`, for a side of 3 and a stride of 1."""
        assert self._filters is not None
        floor = 0 if self._rectifies or skip is not None else -np.inf
        return _run(x, self._filters, pixels, None, self._shift, skip, floor)[0]


def _panels(weight: np.ndarray) -> np.ndarray:
    kernels, (outputs, inputs) = dispatch.module("winograd"), weight.shape[:2]
    panels = np.empty((outputs // LANES, inputs, 3, 3, LANES), np.float32)

    def pack(_: int, some: slice) -> None:
        kernels.pack(weight[some.start * LANES : some.stop * LANES], panels[some])

    parallel_for(pack, len(panels))
    return panels


def _run(
    x: Tensor,
    panels: np.ndarray,
    pixels: Pixels,
    other: Tensor | None = None,
    shift: Tensor | None = None,
    skip: Tensor | None = None,
    floor: float = -np.inf,
) -> tuple[Tensor, np.ndarray]:
    kernels, inputs = dispatch.module("winograd"), panels.shape[1]
    y = x.new_empty(len(x), len(panels) * LANES)
    y[pixels.count :] = 0
    shape = (shard_count(len(pixels.tiles)), len(panels) * (other is not None), 36, inputs, LANES)
    to_filters = np.zeros(shape, np.float32)
    given, out, paired = map(as_array, (x, y, y if other is None else other))
    shift, skip = (
        y.new_zeros(y.shape[1]) if shift is None else shift,
        y[:0] if skip is None else skip,
    )
    finish = as_array(shift), as_array(skip), float(floor)
    table, line = pixels.rows.ravel(), pixels.rows.shape[2]

    def work(shard: int, some: slice) -> None:
        tiles = pixels.tiles[some]
        kernels.convolve(given, panels, table, line, tiles, out, finish, paired, to_filters[shard])

    parallel_for(work, len(pixels.tiles))
    return y, to_filters


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, pixels: Pixels) -> Tensor:
        ctx.pixels = pixels
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return _run(x, _panels(weight.detach().numpy()), pixels)[0]

    @staticmethod
    @once_differentiable
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        """The input's gradient is a convolution too, with the filters flipped."""
        x, weight = ctx.saved_tensors
        flipped = weight.detach().numpy().swapaxes(0, 1)[..., ::-1, ::-1]
        to_x, to_filters = _run(gradient, _panels(flipped), ctx.pixels, x)
        if x is None:
            return to_x, None, None
        summed = torch.from_numpy(to_filters).sum(0).unflatten(1, (6, 6))
        transform = summed.new_tensor(dispatch.module("winograd").FILTER)
        to_weight = torch.einsum("pijdl,ia,jb->dplab", summed, transform, transform)
        return to_x, to_weight.flatten(1, 2).flip(2, 3), None
