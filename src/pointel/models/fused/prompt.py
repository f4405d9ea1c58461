"""P2P's prompt, with its linear layers folded and, on a CPU, its empty pixels left out."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.config import Pooling
from pointel.kernels import LANES, dispatch
from pointel.kernels.dense import packed
from pointel.kernels.dense.packed import Chain, Linear
from pointel.models.fused import sparse_colouring
from pointel.models.fused.base import Fused
from pointel.models.p2p.projection import project
from pointel.models.p2p.prompt import Prompt
from pointel.ops.scatter import scatter

_VIEWS_FOR_STAMPS = 6
_PIXELS_PER_THREAD = 60_000  # coloured at once in evaluation, so that they stay in the cache


class FusedPrompt(Fused, Prompt):
    def pointwise(self, layer: nn.Conv1d, x: Tensor) -> Tensor:
        return _pointwise(layer, x) if self.may_skip_layers() else super().pointwise(layer, x)

    def paint(self, features: Tensor, pixels: Tensor) -> Tensor:
        if not self.may_skip_layers():
            return super().paint(features, pixels)
        side = self.size.image_size
        if not dispatch.dense("winograd", features):
            canvas = _project(features, pixels, side, self.size.pooling)
            if canvas.is_cuda and torch.is_autocast_enabled("cuda"):
                # Or the skip path would widen the largest tensors to float32 again.
                canvas = canvas.to(torch.get_autocast_dtype("cuda"))
            colours = self._colours(F.relu(canvas + self.smooth(canvas)).permute(0, 2, 3, 1))
            return colours.to(features.dtype).permute(0, 3, 1, 2)
        with torch.autocast("cpu", enabled=False):
            return self._paint_in_batches(features, pixels)

    def _paint_in_batches(self, features: Tensor, pixels: Tensor) -> Tensor:
        area, views = self.size.image_size**2, len(pixels) // len(features)
        at_once = torch.get_num_threads() * max(1, _PIXELS_PER_THREAD // area)
        if self.smooth[1].training or len(pixels) <= at_once:
            return self._paint_sparsely(features, pixels)
        worth_stamps = self.size.pooling == "sum" and views >= _VIEWS_FOR_STAMPS
        parts, done = [], 0
        for own in features.split(max(1, at_once // views)):
            stamps = sparse_colouring.stamps_of(self.smooth, own) if worth_stamps else None
            for some in pixels[done : done + len(own) * views].split(at_once):
                parts.append(self._paint_sparsely(own, some - done * area, stamps))
                done += len(some)
        return torch.cat(parts)

    def _paint_sparsely(
        self, features: Tensor, pixels: Tensor, stamps: Tensor | None = None
    ) -> Tensor:
        side, pooling = self.size.image_size, self.size.pooling
        values, rows = sparse_colouring.smoothed(
            self.smooth, features, pixels, side, pooling, stamps
        )
        colours = self._colours(values).gather(0, rows.view(-1, 1).expand(-1, 3))
        return colours.view(*rows.shape, 3).permute(0, 3, 1, 2)

    def _colours(self, values: Tensor) -> Tensor:
        """[..., width] -> [..., 3]. The two layers are linear, so they fold into one."""
        first, second = self.colour
        assert (
            isinstance(first, nn.Conv2d)
            and isinstance(second, nn.Conv2d)
            and first.bias is not None
        )
        weight = second.weight.flatten(1) @ first.weight.flatten(1)
        bias = _pointwise(second, first.bias)
        if values.ndim == 2 and packed.suits(values):  # torch is slow with so few outputs
            layer = Linear(F.pad(weight, (0, 0, 0, LANES - 3)), F.pad(bias, (0, LANES - 3)))
            return torch.from_numpy(Chain(layer)(values.numpy()))[:, :3].contiguous().sigmoid_()
        return F.linear(values, weight, bias).sigmoid()


def _pointwise(layer: nn.Conv1d | nn.Conv2d, x: Tensor) -> Tensor:
    return F.linear(x, layer.weight.flatten(1), layer.bias)


def _project(features: Tensor, pixels: Tensor, size: int, pooling: Pooling) -> Tensor:
    """`project`. Without a kernel, a point is written once and a window makes its footprint."""
    if pooling != "max" and dispatch.cuda(features):
        return project(features, pixels, size, pooling)

    def pooled(values: Tensor, how: str) -> Tensor:
        table = scatter(values, pixels[..., None], len(pixels) * size**2, how)
        return table.view(-1, size, size, values.shape[2]).permute(0, 3, 1, 2)

    def windowed(canvas: Tensor) -> Tensor:
        return F.avg_pool2d(canvas, 3, 1, 1) * 9

    if pooling == "sum":
        return windowed(pooled(features, "sum"))
    hits = pooled(torch.ones_like(features[..., :1]), "sum")
    if pooling == "mean":
        return windowed(pooled(features, "sum")) / windowed(hits).clamp(min=0.5)
    lowest = torch.finfo(features.dtype).min
    highest = F.max_pool2d(pooled(features, "max").masked_fill(hits == 0, lowest), 3, 1, 1)
    return highest.masked_fill(highest == lowest, 0)
