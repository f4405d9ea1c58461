"""Fast forms of the models: subclasses with the same weights and the same function."""

from typing import TypeVar

from torch import nn

from pointel.kernels import dispatch
from pointel.models.backbones.backbone import Backbone
from pointel.models.fused.attention import FusedBlock
from pointel.models.fused.base import Fused
from pointel.models.fused.edge_conv import FusedEdgeConvolution
from pointel.models.fused.layers import use_kernel_layers
from pointel.models.fused.patch_embed import FusedPatchEmbedding
from pointel.models.fused.point_branch import FusedPointBranch
from pointel.models.fused.prompt import FusedPrompt
from pointel.models.fused.seg_head import FusedPartHead
from pointel.models.p2p.edge_conv import EdgeConvolution
from pointel.models.p2p.prompt import Prompt
from pointel.models.p2p.seg_head import SemanticFPN
from pointel.models.vipformer.encoder import ImageBranch, PointBranch
from pointel.models.vipformer.patch_embed import PatchEmbedding
from pointel.models.vipformer.seg_head import PartHead
from pointel.models.vipformer.transformer import Block

Module = TypeVar("Module", bound=nn.Module)

FUSED_FORMS: dict[type[nn.Module], type[Fused]] = {
    PatchEmbedding: FusedPatchEmbedding,
    Block: FusedBlock,
    PointBranch: FusedPointBranch,
    PartHead: FusedPartHead,
    EdgeConvolution: FusedEdgeConvolution,
    Prompt: FusedPrompt,
}
# Only within these do torch's own layers get kernels, so an outside encoder stays as it was built.
_WITH_KERNEL_LAYERS = Block, PointBranch, ImageBranch, Backbone, SemanticFPN


def optimize(network: Module) -> Module:
    """Give each of pointel's modules in a network its fast form, unless `POINTEL_KERNELS=0`.

    Args:
        network: changed in place. Its parameters and its state dict stay as they are.

    Returns:
        The same network.
    """
    if not dispatch.enabled():
        _use_plain_attention(network)
        return network
    for module in network.modules():
        if type(module) in _WITH_KERNEL_LAYERS:
            use_kernel_layers(module)
        if fused := _fused_form(module):
            module.__class__ = fused
            fused.remember_layers(module)  # type: ignore[arg-type]
    return network


def _fused_form(module: nn.Module) -> type[Fused] | None:
    if type(module).__module__.startswith("timm."):
        from pointel.models.fused.timm_layers import fused_form

        return fused_form(module)
    return FUSED_FORMS.get(type(module))


def _use_plain_attention(network: nn.Module) -> None:
    """timm's models call torch's fused attention, which has no double backward."""
    for backbone in network.modules():
        for layer in backbone.modules() if isinstance(backbone, Backbone) else ():
            if hasattr(layer, "fused_attn"):
                layer.fused_attn = False  # type: ignore[assignment]
