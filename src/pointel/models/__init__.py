"""From a model's name and settings to its blueprint, and from that to its network."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from pointel.config import (
    Architecture,
    ImageModel,
    ModelConfig,
    ModelSettings,
    Objective,
    P2PConfig,
    Parts,
    Precision,
    Preparation,
    UseSettings,
    ViewsConfig,
    ViPFormerConfig,
    validated,
)
from pointel.errors import PointelError
from pointel.models.backbones.backbone import backbone_of
from pointel.models.backbones.weights import full_name
from pointel.models.base import Encoder
from pointel.models.heads import Classifier, Contrastive, Network, Segmenter, narrowing_head
from pointel.models.p2p.encoder import P2P, class_head
from pointel.models.p2p.seg_head import PixelSegmenter
from pointel.models.views import Views
from pointel.models.vipformer.encoder import ImageBranch, PointBranch
from pointel.models.vipformer.seg_head import PartSegmenter


class ModelSpec(NamedTuple):
    """A model's parts and sizes.

    Attributes:
        image_model: for a family that has one, the timm model that its bare name means.
        defaults: for each task, the settings whose defaults differ for this model.
    """

    architecture: Architecture
    encoder: Callable[[Any], Encoder]
    class_head: Callable[[Any, int], nn.Module] = narrowing_head
    segmenter: Callable[[Any, Parts], Segmenter] | None = None
    image_model: str | None = None
    defaults: Mapping[str, Mapping[str, Any]] = {}


_FOR_PARTS = {
    "points": 2048,
    "batch_size": 16,
    "learning_rate": 4e-3,
    "label_smoothing": 0.1,
    "balance": 0,
}
# Geometry features come from the points as they are; P2P stretches its views instead.
_FOR_P2P = {"stretch": 1, "shift": 0, "batch_size": 32, "learning_rate": 4e-3, "norm_boost": 5}
# A pixel mixes a small part with what lies behind it, so unweighted votes would pass it over.
_FOR_PIXELS = {"balance": 0.4, "label_smoothing": 0}


def _vipformer(for_parts: Mapping[str, Any], **sizes: Any) -> ModelSpec:
    return ModelSpec(
        ViPFormerConfig(**sizes),
        lambda plan: PointBranch(plan.architecture, plan.preparation.channels),
        segmenter=PartSegmenter,
        defaults={"segment": _FOR_PARTS | dict(for_parts)},
    )


MODELS = {
    "vipformer-tiny": _vipformer(
        {"groups": 128, "density": 1},
        dim=128,
        depth=4,
        groups=48,
        density=2,
        neighbours=24,
        patch_width=16,
        cross_attention=False,
        image_size=48,
        head_width=128,
    ),
    "vipformer-small": _vipformer({"depth": 12}),
    "vipformer-base": _vipformer({"depth": 12}, dim=384, heads=6, mlp_ratio=4),
    "p2p": ModelSpec(
        P2PConfig(),
        lambda plan: P2P(
            plan.architecture, plan.preparation.channels, plan.image_model, plan.task == "segment"
        ),
        class_head,
        PixelSegmenter,
        "resnet18.a1_in1k",
        {
            "classify": _FOR_P2P,
            "segment": _FOR_PARTS | _FOR_P2P | _FOR_PIXELS,
            "pretrain": {"objective": "imc"},
        },
    ),
    "views": ModelSpec(
        ViewsConfig(),
        lambda plan: Views(plan.architecture, plan.image_model),
        lambda encoder, classes: nn.Linear(encoder.num_features, classes),
        image_model="vit_small_patch14_dinov2.lvd142m",
        defaults={"pretrain": {"objective": "imc"}},
    ),
}
_SIZES = {name for known in MODELS.values() for name in type(known.architecture).model_fields}


def preset(name: str) -> ModelSpec:
    family, colon, _ = name.partition(":")
    if family not in MODELS or (colon and not MODELS[family].image_model):
        names = [f"{key}:TIMM_NAME" if known.image_model else key for key, known in MODELS.items()]
        raise PointelError(f"unknown model {name!r}; choose one of {', '.join(names)}, or views")
    return MODELS[family]


def defaults(name: str, task: str) -> dict[str, Any]:
    return dict(preset(name).defaults.get(task, {}))


def plan(
    settings: ModelSettings,
    classes: Sequence[str] = (),
    objective: Objective | None = None,
    parts: Parts | None = None,
    teacher: str | None = None,
) -> ModelConfig:
    """A classifier's blueprint; given `parts` a segmenter's, or an objective, an encoder's."""
    known, name = preset(settings.model), settings.model
    kind = type(known.architecture)
    chosen = settings.model_dump(include=_SIZES, exclude_defaults=True)
    if foreign := sorted(chosen.keys() - kind.model_fields.keys()):
        raise PointelError(f"{name} has no setting {' or '.join(foreign)}; leave it out")
    if kind is ViewsConfig and "dinov2" in (name.partition(":")[2] or "dinov2"):
        chosen = {"image_size": 98} | chosen  # seven of its patches, as 112 is of most others'
    size = validated(kind, known.architecture.model_dump() | chosen)
    if settings.points < (least := max(getattr(size, k, 0) for k in ("groups", "neighbours"))):
        raise PointelError(f"points is {settings.points}; {name} needs {least} or more")
    if parts and not known.segmenter:
        raise PointelError(f"{name} cannot segment; use vipformer-tiny or p2p:resnet18.a1_in1k")
    if objective not in (None, "imc") and not teacher and not isinstance(size, ViPFormerConfig):
        raise PointelError(f"{name} has no image branch to contrast with; use --objective imc")
    if settings.inputs and isinstance(size, ViewsConfig):
        raise PointelError(f"{name} sees coordinates alone; leave out --inputs, or use p2p")
    if settings.weights and not known.image_model:
        raise PointelError(
            f"{name} has no image model for --weights; to start from a run, use --init"
        )
    image_model = None
    if known.image_model:
        file = str(settings.weights.absolute()) if settings.weights else None
        image_model = ImageModel(
            name=full_name(name.partition(":")[2] or known.image_model), file=file
        )
    prepared = settings.model_dump(include=set(Preparation.model_fields))
    return ModelConfig(
        model=name,
        task="pretrain" if objective else "segment" if parts else "classify",
        architecture=size,
        preparation=validated(Preparation, prepared | {"inputs": sorted(set(settings.inputs))}),
        classes=tuple(classes),
        objective=objective,
        teacher=teacher,
        image_model=image_model,
        parts=parts,
    )


def adapted(config: ModelConfig, use: UseSettings) -> ModelConfig:
    """A saved model with another grid of views."""
    if config.image_model is None:
        if use.views or use.weights:
            raise PointelError(
                f"{config.model} has no image model; leave out --views and --weights"
            )
        return config
    size = config.architecture
    if isinstance(size, ViewsConfig) and use.views not in (None, size.views):
        raise PointelError(
            f"a trained {config.model} keeps the views that it was trained on; leave out --views"
        )
    views = {"views": use.views} if use.views else {}
    return config.model_copy(update={"architecture": size.model_copy(update=views)})


def build(
    config: ModelConfig, seed: int = 0, precision: Precision = "auto"
) -> tuple[ModelConfig, Network]:
    """The network, and its blueprint with the hash of the image model's weights."""
    known, size = preset(config.model), config.architecture
    network: Network
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        encoder = known.encoder(config)
        if config.task == "classify":
            network = Classifier(encoder, known.class_head(encoder, len(config.classes)))
        elif config.parts and known.segmenter:
            network = known.segmenter(encoder, config.parts)
        elif isinstance(size, ViPFormerConfig) and config.objective != "imc" and not config.teacher:
            network = Contrastive(encoder, lambda: ImageBranch(size))
        else:
            network = Contrastive(encoder, None)
    for module in network.modules():
        if isinstance(module, Encoder):
            module.precision = precision
    if backbone := backbone_of(network):
        config = config.model_copy(update={"image_model": backbone.source})
    return config, network
