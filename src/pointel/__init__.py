"""Classify and embed 3D scans and CAD meshes, with few labels."""

import importlib
from typing import TYPE_CHECKING, Any

from pointel.api import (
    create,
    demo,
    embed,
    evaluate,
    grid,
    images,
    import_p2p,
    inspect,
    load,
    pack,
    predict,
    pretrain,
    read,
    train,
)
from pointel.errors import PointelError

if TYPE_CHECKING:
    from pointel import ops
    from pointel.io import Shape
    from pointel.model import Model, Prediction
    from pointel.segmenting import PartPrediction

__version__ = "0.1.0"
eval = evaluate  # the command's name; left out of __all__, where it would hide the built-in

__all__ = [
    "Model",
    "PartPrediction",
    "PointelError",
    "Prediction",
    "Shape",
    "create",
    "demo",
    "embed",
    "evaluate",
    "grid",
    "images",
    "import_p2p",
    "inspect",
    "load",
    "ops",
    "pack",
    "predict",
    "pretrain",
    "read",
    "train",
]
_IMPORTED_ON_USE = {
    "Model": "model",
    "Prediction": "model",
    "PartPrediction": "segmenting",
    "Shape": "io",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module("pointel.ops")
    if name in _IMPORTED_ON_USE:
        return getattr(importlib.import_module(f"pointel.{_IMPORTED_ON_USE[name]}"), name)
    raise AttributeError(f"module 'pointel' has no attribute {name!r}")
