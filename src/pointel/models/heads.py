"""An encoder with the head for a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pointel.config import Parts
from pointel.errors import PointelError
from pointel.models.base import Encoder
from pointel.models.novelty import Novelty, evened
from pointel.models.regressor import Regressor


def mlp_head(*widths: int, bias: bool) -> nn.Sequential:
    """BatchNorm, ReLU and Linear for each step."""
    steps = ((nn.BatchNorm1d(a), nn.ReLU(), nn.Linear(a, b, bias)) for a, b in pairwise(widths))
    return nn.Sequential(*(layer for step in steps for layer in step))


def narrowing_head(encoder: Encoder, classes: int) -> nn.Sequential:
    """ViPFormer's class head, which halves the width twice."""
    return mlp_head(
        encoder.num_features,
        encoder.num_features // 2,
        encoder.num_features // 4,
        classes,
        bias=True,
    )


def linear_head(encoder: Encoder, classes: int) -> nn.Linear:
    return nn.Linear(encoder.num_features, classes)


def output_adapter(encoder: Encoder) -> nn.Sequential:
    return mlp_head(
        encoder.num_features, encoder.num_features // 2, encoder.num_features // 2, bias=False
    )


class Judgement(NamedTuple):
    """Logits [B, classes], novelty [B], above 1 for an unknown shape, and features [B, D]."""

    logits: Tensor
    novelty: Tensor
    features: Tensor


class Classifier(nn.Module):
    """Prepared points [B, N, C] -> logits [B, classes].

    Attributes:
        novelty: tells shapes of no class. `train` adds it at the end, as does loading its weights.
    """

    def __init__(self, encoder: Encoder, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head
        self.novelty: Novelty | None = None
        self.register_load_state_dict_pre_hook(_add_novelty)

    def forward(self, points: Tensor, features: Tensor | None = None) -> Tensor:
        return self.judge(points, features).logits

    def judge(self, points: Tensor, features: Tensor | None = None) -> Judgement:
        """`features` spare a frozen encoder its work, if they are at hand."""
        votes = self.encoder.votes(points) if features is None else features[:, None]
        logits = self.head(votes.flatten(0, 1)).unflatten(0, votes.shape[:2]).mean(1)
        features = votes.mean(1)
        if self.training and features.requires_grad:
            self.novelty = None  # it was fitted to features that are about to change
        if self.novelty is None or self.training:
            return Judgement(logits, torch.zeros_like(logits[:, 0]), features)
        novelty = self.novelty(features, points)
        return Judgement(evened(logits, novelty), novelty, features)

    @torch.no_grad()
    def scale_logits(self, factor: float) -> None:
        """Multiply the logits. It is done in the weights, so that an export has it too."""
        *_, last = (layer for layer in self.head.modules() if isinstance(layer, nn.Linear))
        for value in last.parameters():
            value.mul_(factor)


def _add_novelty(network: Classifier, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    if network.novelty is None and (offsets := state.get(f"{prefix}novelty.offsets")) is not None:
        device = next(network.head.parameters()).device
        network.novelty = Novelty(network.encoder.feature_groups, len(offsets)).to(device)


class Judge(nn.Module):
    """A classifier's whole `Judgement` as one array [B, classes + 1 + D], for batched inference."""

    def __init__(self, network: Classifier) -> None:
        super().__init__()
        self.network, self.encoder = network, network.encoder

    def forward(self, points: Tensor, features: Tensor | None = None) -> Tensor:
        logits, novelty, features = self.network.judge(points, features)
        return torch.cat([logits, novelty[:, None], features], 1)


class Segmenter(nn.Module, ABC):
    """Prepared points [B, N, C] -> part logits [B, N, parts].

    One that knows several categories also takes each shape's, as its index among them [B].
    The parts of other categories get the logit `RULED_OUT`.
    """

    RULED_OUT = -1e4
    encoder: Encoder
    allowed: Tensor
    sharpness: Tensor

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        owned = list(parts.categories.values()) or [tuple(range(len(parts.ids)))]
        allowed = [[index in own for index in range(len(parts.ids))] for own in owned]
        self.register_buffer("allowed", torch.tensor(allowed), persistent=False)
        self.register_buffer("sharpness", torch.ones(()))

    def scale_logits(self, factor: float) -> None:
        """Multiply the logits."""
        self.sharpness *= factor

    def autocast(self, points: Tensor) -> AbstractContextManager:
        return self.encoder.autocast(points)

    @abstractmethod
    def logits(self, points: Tensor, category: Tensor) -> Tensor: ...

    def forward(self, points: Tensor, category: Tensor | None = None) -> Tensor:
        if category is None:
            if len(self.allowed) > 1:
                raise PointelError("this segmenter knows several categories; give each shape's")
            category = points.new_zeros(points.shape[0], dtype=torch.long)
        with self.autocast(points):
            logits = self.logits(points, category).to(points.dtype)
        return self.limited(logits * self.sharpness, category)

    def supervised(self, points: Tensor, category: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The logits that training scores, and their targets, from one-hot labels [B, N, parts]."""
        return self(points, category), labels

    def limited(self, logits: Tensor, category: Tensor) -> Tensor:
        return logits.masked_fill(~self.allowed[category, None], self.RULED_OUT)


class Contrastive(nn.Module):
    """Prepared points [B, N, C] -> embeddings. The adapters and image branch serve pretraining."""

    def __init__(self, encoder: Encoder, image_encoder: Callable[[], Encoder] | None) -> None:
        super().__init__()
        self.encoder = encoder
        self.adapter = nn.Identity() if encoder.is_frozen else output_adapter(encoder)
        self.image = None
        if image_encoder is not None:  # built last, so a seed gives every objective the same start
            self.image = nn.Sequential(branch := image_encoder(), output_adapter(branch))

    def forward(self, points: Tensor) -> Tensor:
        return self.encoder(points)


Network = Classifier | Segmenter | Regressor | Contrastive
