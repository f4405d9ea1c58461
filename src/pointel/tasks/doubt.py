"""What a classifier doubts: shapes of no class, labels that look wrong, and unlabelled shapes."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pointel.data import formless
from pointel.data.batches import PreparedInput
from pointel.data.dataset import Dataset
from pointel.data.inputs import subject
from pointel.models.base import Encoder
from pointel.models.heads import Classifier
from pointel.models.kernel_head import KernelHead
from pointel.models.novelty import Novelty, distinct_points
from pointel.tasks.base import Infer
from pointel.tasks.class_decoder import ClassDecoder, Prediction
from pointel.tasks.decoder import Row
from pointel.tasks.frozen import Examples
from pointel.tasks.novelty import HeldOut, fit_novelty
from pointel.tasks.ridge import fit_whitening, untuned

_HANDFUL = 24  # of points; it is lowered for a model that is trained on clouds nearly as small
_SHAPES_TO_COUNT = 256
_SUSPECT_MARGIN = 0.25  # by which another class must outscore a shape's own, on a scale of 0 to 1


def add_novelty(
    network: Classifier,
    dataset: Dataset,
    examples: Examples,
    infer: Infer,
    unseen: Tensor | None = None,
) -> HeldOut:
    """Gives a finished classifier its `novelty`. See `fit_novelty`."""
    encoder, head = network.encoder, network.head
    novelty = Novelty(encoder.feature_groups, len(dataset.classes))
    kernel = novelty.kernel
    if isinstance(head, KernelHead):
        kernel.load_state_dict(
            {k: v for k, v in head.state_dict().items() if k not in ("support", "coefficients")},
            strict=False,
        )
    else:
        fit_whitening(kernel, examples.features, examples.copies)
        kernel.mix.copy_(untuned(torch.tensor([float(g.weight) for g in kernel.groups])).mix)
    classes = torch.from_numpy(dataset.labels[examples.rows])
    junk = _formless_features(encoder, dataset, examples.rows, infer)
    held_out = fit_novelty(novelty, examples, classes, junk, unseen)
    points = torch.from_numpy(dataset.cache.take(examples.rows[:_SHAPES_TO_COUNT]))
    novelty.least_points.fill_(min(_HANDFUL, float(distinct_points(points).min()) / 2))
    network.novelty = novelty.to(next(encoder.parameters()).device)
    return held_out


def formless_count(encoder: Encoder) -> int:
    """An encoder that looks at many views is slow, so it sees only one cloud of each kind."""
    return formless.COUNT if encoder.num_views == 1 else formless.KINDS


def _formless_features(
    encoder: Encoder, dataset: Dataset, rows: np.ndarray, infer: Infer
) -> Tensor:
    count, parts = formless_count(encoder), []
    for start in range(0, count, len(rows)):
        some = rows[: count - start]
        parts.append(infer(encoder, formless.as_formless(dataset, some, start).cache, some))
    return torch.from_numpy(np.concatenate(parts))


def suspect_labels(dataset: Dataset, rows: np.ndarray, held_out: HeldOut) -> list[Row]:
    """The shapes that the other labels clearly put in another class, the clearest first."""
    scores, labels = held_out.scores.numpy(), dataset.labels[rows]
    margins = (scores.max(1) - scores[np.arange(len(rows)), labels]) * held_out.is_telling.numpy()
    return [
        subject(dataset.entries[rows[at]])
        | {
            "given": dataset.classes[labels[at]],
            "likelier": dataset.classes[scores[at].argmax()],
            "margin": round(float(margins[at]), 3),
        }
        for at in (-margins).argsort(stable=True)[: (margins > _SUSPECT_MARGIN).sum()]
    ]


def predicted_rows(
    decoder: ClassDecoder,
    network: Classifier,
    dataset: Dataset,
    rows: np.ndarray,
    infer: Callable[..., np.ndarray],
) -> list[tuple[float, Row]]:
    """The doubt about each of these shapes, and its prediction with the runner-up."""
    batch = [PreparedInput(0, "", points) for points in dataset.cache.take(rows)]
    predictions = decoder.decode(network, batch, infer, None)
    return [
        (decoder.doubt(each), subject(dataset.entries[row]) | _with_runner_up(each))
        for row, each in zip(rows, predictions)
    ]


def _with_runner_up(prediction: Prediction) -> dict[str, Any]:
    (label, first), (runner_up, second) = islice(prediction.probabilities.items(), 2)
    return {
        "label": label,
        "probability": round(first, 4),
        "unknown": prediction.unknown,
        "runner_up": runner_up,
        "runner_up_probability": round(second, 4),
    }
