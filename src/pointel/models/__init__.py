"""Model families and their registry. Importing this does not import torch."""

# Each family's config module registers it.
from pointel.models.builtin import config as _builtin  # noqa: F401
from pointel.models.configure import (
    adapted,
    architecture_names,
    flattened,
    model_config,
    parse_config,
)
from pointel.models.p2p import config as _p2p  # noqa: F401
from pointel.models.registry import (
    ModelSpec,
    find_model,
    list_models,
    model_spec,
    register_model,
    with_architectures,
)
from pointel.models.views import config as _views  # noqa: F401
from pointel.models.vipformer import config as _vipformer  # noqa: F401

__all__ = [
    "ModelSpec",
    "adapted",
    "architecture_names",
    "find_model",
    "flattened",
    "list_models",
    "model_config",
    "model_spec",
    "parse_config",
    "register_model",
    "with_architectures",
]
