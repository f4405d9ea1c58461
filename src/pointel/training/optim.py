"""AdamW, with Muon (Jordan et al., 2024) for the weight matrices if asked.

`torch.optim.Muon` takes one matrix at a time and always in bfloat16, which most CPUs emulate. This
one takes all matrices of a shape at once.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.adamw import adamw

from pointel.config import OptimiserSettings, Precision
from pointel.models.backbones.backbone import backbone_of
from pointel.models.base import fastest_precision

_MOMENTUM = 0.9
# The Newton-Schulz quintic that pushes singular values towards 1 fastest, and its iterations.
_QUINTIC, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_ADAM_STATE = "mean", "square", "step"


class Optimiser(torch.optim.Optimizer):
    """A parameter group for each shape of Muon matrix, and for each kind of AdamW parameter.

    A Muon group's momentum is one stacked tensor, in the state of its first matrix.
    """

    def __init__(
        self, network: nn.Module, settings: OptimiserSettings, precision: Precision = "auto"
    ) -> None:
        defaults = {"lr": settings.learning_rate, "lr_scale": 1, "weight_decay": 0.0, "muon": False}
        super().__init__(_parameter_groups(network, settings), defaults)
        self._clip, self._may_round = settings.clip, precision != "float32"
        # The state exists from the start, so that a checkpoint can be copied into it.
        self.named_state: dict[str, Tensor] = {}
        for group in self.param_groups:
            if group["muon"]:
                first, count = group["params"][0], len(group["params"])
                momentum = self.state[first]["momentum"] = first.new_zeros(count, *first.shape)
                self.named_state[f"momentum.{'x'.join(map(str, first.shape))}"] = momentum
                continue
            for name, value in zip(group["param_names"], group["params"]):
                zeros = torch.zeros_like(value), torch.zeros_like(value), value.new_zeros(())
                for kind, tensor in zip(_ADAM_STATE, zeros):
                    self.state[value][kind] = self.named_state[f"{kind}.{name}"] = tensor

    def set_learning_rate(self, rate: float) -> None:
        for group in self.param_groups:
            group["lr"] = rate

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        if self._clip:
            every = [value for group in self.param_groups for value in group["params"]]
            nn.utils.clip_grad_norm_(every, self._clip)
        for group in self.param_groups:
            update = self._muon_step if group["muon"] else self._adam_step
            update(group["params"], group["lr"] * group["lr_scale"], group["weight_decay"])

    def _muon_step(self, matrices: list[Tensor], rate: float, decay: float) -> None:
        gradient, momentum = torch.stack(_gradients(matrices)), self.state[matrices[0]]["momentum"]
        momentum.lerp_(gradient, 1 - _MOMENTUM)
        update = gradient.lerp_(momentum, _MOMENTUM).flatten(2)
        if self._may_round and fastest_precision(update.device.type) == "bfloat16":
            update = update.bfloat16()
        update = orthogonalise(update).to(gradient.dtype)
        size = 0.2 * max(update.shape[1:]) ** 0.5  # that of AdamW's steps, so both share one rate
        torch._foreach_mul_(matrices, 1 - rate * decay)
        torch._foreach_add_(matrices, update.view_as(gradient).unbind(), alpha=-rate * size)

    def _adam_step(self, values: list[Tensor], rate: float, decay: float) -> None:
        means, squares, steps = ([self.state[v][kind] for v in values] for kind in _ADAM_STATE)
        adamw(
            values,
            _gradients(values),
            means,
            squares,
            [],
            steps,
            fused=True,
            amsgrad=False,
            beta1=_MOMENTUM,
            beta2=0.999,
            lr=rate,
            weight_decay=decay,
            eps=1e-8,
            maximize=False,
        )


def _parameter_groups(network: nn.Module, settings: OptimiserSettings) -> list[dict[str, Any]]:
    trained = {name: value for name, value in network.named_parameters() if value.requires_grad}
    # The next BatchNorm undoes a large step in one. A LayerNorm network would collapse.
    layers = backbone.modules() if (backbone := backbone_of(network)) else ()
    boosted = {p for layer in layers if isinstance(layer, _BatchNorm) for p in layer.parameters()}
    weights = [name for name, p in trained.items() if p.ndim > 1 and name.endswith("weight")]
    # Muon suits hidden layers: not the head's last, nor one to or from a few coordinates.
    output = [name for name in weights if not name.startswith("encoder.")][-1:]
    groups = defaultdict(list)
    for name, value in trained.items():
        is_hidden = name in weights and name not in output
        is_wide = is_hidden and min(len(value), value.numel() // len(value)) >= 16
        shape = value.shape if is_wide and settings.optimiser == "muon" else None
        decay = settings.weight_decay if name in weights else 0.0
        groups[shape, decay, settings.norm_boost if value in boosted else 1].append((name, value))
    return [
        {"params": named, "muon": shape is not None, "weight_decay": decay, "lr_scale": scale}
        for (shape, decay, scale), named in groups.items()
    ]


def _gradients(values: list[Tensor]) -> list[Tensor]:
    return [torch.zeros_like(value) if value.grad is None else value.grad for value in values]


def orthogonalise(matrices: Tensor) -> Tensor:
    """[B, M, N] with the same singular vectors, and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT.contiguous()).mT.contiguous()
    a, b, c = _QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
