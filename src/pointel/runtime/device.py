"""Choose a device."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from pointel.errors import PointelError
from pointel.utils.logging import logger


def choose_device(name: str) -> torch.device:
    """The device that a `device` setting names; "auto" prefers a GPU that torch can run on."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and _gpu_works() else "cpu")
    return _tried(name)


@cache
def _gpu_works() -> bool:
    """torch also lists a GPU that is too old or too new for its build."""
    try:
        _tried("cuda")
    except PointelError as error:
        logger.warning(f"Using the CPU, as {str(error).partition('; try')[0]}")
        return False
    return True


def _tried(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).add(1).cpu()  # a kernel, and not only memory
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise PointelError(f"device {name!r} cannot be used: {cause}; try --device cpu") from None
    return device


@contextmanager
def within_device_memory() -> Iterator[None]:
    """Turns running out of a GPU's memory into a message."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise PointelError(
            "the GPU ran out of memory; close other programs that use it, lower --batch-size or "
            "--image-size if you train, or use --device cpu"
        ) from None
