"""Classify, segment and search 3D scans and CAD meshes, with few labels."""

import importlib
from typing import TYPE_CHECKING

from pointel.errors import PointelError

__version__ = "0.3.0"
__all__ = [
    "Architecture",
    "Embedder",
    "Encoder",
    "Index",
    "Metrics",
    "Model",
    "ModelConfig",
    "PartPrediction",
    "PointelError",
    "Prediction",
    "Predictions",
    "Scores",
    "Shape",
    "ValuePrediction",
    "cluster",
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
    "suggest",
    "train",
]

# A module is imported when one of its names is first used, so that `import pointel` is quick.
_NAMES_IN = {
    "api.demo": "demo",
    "api.files": "inspect read",
    "api.inference": "embed images predict",
    "api.labelling": "cluster suggest",
    "api.models": "create export import_p2p load pack report",
    "api.searching": "duplicates index search",
    "api.training": "eval evaluate grid pretrain train",
    "config": "Architecture ModelConfig",
    "inference.model": "Model",
    "inference.sklearn": "Embedder",
    "io": "Shape",
    "models": "list_models register_model",
    "models.base": "Encoder",
    "searching.index": "Index",
    "tasks.class_decoder": "Prediction",
    "tasks.part_decoder": "PartPrediction",
    "tasks.value_decoder": "ValuePrediction",
    "tasks.results": "Metrics Predictions Scores",
}

if TYPE_CHECKING:
    from pointel import config as config
    from pointel import ops
    from pointel.api.demo import demo
    from pointel.api.files import inspect, read
    from pointel.api.inference import embed, images, predict
    from pointel.api.labelling import cluster, suggest
    from pointel.api.models import create, export, import_p2p, load, pack, report
    from pointel.api.searching import duplicates, index, search
    from pointel.api.training import eval as eval  # not in __all__, where it would hide Python's
    from pointel.api.training import evaluate, grid, pretrain, train
    from pointel.config import Architecture, ModelConfig
    from pointel.inference.model import Model
    from pointel.inference.sklearn import Embedder
    from pointel.io import Shape
    from pointel.models import list_models, register_model
    from pointel.models.base import Encoder
    from pointel.searching.index import Index
    from pointel.tasks.class_decoder import Prediction
    from pointel.tasks.part_decoder import PartPrediction
    from pointel.tasks.results import Metrics, Predictions, Scores
    from pointel.tasks.value_decoder import ValuePrediction


else:  # hidden from type checkers, to which a misspelt name is then an error

    def __getattr__(name: str) -> object:
        if name in ("config", "ops"):
            return importlib.import_module(f"pointel.{name}")
        for module, names in _NAMES_IN.items():
            if name in names.split():
                return getattr(importlib.import_module(f"pointel.{module}"), name)
        raise AttributeError(f"module 'pointel' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "eval"})
