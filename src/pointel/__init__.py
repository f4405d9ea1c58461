"""Classify, segment and search 3D scans and CAD meshes, with few labels."""

import importlib
from typing import TYPE_CHECKING, Any

from pointel.api import (
    create,
    demo,
    duplicates,
    embed,
    evaluate,
    export,
    grid,
    images,
    import_p2p,
    index,
    inspect,
    load,
    pack,
    predict,
    pretrain,
    read,
    report,
    search,
    train,
)
from pointel.errors import PointelError

if TYPE_CHECKING:
    from pointel import config as config
    from pointel import ops
    from pointel.config import Architecture, ModelConfig
    from pointel.inference.model import Model, Prediction
    from pointel.inference.segmentation import PartPrediction
    from pointel.inference.sklearn import Embedder
    from pointel.io import Shape
    from pointel.models import list_models, register_model
    from pointel.models.base import Encoder
    from pointel.searching.index import Index

__version__ = "0.2.0"
eval = evaluate  # the command's name; left out of __all__, where it would hide the built-in

__all__ = [
    "Architecture",
    "Embedder",
    "Encoder",
    "Index",
    "Model",
    "ModelConfig",
    "PartPrediction",
    "PointelError",
    "Prediction",
    "Shape",
    "create",
    "demo",
    "duplicates",
    "embed",
    "evaluate",
    "export",
    "grid",
    "images",
    "import_p2p",
    "index",
    "inspect",
    "list_models",
    "load",
    "ops",
    "pack",
    "predict",
    "pretrain",
    "read",
    "register_model",
    "report",
    "search",
    "train",
]
_IMPORTED_ON_USE = {
    "Model": "inference.model",
    "Prediction": "inference.model",
    "PartPrediction": "inference.segmentation",
    "Shape": "io",
    "Architecture": "config",
    "ModelConfig": "config",
    "Encoder": "models.base",
    "list_models": "models",
    "register_model": "models",
    "Index": "searching.index",
    "Embedder": "inference.sklearn",
}


def __getattr__(name: str) -> Any:
    if name in ("config", "ops"):
        return importlib.import_module(f"pointel.{name}")
    if name in _IMPORTED_ON_USE:
        return getattr(importlib.import_module(f"pointel.{_IMPORTED_ON_USE[name]}"), name)
    raise AttributeError(f"module 'pointel' has no attribute {name!r}")
