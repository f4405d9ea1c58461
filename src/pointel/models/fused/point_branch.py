"""ViPFormer's point branch. For inference on the CPU, it is a few calls of packed layers."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pointel.kernels import GELU, LANES, RELU, SKIP
from pointel.kernels.dense.packed import Chain, Linear, Norm
from pointel.models.fused.attention import Factored
from pointel.models.fused.base import Fused
from pointel.models.fused.norms import scale_and_shift
from pointel.models.fused.packed_block import PackedBlock, linear, norm
from pointel.models.vipformer.encoder import PointBranch
from pointel.models.vipformer.patch_embed import PatchEmbedding


class _Packed(NamedTuple):
    summary: Chain
    shift: Chain
    token: Chain
    position: Chain
    context: Chain | None
    blocks: list[PackedBlock]


class FusedPointBranch(Fused, PointBranch):
    def skipped_layers(self) -> Iterable[nn.Module]:
        """With those that would be handed a `Factored` context where they expect a tensor."""
        if not self.size.cross_attention:
            return ()
        return self.context_out, self.transformer, *self.transformer, *self.transformer[0].modules()

    def context(self, points: Tensor) -> Any:
        if not self.may_skip_layers():
            return super().context(points)
        return Factored(self.context_in(points), self.context_out)

    def encode(self, patches: Tensor, centres: Tensor, points: Tensor) -> list[Tensor]:
        size = self.size
        fits = size.dim // size.heads % LANES == size.patch_width % LANES == 0
        if not (fits and self.packs(patches)):
            return super().encode(patches, centres, points)
        own = self.packed(self._pack)
        (shapes, groups, k, _), context = patches.shape, None
        rows = patches.flatten(0, 2).contiguous().numpy()
        x = own.token(rows, k, shifts=own.shift(own.summary(rows, k)))
        positions = own.position(centres.flatten(0, 1).contiguous().numpy())
        if own.context:
            features = own.context(points.flatten(0, 1).contiguous().numpy())
            context = features.reshape(shapes, -1, own.context.width)
        layers = []
        for block in own.blocks:
            block.update(x := x + positions, shapes, context)
            layers.append(torch.from_numpy(x.reshape(shapes, groups, -1)))
            context = None
        return layers

    def _pack(self) -> _Packed:
        position = Chain(linear(self.position[0], GELU), linear(self.position[2]))
        context = basis = None
        if self.size.cross_attention:
            moved, unit, basis = _narrow_context(self.context_out, self.transformer[0].context_norm)
            context = Chain(linear(self.context_in[0]), norm(self.context_in[1], RELU), moved, unit)
        blocks = [_packed_block(block, basis) for block in self.transformer]
        return _Packed(*_packed_embedding(self.embedding), position, context, blocks)


def _narrow_context(layer: Any, after: Any) -> tuple[Linear, Norm, Tensor]:
    """Narrow layers, and a basis [dim, F] that takes their output to `after(layer(x))`, unshifted.

    The wide layer's outputs span few dimensions. Rotated into as many, with their mean still zero,
    they keep the length that a LayerNorm divides by.
    """
    whole = torch.cat([layer.weight, layer.bias[:, None]], 1)
    wide, within = torch.linalg.qr(whole - whole.mean(0))
    width = len(within) + 1 + -(len(within) + 1) % LANES
    axes = torch.cat([whole.new_ones(width, 1), torch.eye(width, len(within)).to(whole)], 1)
    narrow, stretch = torch.linalg.qr(axes).Q[:, 1:], (width / len(whole)) ** 0.5
    moved = narrow @ within * stretch
    unit = Norm(whole.new_ones(width), whole.new_zeros(width), after.eps)
    return (
        Linear(moved[:, :-1], moved[:, -1]),
        unit,
        after.weight[:, None] * wide @ narrow.T / stretch,
    )


def _packed_block(block: Any, basis: Any) -> PackedBlock:
    qkv, out = linear(block.qkv), linear(block.out, SKIP)
    if block.context_norm is not None:
        # Keys and values are linear in the narrow context, so their layers fold into these two.
        # A shift of all keys changes no attention weight.
        to_query, to_key, to_value = qkv.weight.unflatten(0, (3, block.heads, -1))
        asking = ((to_key @ basis).mT @ to_query).flatten(0, 1)
        qkv = Linear(asking, asking.new_zeros(len(asking)))
        shift = out.weight @ (to_value.flatten(0, 1) @ block.context_norm.bias) + block.out.bias
        out = Linear(out.weight @ torch.block_diag(*(to_value @ basis)), shift, SKIP)
    rest = Chain(out, norm(block.mlp[0]), linear(block.mlp[1], GELU), linear(block.mlp[3]))
    return PackedBlock(Chain(norm(block.norm), qkv), block.heads, block.scale, rest)


def _packed_embedding(module: PatchEmbedding) -> tuple[Chain, Chain, Chain]:
    """A patch's maximum, what that adds to each point's hidden layer, and the token."""
    scale, shift = scale_and_shift(module.local_norm)
    first, second = module.local_in, module.mixed_in
    local = Linear(first.weight * scale[:, None], first.bias * scale + shift, RELU)
    scale, shift = scale_and_shift(module.mixed_norm)
    of_summary, of_local = (second.weight * scale[:, None]).chunk(2, 1)
    hidden = Linear(of_local @ module.local_out.weight, None, RELU)
    return (
        Chain(local, linear(module.local_out)),
        Chain(Linear(of_summary, second.bias * scale + shift + of_local @ module.local_out.bias)),
        Chain(local, hidden, linear(module.mixed_out)),
    )
