"""Walk a network's layers."""

from typing import Any

from torch import nn


def layers_within(module: nn.Module) -> list[Any]:
    """At any depth, without the module itself. `modules()` is several times slower."""
    layers = [module]
    for layer in layers:  # which grows
        if children := layer._modules:
            layers += [child for child in children.values() if child is not None]
    return layers[1:]
