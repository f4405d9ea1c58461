"""The flags of `train` and `pretrain`: the common ones first, and the rest in their groups."""

from copy import copy
from functools import cache
from typing import Annotated, Any

from cyclopts import Group, Parameter

COMMON = Group("Common", sort_key=1)
_COMMON = {
    "TrainSettings": "task minutes model init rotate up inputs label_field resume",
    "PretrainSettings": "minutes epochs model teacher init rotate up probe resume",
}
_TITLES = {
    "TrainSettings": "Labels",
    "PretrainSettings": "Objective",
    "DataSettings": "Data",
    "ModelSettings": "Model",
    "UseSettings": "Model",
    "OptimiserSettings": "Optimiser",
    "AugmentationSettings": "Augmentation",
    "RunSettings": "Run",
    "HardwareSettings": "Run",
}
_SIZES = "Model sizes (by default, the model's own)"
_GROUPS = {
    title: Group(title, sort_key=order)
    for order, title in enumerate(dict.fromkeys([*_TITLES.values(), _SIZES]), 2)
}


def __getattr__(name: str) -> Any:
    """Built on first use, so that the list of commands does not wait for pydantic."""
    if name in ("TrainSettings", "PretrainSettings", "ModelSettings"):
        return _grouped(name)
    raise AttributeError(name)


@cache
def _grouped(name: str) -> Any:
    from pydantic import create_model

    from pointel import config, models

    kind = models.with_architectures(declared := getattr(config, name))
    fields: dict[str, Any] = {}
    for setting, field in kind.model_fields.items():
        # The class that first declares a setting is its group; later ones only change defaults.
        owners = (c for c in declared.__mro__[::-1] if setting in getattr(c, "model_fields", ()))
        group = _GROUPS[_TITLES[owner.__name__] if (owner := next(owners, None)) else _SIZES]
        group = COMMON if setting in _COMMON.get(name, "").split() else group
        field = copy(field)
        if owner and not field.description:
            field.description = owner.model_fields[setting].description
        fields[setting] = Annotated[field.annotation, Parameter(group=group)], field
    return create_model(name, __base__=kind, **fields)
