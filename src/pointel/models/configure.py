"""From settings, or from a saved run, to a checked `ModelConfig`."""

from collections.abc import Mapping
from typing import Any

from pointel.config import (
    Architecture,
    ImageModel,
    ModelConfig,
    ModelSettings,
    Preparation,
    UseSettings,
    validated,
)
from pointel.errors import PointelError
from pointel.models.registry import model_spec, with_architectures


def architecture_names() -> set[str]:
    """The settings that belong to one family or another."""
    own = with_architectures(ModelSettings).model_fields.keys() - ModelSettings.model_fields.keys()
    return own | {"views"}


def flattened(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """`architecture={"dim": 64}` means `dim=64`. Type checkers know only pointel's own keywords."""
    rest = dict(keywords)
    if not isinstance(own := rest.pop("architecture", None) or {}, Mapping):
        raise PointelError(f"architecture is {own!r}; give a dict of the model's own settings")
    return dict(own) | rest


def model_config(settings: ModelSettings, task: str) -> ModelConfig:
    """The config that `settings` describe. The task adds what it finds in the data."""
    name, spec = settings.model, model_spec(settings.model)
    usual, image_model = spec.architecture, None
    given = settings.model_dump(include=architecture_names(), exclude_none=True)
    if foreign := sorted(given.keys() - type(usual).model_fields.keys()):
        raise PointelError(f"{name} has no setting {' or '.join(foreign)}; leave it out")
    timm_name = name.partition(":")[2] or spec.image_model
    if timm_name:
        usual = usual.for_image_model(timm_name)
    elif settings.weights:
        raise PointelError(
            f"{name} has no image model for --weights; to start from a run, use --init"
        )
    architecture = validated(type(usual), usual.model_dump() | given)
    architecture.check(settings)
    architecture = architecture.for_settings(settings)
    if timm_name:
        from pointel.models.backbones.weights import full_name

        file = str(settings.weights.absolute()) if settings.weights else None
        image_model = ImageModel(name=full_name(timm_name), file=file)
    prepared = settings.model_dump(include=set(Preparation.model_fields))
    return ModelConfig(
        model=name,
        task=task,
        architecture=architecture,
        preparation=validated(Preparation, prepared | {"inputs": sorted(set(settings.inputs))}),
        image_model=image_model,
    )


def kept_fields(architecture: Architecture) -> dict[str, Any]:
    """What a model that goes on from one with this architecture takes over. See `keeping`."""
    return {name: getattr(architecture, name) for name in architecture.kept}


def keeping(config: ModelConfig, earlier: Mapping[str, Any]) -> ModelConfig:
    """`config` for a model that goes on from weights whose `kept_fields` were `earlier`."""
    own = {name: earlier[name] for name in config.architecture.kept if name in earlier}
    return config.model_copy(update={"architecture": config.architecture.model_copy(update=own)})


def parse_config(stored: Mapping[str, Any], source: object) -> ModelConfig:
    """The config as a run or an index saved it. `source` names that file in errors."""
    try:
        spec = model_spec(str(stored.get("model")))
    except PointelError as error:
        raise PointelError(f"{source}: needs an {error}") from None
    damaged = f"{source} is damaged"
    architecture = validated(
        type(spec.architecture), stored.get("architecture", ()), f"{damaged}: architecture"
    )
    config = validated(ModelConfig, {**stored, "architecture": architecture}, damaged)
    if (config.image_model is None) != (spec.image_model is None):
        raise PointelError(f"{damaged}: image_model does not fit the model")
    return config


def adapted(config: ModelConfig, use: UseSettings) -> ModelConfig:
    """A saved model with the grid of views that `use` asks for."""
    if config.image_model is None and (use.views or use.weights):
        raise PointelError(f"{config.model} has no image model; leave out --views and --weights")
    if not use.views:
        return config
    return config.model_copy(update={"architecture": config.architecture.with_views(use.views)})
