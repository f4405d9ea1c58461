"""The processes of one job: a single one, or those that torchrun or Accelerate launched."""

import atexit
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
from torch import nn

from pointel.errors import PointelError
from pointel.models.backbones.backbone import backbone_of
from pointel.runtime.device import choose_device

Item = TypeVar("Item")
Result = TypeVar("Result")

# One machine may be building its cache while the others wait.
_PATIENCE = timedelta(hours=12)


class World:
    """Every worker must make the same calls, in the same order."""

    def __init__(self, device: str) -> None:
        self.device, self.rank, self.size = choose_device(device), 0, 1
        # Accelerate's state is global, so a lone worker leaves it to the caller's own loop.
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            from accelerate import Accelerator, InitProcessGroupKwargs

            # Encoders choose their own precision, so that they run alike outside this loop.
            with _stdout_to_stderr():
                self._accelerator = accelerator = Accelerator(
                    cpu=self.device.type == "cpu",
                    mixed_precision="no",
                    device_placement=False,
                    kwargs_handlers=[InitProcessGroupKwargs(backend=None, timeout=_PATIENCE)],
                )
            self.device, self.rank = accelerator.device, accelerator.process_index
            self.size = accelerator.num_processes
            atexit.unregister(_leave)
            atexit.register(_leave)

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def wrap(self, module: nn.Module, some_unused: bool = False) -> nn.Module:
        """`module`, with its gradients averaged over the workers."""
        if self.size == 1:
            return module
        if self.device.type == "cuda":
            module = with_shared_batch_norm(module)
        from accelerate import DistributedDataParallelKwargs

        self._accelerator.ddp_handler = DistributedDataParallelKwargs(
            find_unused_parameters=some_unused
        )
        return self._accelerator.prepare_model(module)

    def on_main_process(self, action: Callable[[], Result]) -> Result:
        """Run `action` on the first worker, and give its result or its error to all."""
        if self.size == 1:
            return action()
        outcome: list[Any] = [None]
        if self.is_main_process:
            try:
                outcome = [action()]
            except PointelError as error:
                outcome = [error]
        torch.distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], PointelError):
            raise outcome[0]
        return outcome[0]

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`work` of each item, in order, on every worker. Each item is done exactly once."""
        own = [work(item) for item in items[self.rank :: self.size]]
        if self.size == 1:
            return own
        shares: list[Any] = [None] * self.size
        torch.distributed.all_gather_object(shares, own)
        return [shares[i % self.size][i // self.size] for i in range(len(items))]

    def mean(self, values: Sequence[float]) -> list[float]:
        """It passes between the hosts, so that it does not wait for a device."""
        if self.size == 1:
            return list(values)
        shared = torch.tensor(values, dtype=torch.float64, device="cpu")
        torch.distributed.all_reduce(shared, group=_hosts(torch.distributed.group.WORLD))
        return (shared / self.size).tolist()

    def share_buffers(self, module: nn.Module) -> None:
        """On CPUs each worker keeps its own BatchNorm statistics; the first one's are saved."""
        if self.size > 1:
            for buffer in module.buffers():
                torch.distributed.broadcast(buffer, 0)


def with_shared_batch_norm(module: nn.Module) -> nn.Module:
    if backbone_of(module):  # torch's own would drop the activation from timm's BatchNormAct2d
        from timm.layers import convert_sync_batchnorm

        return convert_sync_batchnorm(module)
    return nn.SyncBatchNorm.convert_sync_batchnorm(module)


@cache
def _hosts(world: object) -> Any:
    """Made once for each `world`, as the caller may start another."""
    with _stdout_to_stderr():
        return torch.distributed.new_group(backend="gloo", timeout=_PATIENCE)


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """In torch 2.9, gloo reports each connection on standard output, which `--json` needs."""
    stdout = os.dup(1)
    try:
        os.dup2(2, 1)
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _leave() -> None:
    _hosts.cache_clear()
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
        # gloo's threads need the interpreter to free their last tensors, and abort without it.
        time.sleep(0.2)
