"""What a run saves about its model."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from pointel.config.base import Count, Fraction, Strict

Up = Literal["x", "y", "z"]
Input = Literal["colour", "normals", "intensity", "size"]
Objective = Literal["both", "imc", "cmc"]
TaskName = Literal["classify", "segment", "pretrain"]
Pooling = Literal["sum", "mean", "max"]
PointCount = Annotated[int, Field(ge=16, le=65_536)]
ImageSize = Annotated[int, Field(ge=16, le=1024)]
PartId = Annotated[int, Field(gt=-(2**63), lt=2**63)]
ViewGrid = tuple[Annotated[int, Field(ge=1, le=72)], Annotated[int, Field(ge=1, le=18)]]
_Width = Annotated[int, Field(ge=16, le=4096, multiple_of=16)]

_CHANNELS = {"colour": 3, "normals": 3, "intensity": 1, "size": 1}


class Preparation(Strict):
    """How a shape becomes the network's input. Saved with the model."""

    points: PointCount = 1024
    up: Up | None = None
    inputs: tuple[Input, ...] = ()
    normalise: bool = True
    quarter_turns: Annotated[int, Field(ge=0, le=3)] = 0

    @property
    def channels(self) -> int:
        return 3 + sum(_CHANNELS[name] for name in self.inputs)

    def columns(self, name: Input) -> slice:
        start = 3 + sum(_CHANNELS[other] for other in self.inputs[: self.inputs.index(name)])
        return slice(start, start + _CHANNELS[name])


class ViPFormerConfig(Strict):
    """A ViPFormer's sizes. The defaults are the paper's small model."""

    dim: Annotated[int, Field(ge=8, le=4096)] = 256
    heads: Count = 4
    mlp_ratio: Annotated[int, Field(ge=1, le=16)] = 2
    depth: Annotated[int, Field(ge=1, le=64)] = 9
    groups: Annotated[int, Field(ge=2, le=4096)] = 128
    density: Annotated[int, Field(ge=1, le=16)] = 1
    neighbours: Annotated[int, Field(ge=2, le=1024)] = 32
    patch_width: Annotated[int, Field(ge=1, le=1024)] = 64
    cross_attention: bool = True
    dropout: Fraction = 0
    attention_dropout: Fraction = 0
    image_size: ImageSize = 144
    image_patch: Count = 12
    head_width: _Width = 1024

    @model_validator(mode="after")
    def _divides(self) -> Self:
        for whole, part in ("dim", "heads"), ("image_size", "image_patch"):
            if getattr(self, whole) % getattr(self, part):
                raise ValueError(
                    f"{whole} ({getattr(self, whole)}) must be a multiple of "
                    f"{part} ({getattr(self, part)})"
                )
        return self


class P2PConfig(Strict):
    """The defaults are the paper's, for ModelNet40."""

    image_size: ImageSize = 224
    object_size: ImageSize | None = None
    views: ViewGrid = (10, 4)
    neighbours: Annotated[int, Field(ge=2, le=1024)] = 32
    pooling: Pooling = "sum"
    prompt_width: _Width = 64
    head: Literal["linear", "mlp"] = "linear"
    head_dropout: Fraction = 0.5
    head_width: _Width = 256
    view_stretch: Annotated[float, Field(ge=1)] = 1.5
    drop_path: Fraction = 0

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if (self.object_size or 0) > self.image_size:
            raise ValueError(f"object_size must be at most image_size ({self.image_size})")
        return self


class ViewsConfig(Strict):
    image_size: ImageSize = 112
    views: ViewGrid = (4, 2)


Architecture = ViPFormerConfig | P2PConfig | ViewsConfig
_SIZE_OF: dict[str, type[Strict]] = {"p2p": P2PConfig, "views": ViewsConfig}


class ImageModel(Strict):
    """A timm model's name, the hash of its pretrained weights, and the file that had them."""

    name: str
    sha256: str | None = None
    file: str | None = None


class Labelling(Strict):
    """Where a data set keeps its part labels, and the id of points that have none."""

    field: str | None = None
    unlabelled: PartId = -1


class Parts(Strict):
    """Each part's id in files, and the parts of each category, as places in `ids`."""

    ids: tuple[PartId, ...]
    categories: dict[str, tuple[int, ...]] = {}  # noqa: RUF012
    labelling: Labelling = Labelling()


class ModelConfig(Strict):
    """All that is needed to build a network and feed it. A segmenter's classes are its parts."""

    model: str
    task: TaskName
    architecture: Architecture
    preparation: Preparation
    classes: tuple[str, ...] = ()
    objective: Objective | None = None
    teacher: str | None = None
    image_model: ImageModel | None = None
    parts: Parts | None = None

    @model_validator(mode="before")
    @classmethod
    def _sized_by_family(cls, values: Any) -> Any:
        if isinstance(size := values.get("architecture"), dict):
            kind = _SIZE_OF.get(str(values.get("model")).partition(":")[0], ViPFormerConfig)
            return values | {"architecture": kind.model_validate(size)}
        return values

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.image_model is None) != isinstance(self.architecture, ViPFormerConfig):
            raise ValueError("image_model does not fit the model")
        if self.task == "segment" and len(self.parts.ids if self.parts else ()) != len(
            self.classes
        ):
            raise ValueError("parts does not fit the classes")
        return self
