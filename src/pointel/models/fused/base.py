"""What every fused module shares: the test of whether it may skip its layers."""

from collections.abc import Iterable

from torch import nn

from pointel.kernels import dispatch

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


class Fused(nn.Module):
    """A subclass of a plain module that computes its function from its layers' weights.

    It does not call those layers. So while one of them is hooked, wrapped or replaced, as by LoRA,
    pruning or quantisation, it runs the plain module's code.
    """

    _original_layers: tuple[nn.Module, ...]

    def skipped_layers(self) -> Iterable[nn.Module]:
        return (layer for layer in self.modules() if layer is not self)

    def remember_layers(self) -> None:
        self._original_layers = tuple(self.skipped_layers())

    def may_skip_layers(self) -> bool:
        layers = tuple(self.skipped_layers())
        return (
            dispatch.enabled()
            and len(layers) == len(self._original_layers)
            and all(map(_is_untouched, layers, self._original_layers))
        )


def _is_untouched(layer: nn.Module, original: nn.Module) -> bool:
    # Training on several GPUs swaps in SyncBatchNorm, which `norms.py` takes into account.
    is_same = layer is original or type(layer) is nn.SyncBatchNorm
    attributes = vars(layer)
    return is_same and "forward" not in attributes and not any(map(attributes.get, _HOOKS))
