"""Run a network over many prepared shapes."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeGuard

import numpy as np
import torch
from torch import nn

from pointel.data.cache import Cache
from pointel.models.base import Encoder, ViewEncoder
from pointel.models.heads import Classifier, Judge, Segmenter
from pointel.runtime.device import within_device_memory
from pointel.runtime.distributed import World
from pointel.runtime.feature_cache import MEMORIES, FeatureCache, private_cache
from pointel.runtime.threads import sharing_cpus
from pointel.utils.allocator import keeping_freed_memory
from pointel.utils.arrays import in_blocks
from pointel.utils.logging import progress_bar
from pointel.utils.modules import layers_within
from pointel.utils.tensors import to_device

_SHAPES_IN_JOB = 256
# For each module that was in training mode, the calls on any thread that now need evaluation mode.
_evaluating: Counter[nn.Module] = Counter()
_mode_lock = threading.Lock()


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, then each submodule's own mode again."""
    with _mode_lock:
        parts = module, *layers_within(module)
        training = {
            part for part in parts if part.training or (_evaluating and part in _evaluating)
        }
        _evaluating.update(training)
        for part in training:
            part.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        with _mode_lock:
            _evaluating.subtract(training)
            for part in training:
                if not _evaluating[part]:
                    del _evaluating[part]
                    part.training = True


@keeping_freed_memory
@sharing_cpus
def infer(module: nn.Module, points: np.ndarray, *extras: np.ndarray) -> np.ndarray:
    """float32 outputs for prepared points [B, N, C], B > 0, in batches that suit the device."""
    if isinstance(module, Classifier | Judge) and module.encoder.is_frozen:
        return _in_batches(module, points, infer(module.encoder, points), at_once=_SHAPES_IN_JOB)
    if isinstance(module, Encoder) and (memory := MEMORIES.get(module)):
        return memory.features(module, points, partial(_in_batches, module))
    return _in_batches(module, points, *extras)


def _in_batches(
    module: nn.Module, points: np.ndarray, *extras: np.ndarray, at_once: int = 0
) -> np.ndarray:
    weight = next(module.parameters())
    is_dense = any(isinstance(part, Segmenter) for part in (module, *module.children()))
    at_once = at_once or (1 if is_dense else 8) * (
        torch.get_num_threads() if weight.device.type == "cpu" else 16
    )
    with evaluating(module), within_device_memory():
        batches = zip(*(torch.from_numpy(part).split(at_once) for part in (points, *extras)))
        outputs = [
            module(
                to_device(first, weight.device, weight.dtype),
                *(to_device(part, weight.device) for part in rest),
            )
            for first, *rest in batches
        ]
        return torch.cat(outputs).float().cpu().numpy()


def infer_locally(
    module: nn.Module, cache: Cache, rows: np.ndarray, /, *extras: np.ndarray
) -> np.ndarray:
    """As `infer_rows`, for work that the main process does alone."""
    points = cache.take(rows)
    if isinstance(module, Classifier | Judge) and module.encoder.is_frozen:
        features = infer_locally(module.encoder, cache, rows)
        return _in_batches(module, points, features, at_once=_SHAPES_IN_JOB)
    if _is_frozen_and_quick(module):
        return _cached_features(module, cache, points)
    return infer(module, points, *(extra[rows] for extra in extras))


def _is_frozen_and_quick(module: nn.Module) -> TypeGuard[Encoder]:
    return isinstance(module, Encoder) and module.is_frozen and not isinstance(module, ViewEncoder)


@keeping_freed_memory
@sharing_cpus
def _cached_features(encoder: Encoder, cache: Cache, points: np.ndarray) -> np.ndarray:
    """The labelling loop embeds the same folder in every command."""
    stored = private_cache(encoder, partial(_in_batches, encoder), cache)
    memory = MEMORIES.get(encoder)
    return memory.features(encoder, points, stored) if memory else stored(points)


@keeping_freed_memory
@sharing_cpus
def infer_rows(
    module: nn.Module, cache: Cache, rows: np.ndarray, *extras: np.ndarray, world: World
) -> np.ndarray:
    """Outputs for a data set's rows. Batches are the same however many workers share them."""
    run: Callable[..., np.ndarray] = partial(infer, module)
    if isinstance(module, ViewEncoder) and module.is_frozen:
        run = FeatureCache(module, run, cache)
    elif _is_frozen_and_quick(module):
        run = partial(_cached_features, module, cache)
    elif isinstance(module, Classifier | Judge) and module.encoder.is_frozen:
        features = infer_rows(module.encoder, cache, rows, world=world)
        blocks = zip(*(in_blocks(each, _SHAPES_IN_JOB) for each in (rows, features)))
        judge = partial(_in_batches, module, at_once=_SHAPES_IN_JOB)
        return np.concatenate([judge(cache.take(some), own) for some, own in blocks])
    starts = range(0, len(rows), _SHAPES_IN_JOB)
    is_slow = not module.training and any(getattr(m, "num_views", 1) > 1 for m in module.modules())
    with progress_bar("Looking at shapes", is_slow) as show:

        def job(start: int) -> np.ndarray:
            show(start / len(rows))
            some = rows[start : start + _SHAPES_IN_JOB]
            return run(cache.take(some), *(extra[some] for extra in extras))

        return np.concatenate(world.map(job, starts))
