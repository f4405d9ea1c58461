"""AdamW, with Muon (Jordan et al., 2024) for the weight matrices if asked.

torch's Muon takes one matrix at a time and always in bfloat16, which most CPUs emulate; this one
takes all matrices of a shape at once. Not being a `torch.optim.Optimizer` also spares each command
the two seconds that importing the compiler takes, and leaves the state a plain dict of tensors.
"""

from collections import defaultdict

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.adamw import adamw

from pointel.config import FitSettings
from pointel.models.backbones.backbone import backbone_of
from pointel.models.base import fastest_precision

_MOMENTUM = 0.9
# The quintic that pushes singular values towards 1 fastest, and how often it is applied.
_QUINTIC, _ROUNDS = (3.4445, -4.7750, 2.0315), 5


class Optimiser:
    """A checkpoint saves `state`, and copies it back in place."""

    def __init__(self, network: nn.Module, settings: FitSettings) -> None:
        self._decay, self._clip = settings.weight_decay, settings.clip
        self._may_round = settings.precision != "float32"
        self._parameters = {n: p for n, p in network.named_parameters() if p.requires_grad}
        self._muon: dict[str, list[Tensor]] = defaultdict(list)
        self._adam: dict[tuple[float, float], list[str]] = defaultdict(list)
        self.state: dict[str, Tensor] = {}
        # The next BatchNorm undoes a large step in one. A LayerNorm network would collapse.
        layers = backbone.modules() if (backbone := backbone_of(network)) else ()
        boosted = {p for m in layers if isinstance(m, _BatchNorm) for p in m.parameters()}
        # Layers to or from a few coordinates or classes are left to AdamW.
        weights = [n for n, p in self._parameters.items() if p.ndim > 1 and n.endswith("weight")]
        for name, value in self._parameters.items():
            rows, columns = len(value), value.numel() // len(value)
            is_hidden = name in weights[:-1] and min(rows, columns) >= 16
            if is_hidden and settings.optimiser == "muon":
                self._muon[f"momentum.{'x'.join(map(str, value.shape))}"].append(value)
            else:
                boost = settings.norm_boost if value in boosted else 1
                self._adam[self._decay if name in weights else 0.0, boost].append(name)
                self.state[f"mean.{name}"] = torch.zeros_like(value)
                self.state[f"square.{name}"] = torch.zeros_like(value)
                self.state[f"step.{name}"] = value.new_zeros(())
        for name, matrices in self._muon.items():
            self.state[name] = matrices[0].new_zeros(len(matrices), *matrices[0].shape)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients, then clear them."""
        if self._clip:
            nn.utils.clip_grad_norm_(self._parameters.values(), self._clip)
        for name, matrices in self._muon.items():
            self._muon_step(matrices, self.state[name], rate)
        for (decay, boost), names in self._adam.items():
            self._adam_step(names, decay, rate * boost)
        for value in self._parameters.values():
            value.grad = None

    def _muon_step(self, matrices: list[Tensor], momentum: Tensor, rate: float) -> None:
        gradient = torch.stack(_gradients(matrices))
        momentum.lerp_(gradient, 1 - _MOMENTUM)
        update = gradient.lerp_(momentum, _MOMENTUM).flatten(2)
        if self._may_round and update.is_cuda and fastest_precision("cuda") == "bfloat16":
            update = update.bfloat16()
        update = orthogonalise(update).to(gradient.dtype)
        size = 0.2 * max(update.shape[1:]) ** 0.5  # that of AdamW's steps, so both share one rate
        torch._foreach_mul_(matrices, 1 - rate * self._decay)
        torch._foreach_add_(matrices, update.view_as(gradient).unbind(), alpha=-rate * size)

    def _adam_step(self, names: list[str], decay: float, rate: float) -> None:
        values: list[Tensor] = [self._parameters[name] for name in names]
        means, squares, steps = (
            [self.state[f"{kind}.{name}"] for name in names] for kind in ("mean", "square", "step")
        )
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


def _gradients(values: list[Tensor]) -> list[Tensor]:
    return [torch.zeros_like(value) if value.grad is None else value.grad for value in values]


def orthogonalise(matrices: Tensor) -> Tensor:
    """[B, M, N] with the same singular vectors, and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT.contiguous()).mT.contiguous()
    a, b, c = _QUINTIC
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
