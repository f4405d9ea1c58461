"""Stops `make gpu-check` with one message where it could prove nothing."""

import importlib.util
import sys

NEEDED = "torch triton timm numba safetensors sklearn rich pytest pydantic platformdirs"


def obstacle():
    if missing := [name for name in NEEDED.split() if not importlib.util.find_spec(name)]:
        return (
            f"{sys.executable} lacks {', '.join(missing)}; give another as PYTHON=..., or carry "
            "over the build/ that `make gpu-packages` fills with pydantic and platformdirs"
        )
    import torch

    if not torch.cuda.is_available():
        return f"torch {torch.__version__} sees no CUDA device; `make test` runs what needs none"
    from pointel.kernels.triton.launch import can_launch

    return None if can_launch(torch.device("cuda")) else "Triton cannot launch its kernels"


if __name__ == "__main__" and (found := obstacle()):
    sys.exit(f"gpu-check: {found}")
