"""The one training loop.

A step's shapes and random draws follow from the seed and the step's number, so a checkpoint needs
no generator state, and a resumed run repeats an unbroken one exactly.
Nothing in a step waits for a GPU: losses stay there, and are read many steps at a time.
"""

import math
import time
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pointel.config import FitSettings
from pointel.errors import PointelError
from pointel.models.backbones.backbone import load_trained, trained_weights
from pointel.runtime.batching import infer_rows
from pointel.runtime.checkpoint import write_tensors
from pointel.runtime.device import within_device_memory
from pointel.runtime.distributed import World
from pointel.runtime.run_dir import RunFolder
from pointel.runtime.time_budget import TimeBudget
from pointel.tasks.learner import Learner
from pointel.training.optim import Optimiser
from pointel.training.progress import ProgressLogger
from pointel.training.schedule import ProgressClock, learning_rate
from pointel.utils.logging import logger, progress_bar
from pointel.utils.signals import deferred_signals

_MOST_VALIDATIONS = 40
_CHECKPOINT_SECONDS = 60  # inside a long epoch
_STEPS_UNREAD = 50  # at most, on a device that works while the host goes on
_INFERENCE_COST = 0.5  # of a shape, over its cost in training; a safe guess until it is measured


@dataclass
class State:
    """How far a run has got. A checkpoint saves it with the tensors."""

    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    validated_at: float = -1.0
    best: dict[str, float] | None = None
    sums: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)


class Trainer:
    """Trains a `Learner` on all ranks, validates it, and keeps a checkpoint to resume from."""

    def __init__(
        self, learner: Learner, settings: FitSettings, folder: RunFolder, world: World
    ) -> None:
        self.learner, self.settings, self.folder, self.world = learner, settings, folder, world
        self.stepper = world.wrap(learner.to(world.device), learner.leaves_parameters_unused)
        self.optimiser = Optimiser(learner.network, settings, settings.precision)
        self.state = State()
        self.best_weights: dict[str, Tensor] = {}
        # BatchNorm needs two shapes on each worker.
        self.shard_size = max(2, min(settings.batch_size, len(learner.rows)) // world.size)
        self.steps_in_epoch = max(1, len(learner.rows) // (self.shard_size * world.size))
        norms = (m for m in learner.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
        self._momenta = {norm: norm.momentum for norm in norms if norm.momentum is not None}
        self._num_views = learner.network.encoder.num_views
        # Voting over many views is costly, so it is held to about a twentieth of the run.
        voting = (
            _INFERENCE_COST * (self._num_views - 1) * learner.scored_shapes[0] / len(learner.rows)
        )
        self._epochs_between = max(1, round(20 * voting))
        self._order: tuple[int, np.ndarray] = (-1, learner.rows)
        self._unread: list[dict[str, Tensor]] = []
        self._most_unread = 1 if world.device.type == "cpu" else _STEPS_UNREAD
        self._saved_at, self._save_seconds, self._validation_seconds = 0.0, 0.0, 0.0

    def run(self, budget: TimeBudget) -> State:
        """Trains to the end, and leaves the network with the weights that validation chose."""
        if checkpoint := self.world.on_main_process(self.folder.read_checkpoint):
            self._restore(*checkpoint)
        state = self.state
        budget.resume(state.seconds)
        clock = ProgressClock(self.settings.epochs, self.steps_in_epoch, budget)
        logs = self.settings.tensorboard and self.world.is_main_process
        self.learner.train()
        stopped = False
        with (
            within_device_memory(),
            deferred_signals() as signals,
            closing(ProgressLogger(self.folder.tensorboard if logs else None)) as progress_logger,
            progress_bar("Training") as show,
            torch.random.fork_rng([self.world.device] * (self.world.device.type == "cuda")),
        ):
            while state.progress < 1 and clock.steps != 0 and not stopped:
                stopped = self._advance(clock, progress_logger, signals)
                show(state.progress)
            if stopped:
                logger.info(f"Stopped and saved at step {state.step:,}. Add --resume to go on.")
        if stopped:
            raise PointelError(f"{self.folder.path}: was interrupted; add --resume to go on")
        if self.best_weights:
            load_trained(self.learner.network, self.best_weights)
        for norm, momentum in self._momenta.items():
            norm.momentum = momentum
        self.learner.eval()
        state.seconds = budget.elapsed
        return state

    def _advance(
        self, clock: ProgressClock, progress_logger: ProgressLogger, signals: list[int]
    ) -> bool:
        """One step, and what falls due after it. Returns whether a worker was told to stop."""
        state = self.state
        progress = clock.after(state.step, state.progress, self._scoring_seconds(clock))
        progress, scoring = self.world.mean([progress, self._scoring_seconds(clock)])
        if self._num_views > 1 and state.step < 10 and scoring > clock.budget.seconds:
            raise PointelError(
                f"scoring with {self._num_views} views would take about {scoring / 60:.1f} of the "
                f"{clock.budget.minutes:g} minutes; give more, or fewer --views"
            )
        rate = learning_rate(self.settings, (state.progress + progress) / 2)
        self._unread.append(self._step(rate))
        unsaved = clock.budget.elapsed - self._saved_at
        # Saving may take a twentieth of the time. Workers' clocks differ, so they vote.
        votes = [bool(signals), unsaved > 20 * self._save_seconds, unsaved > _CHECKPOINT_SECONDS]
        stop, affordable, overdue = self.world.mean(votes)
        state.step, state.progress = state.step + 1, progress
        epoch_ended = state.step % self.steps_in_epoch == 0 or progress == 1
        if stop or overdue or epoch_ended or len(self._unread) >= self._most_unread:
            self._read_losses()
        state.seconds = clock.budget.elapsed
        if epoch_ended:
            self._close_epoch(rate)
        if epoch_ended or overdue:
            progress_logger.note(
                state.history[-1] if epoch_ended else self._row(rate),
                clock.seconds_left(state.step),
            )
        if stop or overdue or progress == 1 or (epoch_ended and affordable):
            before = state.seconds = clock.budget.elapsed
            self.world.on_main_process(self._save)
            self._saved_at, self._save_seconds = clock.budget.elapsed, clock.budget.elapsed - before
        return bool(stop)

    def _draw(self, step: int) -> tuple[np.ndarray, np.random.Generator]:
        """This worker's rows in a step, and its generator."""
        world = self.world
        epoch, at = divmod(step, self.steps_in_epoch)
        if self._order[0] != epoch:
            shuffle = np.random.default_rng([self.settings.seed, epoch])
            self._order = epoch, shuffle.permutation(self.learner.rows)
        start = (at * world.size + world.rank) * self.shard_size
        rows = self._order[1].take(range(start, start + self.shard_size), mode="wrap")
        return rows, np.random.default_rng([self.settings.seed, step, world.rank, 1])

    def _step(self, rate: float) -> dict[str, Tensor]:
        step, device = self.state.step, self.world.device
        rows, random = self._draw(step)
        torch.manual_seed(random.integers(2**63))
        # A plain average at first, so that BatchNorm's initial statistics leave no trace.
        for norm, momentum in self._momenta.items():
            norm.momentum = max(momentum, 1 / (step + 1))
        batch = self.learner.batch(rows, random, device)
        if device.type != "cpu":  # on a CPU, reading ahead would slow the step itself
            self.learner.prefetch(*self._draw(step + 1))
        losses = self.stepper(*batch)
        losses["loss"].backward()
        self.optimiser.set_learning_rate(rate)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return {name: loss.detach() for name, loss in losses.items()}

    def _read_losses(self) -> None:
        """Waits for the device. It comes before anything is logged, validated or saved."""
        names = [name for losses in self._unread for name in losses]
        stacked = torch.stack([loss for losses in self._unread for loss in losses.values()])
        values = self.world.mean(stacked.tolist())
        if not all(map(math.isfinite, values)):
            raise self._diverged()
        for name, value in [("steps", float(len(self._unread))), *zip(names, values)]:
            self.state.sums[name] = self.state.sums.get(name, 0.0) + value
        self._unread.clear()

    def _row(self, rate: float) -> dict[str, float]:
        state = self.state
        return {
            "epoch": round(state.step / self.steps_in_epoch, 2),
            "step": state.step,
            "progress": state.progress,
            "seconds": round(state.seconds, 2),
            "learning_rate": rate,
            **{k: v / state.sums["steps"] for k, v in state.sums.items() if k != "steps"},
        }

    def _close_epoch(self, rate: float) -> None:
        state, row = self.state, self._row(rate)
        is_due = state.progress - state.validated_at >= 1 / _MOST_VALIDATIONS
        if state.progress == 1 or (is_due and round(row["epoch"]) % self._epochs_between == 0):
            began = time.monotonic()
            self.world.share_buffers(self.learner)
            row |= self.learner.validate(partial(infer_rows, world=self.world))
            state.validated_at, self._validation_seconds = state.progress, time.monotonic() - began
        monitor, sign = self.learner.monitor, 1 if self.learner.higher_is_better else -1
        earlier = [sign * each[monitor] for each in state.history if monitor in each]
        best = max(earlier, default=-math.inf)
        if monitor in row and sign * row[monitor] >= best - self.learner.tolerance:
            weights = trained_weights(self.learner.network)
            state.best, self.best_weights = row, {k: v.clone() for k, v in weights.items()}
        state.history.append(row)
        state.sums = {}

    def _scoring_seconds(self, clock: ProgressClock) -> float:
        """What the last validation and the test will take."""
        validated, tested = self.learner.scored_shapes
        cost = _INFERENCE_COST * self._num_views * self.learner.network.encoder.pass_cost
        each = cost * clock.step_seconds / (self.shard_size * self.world.size)
        if self._validation_seconds and validated * self._num_views >= 100:
            each = 1.2 * self._validation_seconds / validated
        return each * (validated + tested)

    def _tensors(self) -> dict[str, dict[str, Tensor]]:
        weights = trained_weights(self.learner.network)
        return {
            "network": weights,
            "optimiser": self.optimiser.named_state,
            "best": self.best_weights,
        }

    def _save(self) -> None:
        flat = {f"{part}/{k}": v for part, some in self._tensors().items() for k, v in some.items()}
        if not all(tensor.isfinite().all() for tensor in flat.values()):
            raise self._diverged()
        write_tensors(self.folder.checkpoint, flat, asdict(self.state))
        self.folder.write_history(self.state.history)

    def _restore(self, tensors: dict[str, Tensor], state: dict[str, Any]) -> None:
        self.state = State(**state)
        if self.state.best:
            self.best_weights = {
                k: v.clone() for k, v in trained_weights(self.learner.network).items()
            }
        for part, some in self._tensors().items():
            for name, tensor in some.items():
                tensor.copy_(tensors[f"{part}/{name}"])
        self._saved_at = self.state.seconds
        self.world.on_main_process(lambda: self.folder.write_history(self.state.history))
        logger.info(f"Resuming at step {self.state.step:,}, {self.state.progress:.0%} through")

    def _diverged(self) -> PointelError:
        return PointelError(
            f"{self.folder.path}: the loss or the weights stopped being finite by step "
            f"{self.state.step:,}; train again with a --learning-rate below "
            f"{self.settings.learning_rate:g}, or with --precision float32"
        )
