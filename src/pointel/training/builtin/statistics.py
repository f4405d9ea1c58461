"""The mean and variance of each of `builtin`'s features, which put its groups on one scale."""

import numpy as np
import torch
from torch import Tensor

from pointel.config import Preparation
from pointel.data.preprocess import prepare
from pointel.data.synthetic.scans import degraded
from pointel.data.synthetic.shapes import generate
from pointel.io import Shape
from pointel.models.builtin.encoder import Builtin

_AT_ONCE = 8


@torch.no_grad()
def feature_statistics(encoder: Builtin, designs: int) -> dict[str, Tensor]:
    """[2, width] for each group, over generated shapes of which every third is seen as a scan."""
    points = torch.from_numpy(np.stack([_prepared(design) for design in range(designs)]))
    batches = [encoder.described(batch) for batch in points.split(_AT_ONCE)]
    groups = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
    return {name: torch.stack([each.mean(0), each.var(0)]) for name, each in groups.items()}


def _prepared(design: int) -> np.ndarray:
    cloud = np.column_stack(generate(design)).astype(np.float32)
    if design % 3 == 0:
        cloud = degraded(cloud, np.random.default_rng(design))
    return prepare(Shape(cloud[:, :3]), Preparation(), f"design {design}")
