"""What every fused module shares: the test of whether it may skip its layers."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from torch import Tensor, nn

from pointel.kernels import dispatch
from pointel.kernels.dense import packed
from pointel.kernels.dense.packed import Packed
from pointel.utils.modules import layers_within

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_hooks_of, _is_training = attrgetter(*_HOOKS), attrgetter("training")


class Fused(nn.Module):
    """A subclass of a plain module that computes its function from its layers' weights.

    It does not call those layers. So while one of them is hooked, wrapped or replaced, as by LoRA,
    pruning or quantisation, it runs the plain module's code.
    """

    is_exported_fused = False  # a tracer wraps the layers, so `export` decides beforehand
    _original_layers: tuple[nn.Module, ...]
    _all_layers: tuple[nn.Module, ...]

    def skipped_layers(self) -> Iterable[nn.Module]:
        return layers_within(self)

    def remember_layers(self) -> None:
        self._original_layers = tuple(self.skipped_layers())
        self._all_layers = tuple(layers_within(self))

    def may_skip_layers(self) -> bool:
        if self.is_exported_fused:
            return True
        return _are_untouched(tuple(self.skipped_layers()), self._original_layers)

    def packs(self, x: Tensor) -> bool:
        """Whether packed layers may take this input, in place of every layer within."""
        if not (packed.suits(x) and not self.training and x.numel()):
            return False
        layers = layers_within(self)
        return _are_untouched(layers, self._all_layers) and not any(map(_is_training, layers))

    def packed(self, pack: Callable[[], Packed]) -> Packed:
        return packed.remembered(self, layers_within(self), pack)


def _are_untouched(layers: Sequence[nn.Module], originals: Sequence[nn.Module]) -> bool:
    return (
        dispatch.enabled()
        and len(layers) == len(originals)
        and all(map(_is_untouched, layers, originals))
    )


def _is_untouched(layer: nn.Module, original: nn.Module) -> bool:
    # Training on several GPUs swaps in SyncBatchNorm, which `norms.py` takes into account.
    is_same = layer is original or type(layer) is nn.SyncBatchNorm
    return is_same and "forward" not in layer.__dict__ and not any(_hooks_of(layer))
