"""An encoder with a head that gives one number, in the units of the training values."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pointel.config import Preparation
from pointel.models.base import Encoder


class Scaling(NamedTuple):
    """How values become the standardised targets that a head learns.

    Attributes:
        is_log: whether the head learns logarithms, so that its errors are relative.
        power: the logarithm is of value / radius**power: 1 suits a length, and 3 a volume. A head
            that is spared this factor also holds for shapes larger than any that it has seen.
        mean, deviation: of the training values after those two steps.
    """

    is_log: bool = False
    power: float = 0
    mean: float = 0
    deviation: float = 1

    def fitted(self, values: Tensor, log_radii: Tensor) -> "Scaling":
        """With the mean and the deviation of these values [n]."""
        raw = Scaling(self.is_log, self.power).targets(values, log_radii)
        return self._replace(mean=float(raw.mean()), deviation=float(raw.std(correction=0)) or 1)

    def targets(self, values: Tensor, log_radii: Tensor) -> Tensor:
        raw = values.log() - self.power * log_radii if self.is_log else values
        return ((raw - self.mean) / self.deviation).to(values.dtype)

    def values(self, targets: Tensor, log_radii: Tensor) -> Tensor:
        """The inverse of `targets`."""
        raw = targets * self.deviation + self.mean
        return (raw + self.power * log_radii).exp() if self.is_log else raw


class ValueHead(nn.Module):
    """Features [B, D] and the logarithms of the shapes' radii [B] -> values [B, 1].

    Attributes:
        layers: from features to standardised targets [B, 1].
        scaling: a `Scaling`, as a tensor so that it is saved with the weights.
        margin: half the width of a prediction interval, as a logarithm if the scaling is one.
            It is negative if no held-out shape was there to measure it on.
    """

    scaling: Tensor
    margin: Tensor

    def __init__(self, layers: nn.Module) -> None:
        super().__init__()
        self.layers = layers
        self.register_buffer("scaling", torch.tensor(Scaling(), dtype=torch.float32))
        self.register_buffer("margin", -torch.ones(()))

    @property
    def is_log(self) -> bool:
        return bool(self.scaling[0])

    def set_scaling(self, scaling: Scaling) -> None:
        self.scaling.copy_(torch.tensor(scaling))

    def forward(self, features: Tensor, log_radii: Tensor) -> Tensor:
        """As `Scaling.values`, with no branch on a tensor's value, so that it can be exported."""
        is_log, power, mean, deviation = self.scaling.unbind()
        raw = self.layers(features) * deviation + mean
        return torch.where(is_log > 0, (is_log * raw + power * log_radii[:, None]).exp(), raw)


class Regressor(nn.Module):
    """Prepared points [B, N, C] -> values [B, 1]."""

    def __init__(self, encoder: Encoder, layers: nn.Module, preparation: Preparation) -> None:
        super().__init__()
        self.encoder, self.head = encoder, ValueHead(layers)
        has_size = "size" in preparation.inputs
        self._size_channel = preparation.columns("size").start if has_size else None

    def log_radii(self, points: Tensor) -> Tensor:
        """[B], or zeros for a model that is not shown size."""
        if self._size_channel is None:
            return points.new_zeros(len(points))
        return points[:, 0, self._size_channel]

    def forward(self, points: Tensor) -> Tensor:
        return self.head(self.encoder(points), self.log_radii(points))
