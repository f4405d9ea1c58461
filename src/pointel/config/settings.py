"""Every setting, with its default and its limits. A recipe holds only differences from these."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from pointel.config.base import Amount, Count, Fraction, Positive, Seed, Strict
from pointel.config.model import Input, Objective, PartId, PointCount, Up, ViewGrid
from pointel.errors import PointelError

Precision = Literal["auto", "float32", "bfloat16", "int16", "int8"]
Perturbation = Literal["turned", "tumbled", "cropped", "noisy", "thinned"]


class HardwareSettings(Strict):
    device: str = "auto"
    """Where to compute: auto, cpu, cuda, cuda:N or mps."""
    precision: Precision = "auto"
    """The number format of matrix products. auto is the fastest that the hardware has."""


class UseSettings(HardwareSettings):
    up: Up | None = None
    """The files' up axis. Default: as given in training, or else the format's or layout's."""
    views: ViewGrid | None = None
    """For p2p and views, two counts: the views around the shape, and their heights."""
    weights: Path | None = None
    """A file of the image model's pretrained weights, in place of the hub's."""


class LoadSettings(UseSettings):
    """Those of a command that also takes a model which needs no training."""

    rotate: Literal["none", "yaw", "any"] | None = None
    """For builtin: any ignores how a shape lies, as `index` does by default; yaw keeps its up."""
    inputs: tuple[Literal["size"], ...] = ()
    """For builtin: size tells apart shapes that differ only in size."""


class ModelSettings(UseSettings):
    """The model and its inputs. `models.with_architectures` adds each family's own settings."""

    model: str = "vipformer-tiny"
    """vipformer-tiny, vipformer-small, vipformer-base, p2p:TIMM_NAME, views or views:TIMM_NAME."""
    points: PointCount = 1024
    """Points that each shape is resampled to; 2,048 for segmentation."""
    normalise: bool = True
    """Centre each shape and scale it into the unit ball."""
    quarter_turns: Annotated[int, Field(ge=0, le=3)] = 0
    """Turn every shape about the up axis, as imported weights may need."""
    inputs: tuple[Input, ...] = ()
    """What the model sees besides coordinates."""
    seed: Seed = 0
    """Seeds the weights, the order of shapes and the augmentation; not the splits."""

    def require_points(self, least: int) -> None:
        if self.points < least:
            raise PointelError(f"points is {self.points}; {self.model} needs {least} or more")


class DataSettings(Strict):
    """Which shapes a run learns from, and which it holds out."""

    objects: str | None = None
    """A field of ids in the files, such as treeID or group. Each id is one shape."""
    val_fraction: Fraction | None = None
    """Share of the train split that picks the checkpoint. Default: 0.1, at most 500 shapes."""
    test_fraction: Fraction | None = None
    """Share set aside where the data has no test split. Default: 0.2, or 0 if cross-validated."""
    skip_bad: bool = False
    """Leave out unreadable files, rather than stop."""


class OptimiserSettings(Strict):
    """The optimiser and its learning-rate schedule."""

    batch_size: Annotated[int, Field(ge=2)] = 64
    """Shapes in a training step, summed over all workers."""
    optimiser: Literal["muon", "adamw"] = "muon"
    """muon trains weight matrices with Muon, and the rest with AdamW."""
    learning_rate: Amount = 8e-3
    """The learning rate at the schedule's first peak."""
    norm_boost: Amount = 1
    """The image model's BatchNorm layers learn this many times as fast."""
    weight_decay: Amount = 0.05
    """Decoupled decay of weight matrices."""
    decay: Literal["linear", "cosine"] = "linear"
    """How the learning rate falls to 0 in a cycle."""
    warmup: Fraction = 0.05
    """Share of a cycle in which the learning rate rises."""
    cycles: Count = 1
    """Equal cycles of warm-up and decay in the run."""
    cycle_peak: Positive = 0.6
    """Each cycle's peak, as a share of the one before."""
    clip: Positive | None = None
    """Clip each step's gradient to this norm."""


class AugmentationSettings(Strict):
    """Random changes to the training shapes."""

    rotate: Literal["none", "yaw", "any"] = "yaw"
    """Random turns in training: none for aligned shapes, yaw about the up axis, or any."""
    scale: Annotated[float, Field(ge=1)] = 1
    """Shapes are scaled by between 1/scale and scale."""
    stretch: Annotated[float, Field(ge=1)] = 1.15
    """Each axis is scaled by between 1/stretch and stretch."""
    shift: Amount = 0.025
    """Largest random shift, as a share of the shape's extent."""
    jitter: Amount = 0
    """Standard deviation of the noise on each point, clipped at five times that."""
    point_dropout: Fraction = 0
    """Largest share of points dropped at random."""
    crop: Fraction = 0
    """Largest share of points cut off by a random plane."""
    partial: Fraction = 0
    """Chance that a shape is thinned, and that it is cropped, like a scan. For classes, 0.3."""
    clutter: Fraction = 0
    """Largest share of points replaced by a floor and a piece of another shape."""


class RunSettings(Strict):
    """Where a run starts, how long it lasts, and what it writes."""

    recipe: str | Path | None = None
    """A packaged recipe's name, or a TOML file of settings. Flags override it."""
    init: Path | None = None
    """A run whose encoder to start from, or builtin."""
    epochs: Annotated[int, Field(ge=0)] | None = None
    """Passes over the data. Default: 20, or as many as make 300 steps."""
    minutes: Positive | None = None
    """Fit the whole command, schedule included, into this time."""
    resume: bool = False
    """Go on from the run's last checkpoint, with its settings."""
    overwrite: bool = False
    """Replace the run that is already in the output folder."""
    self_contained: bool = False
    """Keep the image model's weights in the run, so that it loads offline."""
    tensorboard: bool = False
    """Also log to TensorBoard, in the run folder."""
    report: bool = True
    """Write report.html in the run folder at the end."""

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if self.epochs is not None and self.minutes is not None:
            raise ValueError("give epochs or minutes, not both")
        if self.resume and self.overwrite:
            raise ValueError("give resume or overwrite, not both")
        return self


class FitSettings(
    RunSettings, AugmentationSettings, OptimiserSettings, DataSettings, ModelSettings
):
    """What `train` and `pretrain` share. The groups are flat as keywords, flags and recipes."""

    model: str = "auto"
    """auto, builtin, vipformer-tiny, -small or -base, p2p:TIMM_NAME, views, or an added model."""

    if TYPE_CHECKING:

        @property
        def task(self) -> str: ...


class TrainSettings(FitSettings):
    task: Literal["classify", "segment", "regress"] = "classify"
    """A class for each shape, a part for each point, or a number for each shape."""
    label_field: str | None = None
    """The field of the part labels, or group or colour; or a table's column of numbers."""
    unlabelled: PartId = -1
    """The part id of points that have no label. They are ignored."""
    categories: bool = True
    """In segmentation, take class folders or a table's labels as object categories."""
    freeze: bool = False
    """Train only the head, on the encoder from --init."""
    label_smoothing: Fraction = 0.2
    """Share of each target spread over all classes."""
    balance: Annotated[float, Field(ge=0, le=1)] = 1
    """Weigh each rare class by its size to the power of minus this. For parts, 0 by default."""
    labels_per_class: Count | None = None
    """Use only this many labelled shapes a class, validation included, drawn by the seed."""
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    """Estimate the scores by cross-validation in this many folds. builtin and views use 5."""

    @model_validator(mode="after")
    def _something_to_freeze(self) -> Self:
        if self.freeze and self.init is None:
            raise ValueError("freeze needs init: the run whose encoder to keep")
        if self.label_field is not None and self.task == "classify":
            raise ValueError(
                "label_field names part labels or numbers; add --task segment or regress"
            )
        return self


class PretrainSettings(FitSettings):
    task: ClassVar[str] = "pretrain"
    objective: Objective = "both"
    """imc contrasts two copies of a shape, cmc a shape with its image."""
    teacher: str | Path | None = None
    """views, or a run, whose fixed features take the place of the image branch."""
    alpha: Amount = 1
    """The loss is IMC + alpha x CMC."""
    temperature: Positive = 0.1
    """The temperature of the contrastive losses."""
    probe: Path | None = None
    """Labelled data whose validation split scores checkpoints. Default: DATA's own labels."""
    pictures: bool = True
    """Use the pictures that lie beside the shapes. Without them, views are rendered."""
    # Contrast learns from what augmentation leaves unchanged, so it takes much more of it.
    learning_rate: Amount = 4e-3
    weight_decay: Amount = 0.5
    stretch: Annotated[float, Field(ge=1)] = 1.5
    shift: Amount = 0.1
    jitter: Amount = 0.01
    point_dropout: Fraction = 0.6
    crop: Fraction = 0.5

    @model_validator(mode="after")
    def _teacher_is_used(self) -> Self:
        if self.teacher is not None and self.objective == "imc":
            raise ValueError("the objective imc has no use for a teacher; give both or cmc")
        return self


class EvalSettings(LoadSettings):
    protocol: Literal["test", "linear", "few-shot", "retrieval"] = "test"
    """test scores the model's own head; the others score its embeddings, by SVM or by search."""
    perturb: tuple[Perturbation, ...] = ()
    """Also score copies of the test shapes that are changed in each of these ways."""
    ways: Annotated[int, Field(ge=2)] = 5
    """Classes in a few-shot run."""
    shots: Count = 10
    """Labelled shapes a class in a few-shot run."""
    runs: Count = 10
    """The number of few-shot runs to average."""
    seed: Seed = 0
    """Seeds the few-shot runs and the changed copies."""
    objects: str | None = None
    """A field of ids in the files, such as treeID or group. Each id is one shape."""
    label_field: str | None = None
    """Where the part labels or the numbers are. Default: as in training."""
    unlabelled: PartId | None = None
    """The part id of points that have no label. Default: as in training."""
    category: str | None = None
    """The category of all shapes, for a segmenter that knows several. Default: the data's."""
    skip_bad: bool = False
    """Leave out unreadable files, rather than stop."""
