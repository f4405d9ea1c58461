"""The table from a model's name to its family. It knows no family, and does not import torch."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import Field, create_model

from pointel.config import (
    Architecture,
    ModelConfig,
    ModelSettings,
    Parts,
    PretrainSettings,
    TrainSettings,
)
from pointel.errors import PointelError
from pointel.utils.logging import first_line, logger

if TYPE_CHECKING:
    from torch import nn

    from pointel.models.base import Encoder
    from pointel.models.heads import Segmenter

ENTRY_POINT_GROUP = "pointel.models"
Settings = TypeVar("Settings", bound=ModelSettings)


@dataclass(frozen=True)
class ModelSpec:
    """What `register_model` was given."""

    encoder: Callable[[ModelConfig], Encoder]
    architecture: Architecture
    class_head: Callable[[Any, int], nn.Module] | None = None
    segmenter: Callable[[Any, Parts], Segmenter] | None = None
    image_branch: Callable[[ModelConfig], Encoder] | None = None
    image_model: str | None = None
    pretrained: bool = False
    frozen: bool = False
    defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


_MODELS: dict[str, ModelSpec] = {}


def register_model(
    name: str,
    encoder: Callable[[ModelConfig], Encoder],
    architecture: Architecture | None = None,
    *,
    class_head: Callable[[Any, int], nn.Module] | None = None,
    segmenter: Callable[[Any, Parts], Segmenter] | None = None,
    image_branch: Callable[[ModelConfig], Encoder] | None = None,
    image_model: str | None = None,
    pretrained: bool = False,
    frozen: bool = False,
    defaults: Mapping[str, Mapping[str, Any]] | None = None,
    overwrite: bool = False,
) -> None:
    """Add a model, which `train`, `pretrain`, `create` and `load` then know by its name.

    A package makes its models known to every process, the command line included, by naming the
    module that calls this in the entry-point group "pointel.models".

    Args:
        name: what `model=` is to be given, and what runs record.
        encoder: builds the `Encoder` from a `ModelConfig`, whose `.architecture` has the model's
            settings and whose `.preparation.channels` is the width of each input point.
        architecture: the model's own settings, with their default values.
        class_head: builds a classifier's head from the encoder and the number of classes.
            The default is a small MLP.
        segmenter: builds a `Segmenter` from the encoder and the parts. Without it, the model
            cannot segment.
        image_branch: builds an image encoder for cross-modal contrast (CMC). Without it,
            pretraining uses intra-modal contrast (IMC) or a teacher.
        image_model: the default timm model of a family that is built on one. `NAME:TIMM_NAME`
            then chooses another.
        pretrained: whether the encoder is useful as it is built, so that `load(name)` works.
        frozen: whether the encoder `is_frozen`. Every label then trains its head, and the scores
            are cross-validated.
        defaults: for each task, the settings whose defaults differ for this model.
        overwrite: replace a model of that name.
    """
    if not re.fullmatch(r"\w[\w.-]*", name) or name == "auto":
        raise PointelError(f"{name!r} cannot name a model; use letters, digits, dots and dashes")
    if name in _MODELS and not overwrite:
        raise PointelError(f"the model {name!r} exists; choose another name, or overwrite=True")
    architecture = architecture or Architecture()
    if not isinstance(architecture, Architecture):
        raise PointelError(f"{name}: architecture must be an instance of an `Architecture` class")
    general = {*TrainSettings.model_fields, *PretrainSettings.model_fields, "data", "out", "json"}
    if taken := sorted(type(architecture).model_fields.keys() & general - {"views"}):
        raise PointelError(f"{name}: pointel has its own setting {taken[0]!r}; rename the model's")
    _MODELS[name] = ModelSpec(
        encoder,
        architecture,
        class_head,
        segmenter,
        image_branch,
        image_model,
        pretrained,
        frozen,
        defaults or {},
    )


def list_models() -> list[str]:
    """The names of all models: pointel's own, those of installed packages, and those registered."""
    _load_entry_points()
    return sorted(_MODELS)


def find_model(name: str) -> ModelSpec | None:
    """The family of `name`, which may end in `:TIMM_NAME`."""
    family, colon, _ = name.partition(":")
    if family not in _MODELS:
        _load_entry_points()
    spec = _MODELS.get(family)
    return spec if spec and (spec.image_model or not colon) else None


def model_spec(name: str) -> ModelSpec:
    if spec := find_model(name):
        return spec
    names = (f"{key}[:TIMM_NAME]" if _MODELS[key].image_model else key for key in list_models())
    raise PointelError(
        f"unknown model {name!r}; choose one of {', '.join(names)}, or install the package that "
        "adds it"
    )


def with_architectures(kind: type[Settings]) -> type[Settings]:
    """`kind`, with every family's own settings as further fields. None is the model's default."""
    _load_entry_points()
    families = dict.fromkeys(type(spec.architecture) for spec in _MODELS.values())
    return _with_fields_of(kind, tuple(families))


@functools.cache
def _with_fields_of(kind: Any, families: tuple[type[Architecture], ...]) -> Any:
    fields: dict[str, Any] = {}
    for family in families:
        for name, own in family.model_fields.items():
            if name not in kind.model_fields and name not in family.derived:
                # Families may share a name. The limits are checked by the one that is chosen.
                types, described = fields.get(
                    name, (None, Field(None, description=own.description))
                )
                fields[name] = own.annotation | types, described  # type: ignore[operator]
    return create_model(kind.__name__, __base__=kind, __doc__=kind.__doc__, **fields)


@functools.cache
def _load_entry_points() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry.load()
        except Exception as error:  # one broken package must not take the other models with it
            logger.warning(f"The models of {entry.value} cannot be loaded: {first_line(error)}")
