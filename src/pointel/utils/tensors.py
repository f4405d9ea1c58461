"""Host values to a device, without waiting for the work that is queued there."""

from typing import Any

import torch
from torch import Tensor


def to_device(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """An array, a list or a CPU tensor, on `device`. On the CPU it shares an array's memory."""
    tensor = torch.as_tensor(values, dtype=dtype, device="cpu")
    if device.type == "cuda":
        tensor = tensor.contiguous().pin_memory()
    # Another kind of device might read the array after it is freed. Tests use meta for CUDA.
    return tensor.to(device, non_blocking=device.type in ("cuda", "meta"))
