"""A regressor in training: a network that is fine-tuned, or a solved head on a frozen one."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.config import ModelConfig, TrainSettings
from pointel.data.dataset import Dataset
from pointel.data.folds import assign_folds
from pointel.data.splits import Splits
from pointel.data.transforms import augment_points
from pointel.models.kernel_head import KernelHead
from pointel.models.regressor import Regressor, Scaling
from pointel.tasks.base import Infer
from pointel.tasks.conformal import fit_margin, with_interval
from pointel.tasks.few_labels import FOLDS
from pointel.tasks.frozen import Embed, gather_examples
from pointel.tasks.learner import Solution, SupervisedLearner
from pointel.tasks.value_head import ValueHeadSolver, scalings
from pointel.utils.logging import logger
from pointel.utils.tensors import to_device

_NOTABLE_GAIN = 0.2  # of the error
_NOTABLE_CORRELATION = 0.5
_WIDE_RATIO = 3  # of the largest value to the smallest, from which errors are taken as relative
_SIZE_ADVICE = (
    "The values depend on size, which the model is not shown. If all files share one unit,"
)


class ValueLearner(SupervisedLearner):
    network: Regressor
    monitor, higher_is_better = "val_mae", False

    def __init__(
        self, config: ModelConfig, dataset: Dataset, splits: Splits, settings: TrainSettings
    ) -> None:
        super().__init__(config, dataset, splits, settings)
        self.has_size = "size" in config.preparation.inputs
        self.values = torch.from_numpy(dataset.values)
        self.log_radii = torch.from_numpy(np.log(dataset.cache.radii)).double()
        self.scaling = usual_scaling(
            self.values[self.rows], self.log_radii[self.rows], self.has_size
        )
        self.network.head.set_scaling(self.scaling)

    def advise_on_size(self) -> None:
        """Before a long run. A solved head can measure the gain, so it says this afterwards."""
        if self.has_size or self.network.encoder.is_frozen or len(self.rows) < 8:
            return
        ranks = torch.stack([self.values, self.log_radii])[:, self.rows].argsort().argsort()
        correlation = abs(float(ranks.double().corrcoef()[0, 1]))
        sizes_vary = self.log_radii[self.rows].std() > 0.02
        if sizes_vary and correlation >= max(_NOTABLE_CORRELATION, 3 / len(self.rows) ** 0.5):
            logger.warning(f"{_SIZE_ADVICE} add --inputs size")

    def batch(
        self, rows: np.ndarray, random: np.random.Generator, device: torch.device
    ) -> tuple[Tensor, Tensor]:
        points = to_device(self.dataset.cache.take(rows), device)
        targets = self.scaling.targets(self.values[rows], self.log_radii[rows]).float().numpy()
        points = augment_points(points, self.settings, self.config.preparation, renormalise=True)
        return points, to_device(targets, device)

    def forward(self, points: Tensor, targets: Tensor) -> dict[str, Tensor]:
        predicted = self.network.head.layers(self.network.encoder(points))[:, 0]
        return {"loss": F.smooth_l1_loss(predicted, targets, beta=0.5)}

    def validate(self, infer: Infer) -> dict[str, float]:
        if not len(rows := self.splits.val):
            return {}
        predicted, values = infer(self.network, self.dataset.cache, rows)[:, 0], self.dataset.values
        return {
            self.monitor: float(np.abs(predicted - values[rows]).mean()),
            "margin": float(fit_margin(predicted, values[rows], self.scaling.is_log)),
        }

    def calibrate(self, chosen: Mapping[str, float]) -> None:
        self.network.head.margin.fill_(chosen.get("margin", -1))

    def solve_head(
        self, infer: Infer, within_time: Callable[[Embed, np.ndarray], np.ndarray]
    ) -> Solution:
        dataset, head, settings = self.dataset, self.network.head.cpu(), self.settings
        assert isinstance(head.layers, KernelHead)
        labelled = np.concatenate([self.splits.train, self.splits.val])
        # By their digests, so that the head does not depend on the order of a table's rows.
        order = dataset.cache.digests[labelled].argsort(stable=True)
        # A thinned or cropped copy need not have its original's value.
        examples = gather_examples(
            self.network.encoder, dataset, labelled[order], order[:0], infer,
            within_time=within_time, with_copies=False,
        )  # fmt: skip
        rows, values = examples.rows, dataset.values[examples.rows]
        solver = ValueHeadSolver(
            head.layers, examples, self.values[rows], self.log_radii[rows], self.has_size
        )
        folds = assign_folds(0 * rows, examples.groups.numpy(), settings.folds or FOLDS)
        predicted, scaling = solver.cross_validate(folds).numpy(), solver.fit()
        head.set_scaling(scaling)
        head.margin.fill_(fit_margin(predicted[folds >= 0], values[folds >= 0], scaling.is_log))
        findings = self._findings(solver, scaling)
        if not len(scored := np.flatnonzero(folds >= 0)):
            logger.info("There is no estimate of the error, as no shape or group can be spared")
            return Solution({}, findings, None)
        scores = {self.monitor: float(np.abs(predicted - values)[scored].mean())}
        if len(self.splits.test) and not settings.folds:  # the folds served only the intervals
            return Solution(scores, findings, None)
        bounds = _cross_intervals(predicted, values, folds, scaling.is_log)
        scored = scored[order[scored].argsort()]
        observations = list(np.hstack([bounds, examples.features.numpy()])[scored])
        labels = [dataset.entries[row].label for row in rows[scored]]
        result = self.task.summarise(observations, labels)
        return Solution(
            scores, findings, self.task.as_estimate(result, order[scored], int(folds.max()) + 1)
        )

    def _findings(self, solver: ValueHeadSolver, scaling: Scaling) -> dict[str, Any]:
        """What `metrics["head"]` holds."""
        findings: dict[str, Any] = {"mix": solver.head.mix_by_name(), "unlabelled": 0}
        findings |= {"logarithmic": scaling.is_log, "size_power": scaling.power}
        if not self.has_size and (gain := solver.gain_from_size()) >= _NOTABLE_GAIN:
            findings["gain_from_size"] = round(gain, 4)
            logger.warning(f"{_SIZE_ADVICE} --inputs size would cut the error by {gain:.0%} or so")
        return findings


def usual_scaling(values: Tensor, log_radii: Tensor, has_size: bool) -> Scaling:
    """For a network, which cannot try each: the one that leaves least for it to learn."""
    plain, *logarithmic = (each.fitted(values, log_radii) for each in scalings(values, has_size))
    best = min(logarithmic, key=lambda each: each.deviation, default=plain)
    return best if best.power or values.max() > _WIDE_RATIO * values.min() else plain


def _cross_intervals(
    predicted: np.ndarray, values: np.ndarray, folds: np.ndarray, is_log: bool
) -> np.ndarray:
    """[n, 3], each fold's with the margin of the others, so that their coverage is a fair test."""
    bounds = np.full((len(folds), 3), np.nan)
    for fold in range(folds.max() + 1):
        others = (folds >= 0) & (folds != fold)
        margin = fit_margin(predicted[others], values[others], is_log)
        bounds[folds == fold] = with_interval(predicted[folds == fold], margin, is_log)
    return bounds
