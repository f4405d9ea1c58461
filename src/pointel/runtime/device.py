"""Choose a device."""

import torch

from pointel.errors import PointelError


def choose_device(name: str) -> torch.device:
    """The device that a `device` setting names; "auto" prefers a GPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise PointelError(f"device {name!r} cannot be used: {cause}; try --device cpu") from None
    return device
