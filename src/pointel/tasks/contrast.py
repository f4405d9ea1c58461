"""Pretraining without labels: intra-modal (IMC) and cross-modal (CMC) contrast."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.config import Blueprint, PretrainSettings
from pointel.data.augment import augment_images, augment_points, random_viewpoints
from pointel.data.dataset import Dataset
from pointel.data.pictures import Pictures
from pointel.models.networks import Contrastive
from pointel.ops.collective import gather_across_workers
from pointel.ops.render import render, view_rotations
from pointel.tasks.scores import linear_svm, spread
from pointel.tasks.task import Infer, Task

_PROBE_SHAPES, _SPREAD_SHAPES = 2000, 512


class Probe(NamedTuple):
    """Labelled rows to fit an SVM to, and others to score it on."""

    dataset: Dataset
    train: np.ndarray
    val: np.ndarray


def nt_xent(a: Tensor, b: Tensor, temperature: float) -> Tensor:
    """Row i of `a` and of `b` are a pair; all other rows, on all workers, are their negatives."""
    pairs = gather_across_workers(F.normalize(torch.stack([a, b], 1), dim=-1))
    rows = pairs.flatten(0, 1)
    logits = (rows @ rows.T / temperature).fill_diagonal_(-math.inf)
    return F.cross_entropy(logits, torch.arange(len(rows), device=a.device) ^ 1)


class Contrast(Task):
    network: Contrastive
    picks_by = "probe_accuracy"

    def __init__(
        self,
        network: Contrastive,
        dataset: Dataset,
        rows: np.ndarray,
        probe: Probe | None,
        settings: PretrainSettings,
        blueprint: Blueprint,
    ) -> None:
        super().__init__()
        self.network, self.dataset, self.rows = network, dataset, rows
        self.settings, self.preparation = settings, blueprint.preparation
        self.pictures = None
        if network.image is not None:
            self.pictures = Pictures(dataset, blueprint.architecture.image_size, settings)
        draw = np.random.default_rng(0).permutation
        self.probe = probe and probe._replace(train=draw(probe.train)[:_PROBE_SHAPES])
        self.watched = draw(rows)[:_SPREAD_SHAPES]
        probed = len(self.probe.train) + len(self.probe.val) if self.probe else len(self.watched)
        self.scored_shapes = probed, 0

    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor | None]:
        points = torch.from_numpy(self.dataset.cache.take(rows)).to(device)
        copies = augment_points(points.repeat(2, 1, 1), self.settings, self.preparation)
        if self.pictures is None:
            return copies, None
        places, pictures = self.pictures.draw(rows, random)
        images = torch.from_numpy(pictures).to(device).permute(0, 3, 1, 2) / 255
        if len(places) < len(rows):
            views = view_rotations(*random_viewpoints(len(rows), device))
            rendered = render(points[..., :3], views, self.pictures.size).contiguous()
            rendered[places] = images
            images = rendered
        return copies, augment_images(images)

    def forward(self, copies: Tensor, images: Tensor | None) -> dict[str, Tensor]:
        """copies [2B, N, C]: a batch of shapes twice over. images [B, 3, H, W]."""
        settings, network = self.settings, self.network
        first, second = network.adapter(network.encoder(copies)).chunk(2)
        losses = {}
        if settings.objective != "cmc":
            losses["imc"] = nt_xent(first, second, settings.temperature)
        if network.image is not None:
            losses["cmc"] = nt_xent(first + second, network.image(images), settings.temperature)
        if len(losses) == 1:
            return {"loss": next(iter(losses.values()))}
        return {"loss": losses["imc"] + settings.alpha * losses["cmc"], **losses}

    def validate(self, infer: Infer) -> dict[str, float]:
        if self.probe is None:
            return spread(infer(self.network, self.dataset.cache, self.watched))
        dataset, train, val = self.probe
        known, unknown = (infer(self.network, dataset.cache, rows) for rows in (train, val))
        right = linear_svm(known, dataset.labels[train], unknown) == dataset.labels[val]
        return {self.picks_by: float(right.mean()), **spread(known[:_SPREAD_SHAPES])}
