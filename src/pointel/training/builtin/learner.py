"""The objectives that the packaged encoder learns from generated shapes."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pointel import ops
from pointel.config import ModelConfig, PretrainSettings
from pointel.data.synthetic.scans import degraded, posed
from pointel.models.heads import mlp_head
from pointel.models.vipformer.transformer import pool
from pointel.tasks import build_network
from pointel.tasks.base import Infer
from pointel.tasks.contrastive import distillation_targets, nt_xent
from pointel.tasks.learner import Learner
from pointel.training.builtin.recipe import Recipe
from pointel.utils.tensors import to_device

_TARGET_WIDTH, _STUDENT_WIDTH, _PART_WIDTH = 128, 512, 32


class BuiltinLearner(Learner):
    """Shows the network two variants of each design, one whole and one as a scan.

    Their pooled features are drawn to each other (IMC) and to the teacher's. Each token predicts
    the normal at its centre, and is drawn to the other variant's tokens on the same part.
    `network.extra_heads` serves those losses, and is not shipped.

    Attributes:
        progress: gives the fraction of the run that is done.
    """

    monitor = "none"  # there is no validation, so the last weights are kept
    progress: Callable[[], float]

    def __init__(
        self,
        config: ModelConfig,
        settings: PretrainSettings,
        recipe: Recipe,
        clouds: list[np.ndarray],
        teacher_features: np.ndarray,
    ) -> None:
        nn.Module.__init__(self)  # a Learner's own constructor wants a data set of files
        self.config, self.network = build_network(config, settings.seed, settings.precision)
        self.settings, self.recipe, self.clouds = settings, recipe, clouds
        self.targets = distillation_targets(teacher_features, _TARGET_WIDTH)
        self.rows, self.scored_shapes = np.arange(len(self.targets)), (0, 0)
        dim = self.network.encoder.size.dim
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed + 1)
            student = mlp_head(2 * dim, _STUDENT_WIDTH, _TARGET_WIDTH, bias=False)
            token = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, _PART_WIDTH + 6))
        self.network.extra_heads = nn.ModuleDict({"student": student, "token": token})

    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        if self.progress() >= self.recipe.late_start:
            encoder = self.network.encoder
            encoder.size = encoder.size.model_copy(update={"groups": self.recipe.late_groups})
        count, whole, scanned = self.config.preparation.points, [], []
        for row in rows:
            shard, index = divmod(row, self.recipe.designs_in_shard)
            variants = self.clouds[shard][index]
            first, second = (self._varied(variants[v], random) for v in random.permutation(2))
            whole.append(posed(first, count, random))
            scanned.append(posed(degraded(second, random), count, random))
        return to_device(np.stack(whole + scanned), device), to_device(self.targets[rows], device)

    def _varied(self, stored: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """In float32, from a random first row, and slightly stretched."""
        rolled = np.roll(stored, random.integers(len(stored)), 0)
        stretch = self.settings.stretch ** random.uniform(-1, 1, 3)
        # torch converts float16 several times as fast as NumPy.
        cloud = torch.from_numpy(rolled).float().numpy()
        return cloud * np.array([*stretch, *1 / stretch, 1], np.float32)

    def forward(self, clouds: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """clouds [2B, N, 7]: B whole shapes, then their variants' scans. targets [B, D]."""
        network, points = self.network, clouds[..., :3].contiguous()
        with network.encoder.autocast(points):
            centres, layers = network.encoder.layers(points)
        tokens, heads = layers[-1].float(), network.extra_heads
        features = pool(tokens)
        at_centres = ops.index_points(clouds, ops.nearest(centres, points, 1)[1][..., 0])
        embeddings, normals = heads["token"](tokens).split([_PART_WIDTH, 6], -1)
        first, second = network.adapter(features).chunk(2)
        agreement = F.cosine_similarity(heads["student"](features), targets.repeat(2, 1))
        losses = {
            "imc": nt_xent(first, second, self.settings.temperature),
            "teacher": 1 - agreement.mean(),
            "part": part_contrast(embeddings, at_centres[..., 6], self.recipe.part_temperature),
            "normal": (normals - unoriented(at_centres[..., 3:6])).square().sum(-1).mean(),
        }
        weighted = [weight * losses[name] for name, weight in self.recipe.loss_weights.items()]
        return {"loss": torch.stack(weighted).sum(), **losses}

    def validate(self, infer: Infer) -> dict[str, float]:
        return {}


def unoriented(normals: Tensor) -> Tensor:
    """[..., 6]: the distinct entries of the outer product, which the normal's sign leaves alone."""
    unit = F.normalize(normals, dim=-1)
    return torch.cat([unit * unit, math.sqrt(2) * unit * unit.roll(1, -1)], -1)


def part_contrast(embeddings: Tensor, parts: Tensor, temperature: float) -> Tensor:
    """Supervised contrast between the tokens [2B, G, D] of two variants, by part ids [2B, G]."""
    (first, second), (ids, other_ids) = F.normalize(embeddings, dim=-1).chunk(2), parts.chunk(2)
    logits, same = first @ second.mT / temperature, ids[:, :, None] == other_ids[:, None]
    both_ways = [(logits.log_softmax(d) * same).sum(d) / same.sum(d).clamp(min=1) for d in (1, 2)]
    return -torch.stack(both_ways).mean()
