"""How unlike all of a classifier's classes a shape is (open-set recognition)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pointel.models.base import FeatureGroup
from pointel.models.kernel_head import KernelHead

_NEAREST, _BACKGROUND = 3.0, 2.4  # weights of the highest and of the mean similarity
_TOO_FEW_POINTS = 2.0  # the novelty of such a cloud
# Probabilities are evened out between these two novelties, at most by this share.
_ONSET, _FULL, _MOST_EVENED = 0.9, 1.0, 0.8
_NEARLY_EVEN = 0.005  # a factor on logits that leaves little but their order


class Novelty(nn.Module):
    """Features [B, D] -> novelty [B], from 0. Above 1, a shape is unknown. `tasks.novelty` fits it.

    A shape is novel if it is less familiar than the shapes of its likeliest class, if it is like a
    formless cloud, or if it has only a handful of points.

    Attributes:
        kernel: kernel ridge regression on labelled shapes and formless clouds. Its outputs are a
            score for each class, one for being formless, and the mean similarity to the labelled
            shapes. So its last coefficient is 0 for the formless clouds alone.
        offsets: [classes], subtracted from the familiarity of shapes that are likest that class.
        usual: the familiarity of a typical known shape.
        scales: [2], the novelty of each unit of lacking familiarity, and of formlessness.
        least_points: a cloud with fewer distinct points is unknown.
    """

    offsets: Tensor
    usual: Tensor
    scales: Tensor
    least_points: Tensor

    def __init__(self, groups: Sequence[FeatureGroup], classes: int) -> None:
        super().__init__()
        self.kernel = KernelHead(groups, classes + 2)
        for name, shape in ("offsets", classes), ("usual", ()), ("scales", 2), ("least_points", ()):
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, features: Tensor, points: Tensor | None = None) -> Tensor:
        """`points` are the prepared points [B, N, C] that the features are of, if at hand."""
        scores, familiarity = self.measure(features)
        novelty = self.of(scores, familiarity - self.offsets[scores[:, :-1].argmax(1)])
        if points is None:
            return novelty
        return novelty.maximum(_TOO_FEW_POINTS * (distinct_points(points) < self.least_points))

    def measure(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The scores [B, classes + 1], the last for being formless, and the familiarity [B]."""
        kernel = self.kernel
        similarity = kernel.similarity(kernel.whiten(features), kernel.support, kernel.mix)
        outputs = similarity @ kernel.coefficients
        nearest = (similarity * (kernel.coefficients[:, -1] > 0)).amax(1)
        return outputs[:, :-1], familiarity(outputs[:, :-1], nearest, outputs[:, -1])

    def of(self, scores: Tensor, familiarity: Tensor) -> Tensor:
        """The novelty, from scores and a familiarity that its class's offset is taken off."""
        signs = torch.stack([self.usual - familiarity, scores[:, -1]], 1)
        return (signs * self.scales).amax(1).clamp(min=0)


def familiarity(scores: Tensor, nearest: Tensor, mean: Tensor) -> Tensor:
    """High where one class scores high, and one labelled shape is far likelier than the rest."""
    return scores[:, :-1].amax(1) + _NEAREST * nearest - _BACKGROUND * mean


def distinct_points(points: Tensor) -> Tensor:
    """About how many each prepared cloud [B, N, C] has, as a small one is repeated to fill it."""
    is_first = (points[..., :3] - points[:, :1, :3]).abs().sum(2) == 0
    return points.shape[1] / is_first.to(points).sum(1)


def evened(logits: Tensor, novelty: Tensor) -> Tensor:
    """Logits whose probabilities tend to even as novelty nears 1. Their order stays."""
    share = _MOST_EVENED * ((novelty[:, None] - _ONSET) / (_FULL - _ONSET)).clamp(0, 1)
    mixed = (1 - share) * logits.softmax(1) + share * (logits * _NEARLY_EVEN).softmax(1)
    total = logits.logsumexp(1, keepdim=True)
    return torch.where(share > 0, total + mixed.clamp(min=1e-30).log(), logits)
