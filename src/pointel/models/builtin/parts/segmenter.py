"""Descriptors of each point, an ensemble of small MLPs on them, and smoothing along the surface."""

from contextlib import AbstractContextManager
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel.config import Parts
from pointel.models.base import FeatureGroup
from pointel.models.builtin.encoder import Builtin, without_autocast
from pointel.models.builtin.frames import box_frame, upright_frame
from pointel.models.builtin.parts import descriptors, facets
from pointel.models.builtin.parts.graph import Graph, along_surface, graph_of, take
from pointel.models.heads import Segmenter
from pointel.models.vipformer.encoder import PointBranch
from pointel.models.vipformer.seg_head import PartSegmenter

MEMBERS, _HIDDEN = 3, 128
_GROUPS = (
    FeatureGroup("local", 51),
    FeatureGroup("intrinsic", 108),
    FeatureGroup("layout", 36),
    FeatureGroup("fine", 11),
    FeatureGroup("place", 15),
    FeatureGroup("facet", 228),
    FeatureGroup("upright", 39, needs_up=True),
    FeatureGroup("profile", 26, needs_up=True),
    FeatureGroup("upright place", 15, needs_up=True),
)
_MOST_DEVIATIONS, _SMOOTHING, _SMOOTHING_ROUNDS = 5, 0.7, 3


class PointHead(nn.Module):
    """Features [N, D] -> logits [N, parts], the mean of its members'. `tasks.part_head` fits it.

    Attributes:
        mean, scale: [D], which standardise the features.
        emphasis: [D], what each standardised feature is multiplied by. It is 0 for unused ones.
    """

    mean: Tensor
    scale: Tensor
    emphasis: Tensor

    def __init__(self, width: int, parts: int, members: int = MEMBERS) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("emphasis", torch.ones(width))

        def member() -> nn.Sequential:
            steps = ((nn.Linear(*pair), nn.ReLU()) for pair in pairwise([width, _HIDDEN, _HIDDEN]))
            layers = [layer for step in steps for layer in step]
            return nn.Sequential(*layers, nn.Linear(_HIDDEN, parts))

        self.members = nn.ModuleList(member() for _ in range(members))

    def inputs(self, features: Tensor) -> Tensor:
        standard = (features - self.mean) * self.scale
        return standard.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS) * self.emphasis

    def forward(self, features: Tensor) -> Tensor:
        inputs = self.inputs(features)
        return torch.stack([member(inputs) for member in self.members]).mean(0)


class DescriptorSegmenter(Segmenter):
    """A segmenter that needs no encoder.

    The pretrained network's tokens are not among the features, as they added nothing to them.

    Attributes:
        groups: the kinds of feature, in the order of their columns.
    """

    def __init__(self, parts: Parts, upright: bool, has_size: bool) -> None:
        super().__init__(parts)
        categories, count = self.allowed.shape
        self.groups = [group for group in _GROUPS if upright or not group.needs_up]
        self.groups.append(FeatureGroup("whole shape", categories + has_size))
        self.head = PointHead(sum(group.width for group in self.groups), count)

    def autocast(self, points: Tensor) -> AbstractContextManager:
        return without_autocast(points)

    def logits(self, points: Tensor, category: Tensor) -> Tensor:
        shapes = (self.described(*pair) for pair in zip(points.unbind(), category.unbind()))
        return torch.stack([_smoothed(graph, self.head(features)) for graph, features in shapes])

    @torch.no_grad()
    def described(self, points: Tensor, category: Tensor) -> tuple[Graph, Tensor]:
        """One shape's graph, and its points' features [N, D]."""
        graph = graph_of(points[:, :3])
        outline = graph.points[None], graph.areas[None], graph.nodes[None]
        local, planes = descriptors.local(graph), facets.find_facets(graph)
        at_nodes = [local, descriptors.intrinsic(graph, local), descriptors.layout(graph)]
        columns = [
            graph.on_points(torch.cat(at_nodes, 1)),
            descriptors.fine(graph),
            descriptors.posed(graph, box_frame(*outline)[0]),
            planes.members @ facets.describe(graph, planes),
        ]
        if any(group.needs_up for group in self.groups):
            frame = upright_frame(*outline)[0]
            at_nodes = [descriptors.upright(graph), descriptors.profile(graph, frame)]
            columns += [graph.on_points(torch.cat(at_nodes, 1)), descriptors.posed(graph, frame)]
        kind = category == torch.arange(len(self.allowed), device=category.device)
        columns += [kind.to(points).expand(len(points), -1), points[:, 3:]]
        return graph, torch.cat(columns, 1)


class FrozenSegmenter(DescriptorSegmenter):
    """`builtin`'s own. Its encoder serves only to embed whole shapes."""

    def __init__(self, encoder: Builtin, parts: Parts) -> None:
        super().__init__(parts, encoder.config.upright, encoder.has_size)
        self.encoder = encoder


class BlendedSegmenter(PartSegmenter):
    """A fine-tuned ViPFormer, whose probabilities are averaged with those from descriptors.

    They make different mistakes: the network at creases, and the descriptors in telling parts that
    only their context sets apart.

    Attributes:
        share: that of the descriptors. It is 0 until training has ended and they are fitted.
    """

    share: Tensor

    def __init__(self, encoder: PointBranch, parts: Parts, has_size: bool) -> None:
        super().__init__(encoder, parts)
        self.descriptors = DescriptorSegmenter(parts, True, has_size).requires_grad_(False)
        self.register_buffer("share", torch.zeros(()))

    def forward(self, points: Tensor, category: Tensor | None = None) -> Tensor:
        logits = super().forward(points, category)
        if self.training or not (torch.compiler.is_exporting() or self.share):
            return logits
        mixed = logits.softmax(2).lerp(self.descriptors(points, category).softmax(2), self.share)
        return torch.where(logits == self.RULED_OUT, logits, mixed.clamp(min=1e-20).log())


def _smoothed(graph: Graph, logits: Tensor) -> Tensor:
    """Label propagation among neighbours on one surface, which stops at creases and gaps."""
    others, weights = along_surface(graph.points, graph.normals, graph.neighbours)
    weights = F.normalize(weights + 1e-3, p=1, dim=1)[..., None]
    own = probabilities = logits.softmax(1)
    for _ in range(_SMOOTHING_ROUNDS):
        probabilities = own.lerp((weights * take(probabilities, others)).sum(1), _SMOOTHING)
    return probabilities.clamp(min=1e-20).log()
