"""Pretraining without labels: intra-modal (IMC) and cross-modal (CMC) contrast."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.config import ModelConfig, PretrainSettings
from pointel.data.dataset import Dataset
from pointel.data.images import Pictures
from pointel.data.manifest import ManifestEntry
from pointel.data.splits import Splits, make_splits
from pointel.data.transforms import augment_images, augment_points, random_viewpoints
from pointel.errors import PointelError
from pointel.models import ModelSpec
from pointel.models.base import Encoder
from pointel.models.heads import Contrastive
from pointel.ops.render import render, view_rotations
from pointel.tasks.base import Headline, Infer, Scores, Task, kept_at, refuse_categories
from pointel.tasks.learner import Learner
from pointel.tasks.metrics import linear_svm, spread
from pointel.tasks.registry import register_task
from pointel.utils.collective import all_gather
from pointel.utils.tensors import to_device

_PROBE_SHAPES, _SPREAD_SHAPES = 2000, 512


class Probe(NamedTuple):
    """Labelled rows to fit an SVM to, and others to score it on."""

    dataset: Dataset
    train: np.ndarray
    val: np.ndarray


def nt_xent(a: Tensor, b: Tensor, temperature: float) -> Tensor:
    """The NT-Xent (InfoNCE) loss. Rows i of `a` and `b` are a pair; all others are negatives."""
    pairs = all_gather(F.normalize(torch.stack([a, b], 1), dim=-1))
    rows = pairs.flatten(0, 1)
    logits = (rows @ rows.T / temperature).fill_diagonal_(-math.inf)
    return F.cross_entropy(logits, torch.arange(len(rows), device=a.device) ^ 1)


def distillation_targets(features: np.ndarray, width: int) -> np.ndarray:
    """A teacher's features [N, D] as unit vectors [N, width] that projections can be drawn to.

    They are its principal components, half whitened, which keeps its neighbours' order best.
    """
    x = torch.from_numpy(features)
    x = (x - x.mean(0)) / (x.std(0) + 0.01 * x.std(0).mean() + 1e-12)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        left, sizes, _ = torch.svd_lowrank(x, min(width, *x.shape), niter=3)
    return F.pad(F.normalize(left * sizes.sqrt()), (0, width - len(sizes))).numpy()


@register_task
class Pretraining(Task):
    name = "pretrain"
    is_supervised = False
    score_titles: ClassVar = {"probe_accuracy": "Linear probe accuracy"}

    @classmethod
    def defaults(cls, spec: ModelSpec) -> dict[str, Any]:
        return {"objective": "both" if spec.image_branch else "imc"}

    def for_classes(
        self, classes: Sequence[str], categories: Mapping[str, Sequence[str]]
    ) -> ModelConfig:
        refuse_categories(categories)
        return self.config.model_copy(update=self.defaults(self.spec))

    def with_head(self, encoder: Encoder) -> Contrastive:
        config, image_branch = self.config, self.spec.image_branch
        if image_branch and config.objective != "imc" and not config.teacher:
            return Contrastive(encoder, partial(image_branch, config))
        return Contrastive(encoder, None)

    def learner(
        self, data: Path, settings: PretrainSettings, inherited: list[ManifestEntry]
    ) -> "ContrastiveLearner":
        teacher = str(settings.teacher) if settings.teacher else None
        config = self.config.model_copy(
            update={"objective": settings.objective, "teacher": teacher}
        )
        if self.spec.pretrained:
            raise PointelError(f"{config.model} has nothing to pretrain; use it as it is")
        if not (settings.objective == "imc" or teacher or self.spec.image_branch):
            raise PointelError(
                f"{config.model} has no image branch to contrast with; use --objective imc"
            )
        dataset = probed = Dataset.open_checked(
            data, config.preparation, settings.skip_bad, objects=settings.objects
        )
        if settings.probe and settings.probe.resolve() != data.resolve():
            # `up` describes DATA's files, not the other set's.
            preparation = config.preparation.model_copy(update={"up": None})
            probed = Dataset.open_checked(settings.probe, preparation, settings.skip_bad)
        if settings.probe:
            probed.require_classes()
        splits = probe_splits = make_splits(probed, settings.val_fraction, settings.test_fraction)
        if probed is not dataset:
            splits = make_splits(dataset, 0, settings.test_fraction)
        if (count := len(splits.train)) < 2:
            raise PointelError(f"{data}: has {count} training shapes; contrast needs two")
        train, val, _ = probe_splits.labelled(probed)
        can_probe = len(val) and len(np.unique(probed.labels[train])) > 1
        if settings.probe and not can_probe:
            raise PointelError(f"{settings.probe}: has too few labelled shapes to validate on")
        probe = Probe(probed, train, val) if can_probe else None
        return ContrastiveLearner(config, dataset, splits, settings, probe)

    def headlines(self, scores: Scores | None, chosen: Scores, shapes: str) -> list[Headline]:
        found = super().headlines(scores, chosen, shapes)
        if "loss" in chosen:
            found.append(Headline("Contrastive loss", f"{chosen['loss']:.2f}", kept_at(chosen)))
        return found


class ContrastiveLearner(Learner):
    network: Contrastive
    monitor = "probe_accuracy"

    def __init__(
        self,
        config: ModelConfig,
        dataset: Dataset,
        splits: Splits,
        settings: PretrainSettings,
        probe: Probe | None = None,
    ) -> None:
        super().__init__(config, dataset, splits, settings)
        self.settings, self.preparation = settings, config.preparation
        self.pictures, self.teacher_targets = None, np.empty(0, np.float32)
        # A teacher alone has no use for a second copy.
        self.copies = 1 if settings.teacher and settings.objective == "cmc" else 2
        if self.network.image is not None:
            size = config.architecture.model_dump()["image_size"]
            self.pictures = Pictures(dataset, size, settings)
        draw = np.random.default_rng(0).permutation
        self.probe = probe and probe._replace(train=draw(probe.train)[:_PROBE_SHAPES])
        self.watched = draw(self.rows)[:_SPREAD_SHAPES]
        probed = len(self.probe.train) + len(self.probe.val) if self.probe else len(self.watched)
        self.scored_shapes = probed, 0

    def use_teacher(self, features: np.ndarray) -> None:
        teacher_targets = distillation_targets(features, self.network.encoder.num_features // 2)
        self.teacher_targets = np.zeros(
            (len(self.dataset.entries), teacher_targets.shape[1]), np.float32
        )
        self.teacher_targets[self.rows] = teacher_targets

    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor | None]:
        points = to_device(self.dataset.cache.take(rows), device)
        copies = augment_points(points.repeat(self.copies, 1, 1), self.settings, self.preparation)
        if self.settings.teacher:
            return copies, to_device(self.teacher_targets[rows], device)
        if self.pictures is None:
            return copies, None
        places, pictures = self.pictures.draw(rows, random)
        images = to_device(pictures, device).permute(0, 3, 1, 2) / 255
        if len(places) < len(rows):
            views = view_rotations(*random_viewpoints(len(rows), device))
            rendered = render(points[..., :3], views, self.pictures.size).contiguous()
            images = rendered.index_copy_(0, to_device(np.array(places, np.int64), device), images)
        return copies, augment_images(images)

    def prefetch(self, rows: np.ndarray, random: np.random.Generator) -> None:
        if self.pictures is not None:
            self.pictures.start(rows, random)

    def forward(self, copies: Tensor, seen: Tensor | None) -> dict[str, Tensor]:
        """copies [2B, N, C]: a batch twice over. seen: its images, or its teacher's targets."""
        settings, network = self.settings, self.network
        projections = network.adapter(network.encoder(copies)).unflatten(0, (self.copies, -1))
        losses = {}
        if settings.objective != "cmc":
            losses["imc"] = nt_xent(projections[0], projections[1], settings.temperature)
        if seen is not None:
            other = seen if network.image is None else network.image(seen)
            losses["cmc"] = nt_xent(projections.sum(0), other, settings.temperature)
        if len(losses) == 1:
            return {"loss": next(iter(losses.values()))}
        return {"loss": losses["imc"] + settings.alpha * losses["cmc"], **losses}

    def validate(self, infer: Infer) -> dict[str, float]:
        if self.probe is None:
            return spread(infer(self.network, self.dataset.cache, self.watched))
        dataset, train, val = self.probe
        known, unknown = (infer(self.network, dataset.cache, rows) for rows in (train, val))
        right = linear_svm(known, dataset.labels[train], unknown) == dataset.labels[val]
        return {self.monitor: float(right.mean()), **spread(known[:_SPREAD_SHAPES])}
