"""What a run saves about its model."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SerializeAsAny, model_validator

from pointel.config.base import Strict
from pointel.errors import PointelError

if TYPE_CHECKING:
    from pointel.config.settings import ModelSettings

Up = Literal["x", "y", "z"]
Input = Literal["colour", "normals", "intensity", "size"]
Objective = Literal["both", "imc", "cmc"]
Pooling = Literal["sum", "mean", "max"]
PointCount = Annotated[int, Field(ge=16, le=65_536)]
ImageSize = Annotated[int, Field(ge=16, le=1024)]
PartId = Annotated[int, Field(gt=-(2**63), lt=2**63)]
ViewGrid = tuple[Annotated[int, Field(ge=1, le=72)], Annotated[int, Field(ge=1, le=18)]]
Width = Annotated[int, Field(ge=16, le=4096, multiple_of=16)]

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


class Architecture(Strict):
    """The base of a model family's own settings.

    Each field of a subclass is a keyword of `train`, a flag and a recipe's key, and is saved with
    the run. The string under a field is its help.

    Attributes:
        not_inherited: fields that belong to a training schedule, so `init` does not pass them on.
        of_the_head: fields that `init` passes on only from a run of the same task.
        must_match: fields that change what the weights mean without changing their shapes.
        derived: fields that the methods below fill in. They are saved, but are no settings.
        kept: those of `derived` that the weights have learned to expect, so that a resumed run, or
            one that starts from `init`, takes them from the saved run.
    """

    not_inherited: ClassVar[tuple[str, ...]] = ()
    of_the_head: ClassVar[tuple[str, ...]] = ()
    must_match: ClassVar[tuple[str, ...]] = ()
    derived: ClassVar[tuple[str, ...]] = ()
    kept: ClassVar[tuple[str, ...]] = ()

    def as_settings(self) -> dict[str, Any]:
        """The fields that a user can set, as JSON values."""
        return self.model_dump(mode="json", exclude=set(self.derived))

    def for_settings(self, settings: "ModelSettings") -> Self:
        """The same, with its `derived` fields filled in."""
        return self

    def check(self, settings: "ModelSettings") -> None:
        """Raise `PointelError` if the family cannot work with the other settings."""

    def for_image_model(self, name: str) -> Self:
        """The defaults for the timm model `name`, in a family that is built on one."""
        return self

    def with_views(self, views: ViewGrid) -> Self:
        """The same for a trained model that is to look from another grid of views."""
        raise PointelError("this model takes no views; leave out --views")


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
    """What a segmenter knows of its parts.

    Attributes:
        ids: each part's id in files.
        categories: the parts of each category, as places in `ids`.
        on_faces: whether the training labels were on faces, so that predictions are too.
        refined: whether each original point is decided from the surface around it, rather than by
            its nearest prepared point alone. A trained network that is refined is also blended
            with `builtin`'s descriptors.
    """

    ids: tuple[PartId, ...]
    categories: dict[str, tuple[int, ...]] = {}  # noqa: RUF012
    labelling: Labelling = Labelling()
    on_faces: bool = False
    refined: bool = False


class ModelConfig(Strict):
    """All that is needed to build a network and feed it. A segmenter's classes are its parts."""

    model: str
    task: str
    architecture: SerializeAsAny[Architecture]
    preparation: Preparation
    classes: tuple[str, ...] = ()
    objective: Objective | None = None
    teacher: str | None = None
    image_model: ImageModel | None = None
    parts: Parts | None = None
    target: str | None = None  # the heading of the column that a regressor learned
    kernel_head: bool = False  # as `train` gives a frozen encoder, in place of the model's own head

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.parts and len(self.parts.ids) != len(self.classes):
            raise ValueError("parts does not fit the classes")
        return self
