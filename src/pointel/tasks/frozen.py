"""The features that a head on a frozen encoder learns from."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointel.data.dataset import Dataset
from pointel.data.degraded import with_degraded_copies
from pointel.data.splits import row_groups
from pointel.models.base import Encoder, ViewEncoder
from pointel.tasks.base import Infer
from pointel.utils.logging import logger

Embed = Callable[[np.ndarray], np.ndarray]

_LEAST_COPIES, _MOST_COPIES = 64, 200
_MOST_EXAMPLES = 2000  # labelled and unlabelled together; more labels need no unlabelled shapes


class Examples(NamedTuple):
    """Shapes as features.

    Attributes:
        rows: [n], the labelled shapes' rows in the data set.
        features: [n, D].
        groups: [n], equal for shapes that must be left out together.
        copies: [c, D], of thinned and cropped copies of labelled shapes.
        originals: [c], the index among the labelled shapes of the one that each is a copy of.
        unlabelled: [u, D], of shapes that have no label.
    """

    rows: np.ndarray
    features: Tensor
    groups: Tensor
    copies: Tensor
    originals: Tensor
    unlabelled: Tensor


def learns_from_unlabelled(encoder: Encoder) -> bool:
    """Whether it is frozen, and so quick that unlabelled shapes and copies are worth embedding."""
    return encoder.is_frozen and not isinstance(encoder, ViewEncoder)


def say_whether_up_matters(uses_up: bool) -> None:
    logger.info(
        "Up is taken to matter, so shapes must stand as the labelled ones do; if they may lie "
        "any way, use --rotate any"
        if uses_up
        else "Up does not matter for the labelled shapes, so the model ignores how a shape lies"
    )


def gather_examples(
    encoder: Encoder,
    dataset: Dataset,
    labelled: np.ndarray,
    unlabelled: np.ndarray,
    infer: Infer,
    seed: int = 0,
    within_time: Callable[[Embed, np.ndarray], np.ndarray] | None = None,
    with_copies: bool = True,
) -> Examples:
    """Embeds the labelled shapes and, if the encoder is quick, copies and unlabelled shapes too.

    Args:
        labelled: rows, in an order whose first few cover the targets.
        unlabelled: rows, of which a bounded sample is used.
        within_time: embeds as many of the first rows as there is time for.
        with_copies: False for targets that thinning or cropping would change.
    """

    def embedded(shapes: Dataset, rows: np.ndarray) -> Tensor:
        if not len(rows):
            return torch.empty(0, encoder.num_features)
        embed = partial(infer, encoder, shapes.cache)
        return torch.from_numpy(within_time(embed, rows) if within_time else embed(rows))

    features = embedded(dataset, labelled)
    labelled, is_quick = labelled[: len(features)], learns_from_unlabelled(encoder)
    count = max(np.clip(2 * len(labelled), _LEAST_COPIES, _MOST_COPIES), len(labelled) // 4)
    copies, originals = [features[:0]], [torch.arange(0)]
    # Each pass makes another kind of copy of each shape.
    for nth, start in enumerate(range(0, count * is_quick * with_copies, len(labelled))):
        rows = labelled[: count - start]
        copies.append(embedded(with_degraded_copies(dataset, rows, nth, seed), rows))
        originals.append(torch.arange(len(copies[-1])))
    room = max(0, _MOST_EXAMPLES - len(labelled) - count) * is_quick
    # By their digests, so that the sample does not depend on the order of a table's rows.
    distinct = np.unique(dataset.cache.digests[unlabelled], return_index=True)[1]
    pool = embedded(dataset, unlabelled[distinct[:room]])
    groups = torch.from_numpy(row_groups(dataset)[labelled])
    return Examples(labelled, features, groups, torch.cat(copies), torch.cat(originals), pool)
