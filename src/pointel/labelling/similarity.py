"""How alike shapes are when nothing is known of their classes."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.data.dataset import Dataset
from pointel.models.base import Encoder
from pointel.models.kernel_head import KernelHead
from pointel.tasks.base import Infer
from pointel.tasks.frozen import gather_examples
from pointel.tasks.ridge import fit_whitening, untuned
from pointel.utils.arrays import in_blocks
from pointel.utils.logging import logger

_NEIGHBOURS, _CLEARLY_TIGHTER = 10, 0.025
_LEAST_TO_JUDGE_UP = 40
_ROWS_AT_ONCE = 256


class Similarity:
    """The few-label head's kernel, on a sample of a data set's shapes.

    Args:
        rows: the sample. Time and memory grow with its square.
        judges_up: whether to leave out what depends on up, if the shapes seem to have none.

    Attributes:
        kernel: [n, n], in 0 to 1.
    """

    def __init__(
        self, encoder: Encoder, dataset: Dataset, rows: np.ndarray, infer: Infer, judges_up: bool
    ) -> None:
        examples = gather_examples(encoder, dataset, rows, rows[:0], infer)
        self._head = head = KernelHead(encoder.feature_groups, 1)
        moves = examples.copies - examples.features[examples.originals]
        fit_whitening(head, examples.features, moves)
        self._whitened = head.whiten(examples.features)
        prior = untuned(torch.tensor([float(group.weight) for group in head.groups])).mix
        needs_up = torch.tensor([group.needs_up for group in head.groups])
        mixes = torch.stack([prior * needs_up, prior * ~needs_up])
        blocks = (
            torch.tensordot(mixes, torch.stack([*head.kernels(some, self._whitened)]), 1)
            for some in self._whitened.split(_ROWS_AT_ONCE)
        )
        upright, free = torch.cat([*blocks], 1)
        can_judge = judges_up and needs_up.any() and len(rows) >= _LEAST_TO_JUDGE_UP
        if can_judge and _tightness(free) > _tightness(upright) + _CLEARLY_TIGHTER:
            logger.info("The shapes seem to have no common up, so how each lies is ignored")
            self._mix, self.kernel = untuned(mixes[1]).mix, free / mixes[1].sum()
        else:
            self._mix, self.kernel = prior, upright + free
        centred = self.kernel - self.kernel.mean(0)
        self._variances, self._axes = torch.linalg.eigh(centred - centred.mean(1, keepdim=True))

    def coordinates(self, count: int) -> np.ndarray:
        """[n, count] unit vectors, by kernel PCA. Fewer components bring out coarser groups."""
        scaled = self._axes[:, -count:] * self._variances[-count:].clamp(min=0).sqrt()
        return F.normalize(scaled).double().numpy()

    def nearest(self, features: np.ndarray) -> np.ndarray:
        """For the features [B, D] of other shapes, the index of the likest in the sample."""
        head = self._head
        blocks = (head.whiten(torch.from_numpy(x)) for x in in_blocks(features, _ROWS_AT_ONCE))
        found = [head.similarity(some, self._whitened, self._mix).argmax(1) for some in blocks]
        return torch.cat(found).numpy()


def _tightness(kernel: Tensor) -> float:
    """The share of a shape's nearest neighbours that each of them has too."""
    near = kernel.topk(_NEIGHBOURS + 1).indices
    shared = (near[near][..., None] == near[:, None, None]).any(3)
    return float(shared.float().mean())
