"""The head on a frozen encoder: a weighted sum of similarities to stored examples."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from pointel.models.base import FeatureGroup

_WIDEST = 512  # a wider group is split, as whitening costs the square of the width


class KernelHead(nn.Module):
    """Features [B, D] -> outputs [B, C]. `tasks.ridge` fits it.

    Each group of features is whitened and has a Laplacian kernel of its own.

    Attributes:
        groups: the encoder's groups, in the order of its features.
        centre: [D], subtracted from the features.
        whitening: for each group, the matrix that its centred features are multiplied by.
        mix: [groups], the weight of each group's kernel. They sum to 1.
        support: [S, D], the whitened examples. Loading a state dict sets their number.
        coefficients: [S, C], what each example adds to the outputs for each unit of similarity.
    """

    def __init__(self, groups: Sequence[FeatureGroup], outputs: int) -> None:
        super().__init__()
        self.groups = [part for group in groups for part in _split(group)]
        widths = [group.width for group in self.groups]
        self._columns = [slice(end - width, end) for end, width in zip(accumulate(widths), widths)]
        self.centre = _fixed(torch.zeros(sum(widths)))
        self.whitening = nn.ParameterList(_fixed(torch.eye(width)) for width in widths)
        self.mix = _fixed(torch.full((len(widths),), 1 / len(widths)))
        self.set_support(torch.zeros(1, sum(widths)), torch.zeros(1, outputs))
        self.register_load_state_dict_pre_hook(_resize)

    def set_support(self, support: Tensor, coefficients: Tensor) -> None:
        self.support, self.coefficients = _fixed(support), _fixed(coefficients)

    def mix_by_name(self) -> dict[str, float]:
        """The weight of each of the encoder's groups."""
        mix: dict[str, float] = {}
        for group, weight in zip(self.groups, self.mix.tolist()):
            mix[group.name] = round(mix.get(group.name, 0) + weight, 4)
        return mix

    def by_group(self, features: Tensor) -> list[Tensor]:
        return [features[:, columns] for columns in self._columns]

    def whiten(self, features: Tensor) -> Tensor:
        parts = zip(self.by_group(features - self.centre), self.whitening)
        return torch.cat([part @ matrix for part, matrix in parts], 1)

    def kernels(self, a: Tensor, b: Tensor) -> Iterator[Tensor]:
        """For each group, the similarities [A, B] between whitened features, in 0 to 1."""
        for x, y in zip(self.by_group(a), self.by_group(b)):
            # The small constant rounds off the cusp at 0, where rounding errors would be magnified.
            norms = (x * x).sum(1, keepdim=True) + ((y * y).sum(1) + 1e-3)
            yield torch.addmm(norms, x, y.T, alpha=-2).clamp(min=1e-4).sqrt().mul(-0.5).exp()

    def similarity(self, a: Tensor, b: Tensor, mix: Tensor) -> Tensor:
        """[A, B]: the kernels, mixed."""
        total = a.new_zeros(a.shape[0], b.shape[0])
        for weight, kernel in zip(mix.unbind(), self.kernels(a, b)):
            total = total + weight * kernel
        return total

    def forward(self, features: Tensor) -> Tensor:
        return self.similarity(self.whiten(features), self.support, self.mix) @ self.coefficients


def _split(group: FeatureGroup) -> list[FeatureGroup]:
    parts = -(-group.width // _WIDEST)
    widths = [(group.width + part) // parts for part in range(parts)]
    return [group._replace(width=width) for width in widths]


def _fixed(value: Tensor) -> nn.Parameter:
    return nn.Parameter(value, requires_grad=False)


def _resize(head: KernelHead, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    if (stored := state.get(f"{prefix}support")) is not None:
        old = head.support, head.coefficients
        head.set_support(*(each.new_empty(len(stored), each.shape[1]) for each in old))
