"""The colouring's residual block on the CPU, computed only near the shape.

Two pixels away from every footprint the block sees an empty canvas, so it gives one value inside
the image and one for each of its edges and corners, where the padding shows. Those nine follow
the rows of the stored pixels, and count in BatchNorm for as many pixels as they stand for.
"""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.config import Pooling
from pointel.kernels.dense.batchnorm import moments, rectify
from pointel.kernels.dense.convolution import PackedConvolution, Pixels, convolve_rows
from pointel.models.fused.norms import Statistics, scale_and_shift
from pointel.models.p2p.projection import footprint
from pointel.ops.scatter import scatter

_KINDS, _INSIDE = 9, 4
_REACH = 3  # a footprint's, and one for each convolution


def stamps_of(block: nn.Sequential, features: Tensor) -> Tensor:
    """[B, N x 25, C]: what the first convolution makes of each point's footprint alone.

    With sum pooling its output is the sum of these, and they are the same for every view.
    """
    weight = block.get_parameter("0.weight")
    spread = F.conv2d(F.pad(weight.flatten(0, 1)[:, None], (2, 2, 2, 2)), torch.ones(1, 1, 3, 3))
    spread = spread.flip(2, 3).view(*weight.shape[:2], 25).permute(2, 0, 1).flatten(0, 1)
    return F.linear(features, spread).view(len(features), -1, len(weight))


def smoothed(
    block: nn.Sequential,
    features: Tensor,
    pixels: Tensor,
    size: int,
    pooling: Pooling,
    stamps: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """relu(canvas + block(canvas)) as rows [P, C], and each pixel's row [V, size, size]."""
    first, first_norm, _, second, second_norm = block
    assert isinstance(first, nn.Conv2d) and isinstance(second, nn.Conv2d)
    stored = _near(pixels, size)
    counted = stored.flatten().cumsum(0, dtype=torch.int32).view_as(stored)
    count, total = int(counted[-1, -1, -1]), stored.numel()
    kinds, rim = _kinds(size)
    rows = torch.where(stored, counted - 1, kinds - _KINDS)
    layout = Pixels.of(rows, count)
    rows = torch.where(stored, rows, kinds + count).long()

    canvas = scatter(features, rows.take(footprint(pixels, size)), count + _KINDS, pooling)
    if stamps is None:
        mixed = convolve_rows(canvas, first.weight, layout)
    else:
        mixed = _stamped(stamps, pixels, rows, count)
    scale, shift = scale_and_shift(first_norm, lambda: _statistics(moments(mixed), total))
    # Less its value on an empty canvas, the hidden layer is zero wherever it is not stored.
    empty = shift.relu()
    hidden = rectify(mixed, scale, shift, less=empty)

    of_empty = (
        F.conv2d(empty[:, None, None].expand(-1, 3, 3), second.weight, padding=1).flatten(1).T
    )
    inside, at_rim = of_empty[_INSIDE], of_empty - of_empty[_INSIDE]
    rim_rows, rim_kinds = rows.flatten(1)[:, rim], kinds.flatten()[rim].expand(len(rows), -1)
    own = rim_rows < count
    padded = torch.cat([rim_rows[own], count + torch.arange(_KINDS)])
    of_padding = torch.cat([at_rim[rim_kinds[own]], at_rim])
    if not (second_norm.training or torch.is_grad_enabled()):  # the convolution can do the rest
        scale, shift = scale_and_shift(second_norm)
        weight, shift = second.weight * scale[:, None, None, None], shift + inside * scale
        canvas.index_add_(0, padded, of_padding * scale)
        out = PackedConvolution(weight, shift, 1, True).of_rows(hidden, layout, canvas)
        out[count:] = (canvas[count:] + shift).relu()
        return out, rows
    mixed = convolve_rows(hidden, second.weight, layout).index_add_(0, padded, of_padding)

    def measure() -> Statistics:
        others = rim_kinds[~own].bincount(minlength=_KINDS).float() - 1
        sums = moments(mixed) + others @ torch.stack([at_rim, at_rim.square()])
        mean, variance, _ = _statistics(sums, total)
        return Statistics(mean + inside, variance, total)

    scale, shift = scale_and_shift(second_norm, measure)
    return rectify(mixed, scale, shift + inside * scale, skip=canvas), rows


def _stamped(stamps: Tensor, pixels: Tensor, rows: Tensor, count: int) -> Tensor:
    views, size, _ = rows.shape
    # What falls outside an image goes to a spare row of that image's own.
    padded = (count + _KINDS + torch.arange(views))[:, None, None].repeat(1, size + 2, size + 2)
    padded[:, 1:-1, 1:-1] = rows
    line = pixels // size
    centres = (line + 2 * (line // size) + 1) * (size + 2) + pixels % size + 1
    indices = padded.take(footprint(centres, size + 2, reach=2)).view(views, -1, 1)
    return scatter(stamps, indices, count + _KINDS + views)[:-views]


def _statistics(sums: Tensor, count: int) -> Statistics:
    mean, squares = sums / count
    return Statistics(mean, (squares - mean.square()).clamp(min=0), count)


def _near(pixels: Tensor, size: int) -> Tensor:
    near = torch.zeros(len(pixels), size, size, dtype=torch.bool)
    near.view(-1).index_fill_(0, pixels.flatten(), True)
    for axis in 1, 2:
        before = near.clone()
        for step in range(1, _REACH + 1):
            for here, there in (0, step), (step, 0):
                part = near.narrow(axis, here, size - step)
                part |= before.narrow(axis, there, size - step)
    return near


@cache
def _kinds(size: int) -> tuple[Tensor, Tensor]:
    """Which of the nine each pixel is [size, size], and the indices of those on the rim."""
    along = torch.tensor([0] + [1] * (size - 2) + [2], dtype=torch.int32)
    kinds = 3 * along[:, None] + along
    return kinds, (kinds != _INSIDE).flatten().nonzero()[:, 0]
