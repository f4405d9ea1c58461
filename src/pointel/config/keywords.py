"""The settings as typed keywords. Written by scripts/write_keywords.py: do not edit."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

StrPath = str | os.PathLike[str]
TaskName = Literal["classify", "segment", "regress", "pretrain"]


class UseKeywords(TypedDict, total=False):
    device: str
    """Where to compute: auto, cpu, cuda, cuda:N or mps."""
    precision: Literal["auto", "float32", "bfloat16", "int16", "int8"]
    """The number format of matrix products. auto is the fastest that the hardware has."""
    up: Literal["x", "y", "z"] | None
    """The files' up axis. Default: as given in training, or else the format's or layout's."""
    views: Sequence[int] | None
    """For p2p and views, two counts: the views around the shape, and their heights."""
    weights: StrPath | None
    """A file of the image model's pretrained weights, in place of the hub's."""


class LoadKeywords(UseKeywords, total=False):
    rotate: Literal["none", "yaw", "any"] | None
    """For builtin: any ignores how a shape lies, as `index` does by default; yaw keeps its up."""
    inputs: Sequence[Literal["size"]]
    """For builtin: size tells apart shapes that differ only in size."""


class ModelKeywords(UseKeywords, total=False):
    points: int
    """Points that each shape is resampled to; 2,048 for segmentation."""
    normalise: bool
    """Centre each shape and scale it into the unit ball."""
    quarter_turns: int
    """Turn every shape about the up axis, as imported weights may need."""
    inputs: Sequence[Literal["colour", "normals", "intensity", "size"]]
    """What the model sees besides coordinates."""
    seed: int
    """Seeds the weights, the order of shapes and the augmentation; not the splits."""
    dim: int | None
    """Token width."""
    heads: int | None
    """Attention heads."""
    mlp_ratio: int | None
    """Widening of each layer's MLP."""
    depth: int | None
    """Transformer layers."""
    groups: int | None
    """Patches in a shape."""
    density: int | None
    """Outside training, a shape has this many times as many patches."""
    neighbours: int | None
    """Points in a patch, or in an edge convolution."""
    patch_width: int | None
    """Width of the patch embedding's first layer; the next are twice and four times that."""
    cross_attention: bool | None
    """Whether the first layer attends to all points, as the released ViPFormer does."""
    dropout: float | None
    """Dropout on residual branches. Default: 0."""
    attention_dropout: float | None
    """Dropout on attention weights. Default: 0."""
    image_size: int | None
    """Side of the images of p2p, views or pretraining, in pixels."""
    image_patch: int | None
    """Side of an image patch, in pixels."""
    head_width: int | None
    """Width of the segmentation head."""
    object_size: int | None
    """Pixels that p2p's projection spans. Default: the whole image."""
    pooling: Literal["sum", "mean", "max"] | None
    """How p2p joins the points that fall in one pixel. Default: sum."""
    prompt_width: int | None
    """Channels of p2p's point features and canvas."""
    head: Literal["linear", "mlp"] | None
    """p2p's class head. Default: linear."""
    head_dropout: float | None
    """Dropout in p2p's MLP head. Default: 0.5."""
    view_stretch: float | None
    """In training, p2p scales each axis of a view by between 1/this and this."""
    drop_path: float | None
    """Stochastic depth in p2p's image model."""
    architecture: Mapping[str, Any] | None
    """The settings of a model from another package."""


class FitKeywords(ModelKeywords, total=False):
    model: str
    """auto, builtin, vipformer-tiny, -small or -base, p2p:TIMM_NAME, views, or an added model."""
    objects: str | None
    """A field of ids in the files, such as treeID or group. Each id is one shape."""
    val_fraction: float | None
    """Share of the train split that picks the checkpoint. Default: 0.1, at most 500 shapes."""
    test_fraction: float | None
    """Share set aside where the data has no test split. Default: 0.2, or 0 if cross-validated."""
    skip_bad: bool
    """Leave out unreadable files, rather than stop."""
    batch_size: int
    """Shapes in a training step, summed over all workers."""
    optimiser: Literal["muon", "adamw"]
    """muon trains weight matrices with Muon, and the rest with AdamW."""
    learning_rate: float
    """The learning rate at the schedule's first peak."""
    norm_boost: float
    """The image model's BatchNorm layers learn this many times as fast."""
    weight_decay: float
    """Decoupled decay of weight matrices."""
    decay: Literal["linear", "cosine"]
    """How the learning rate falls to 0 in a cycle."""
    warmup: float
    """Share of a cycle in which the learning rate rises."""
    cycles: int
    """Equal cycles of warm-up and decay in the run."""
    cycle_peak: float
    """Each cycle's peak, as a share of the one before."""
    clip: float | None
    """Clip each step's gradient to this norm."""
    rotate: Literal["none", "yaw", "any"]
    """Random turns in training: none for aligned shapes, yaw about the up axis, or any."""
    scale: float
    """Shapes are scaled by between 1/scale and scale."""
    stretch: float
    """Each axis is scaled by between 1/stretch and stretch."""
    shift: float
    """Largest random shift, as a share of the shape's extent."""
    jitter: float
    """Standard deviation of the noise on each point, clipped at five times that."""
    point_dropout: float
    """Largest share of points dropped at random."""
    crop: float
    """Largest share of points cut off by a random plane."""
    partial: float
    """Chance that a shape is thinned, and that it is cropped, like a scan. For classes, 0.3."""
    clutter: float
    """Largest share of points replaced by a floor and a piece of another shape."""
    recipe: StrPath | None
    """A packaged recipe's name, or a TOML file of settings. Flags override it."""
    init: StrPath | None
    """A run whose encoder to start from, or builtin."""
    epochs: int | None
    """Passes over the data. Default: 20, or as many as make 300 steps."""
    minutes: float | None
    """Fit the whole command, schedule included, into this time."""
    resume: bool
    """Go on from the run's last checkpoint, with its settings."""
    overwrite: bool
    """Replace the run that is already in the output folder."""
    self_contained: bool
    """Keep the image model's weights in the run, so that it loads offline."""
    tensorboard: bool
    """Also log to TensorBoard, in the run folder."""
    report: bool
    """Write report.html in the run folder at the end."""


class TrainKeywords(FitKeywords, total=False):
    task: Literal["classify", "segment", "regress"]
    """A class for each shape, a part for each point, or a number for each shape."""
    label_field: str | None
    """The field of the part labels, or group or colour; or a table's column of numbers."""
    unlabelled: int
    """The part id of points that have no label. They are ignored."""
    categories: bool
    """In segmentation, take class folders or a table's labels as object categories."""
    freeze: bool
    """Train only the head, on the encoder from init=."""
    label_smoothing: float
    """Share of each target spread over all classes."""
    balance: float
    """Weigh each rare class by its size to the power of minus this. For parts, 0 by default."""
    labels_per_class: int | None
    """Use only this many labelled shapes a class, validation included, drawn by the seed."""
    folds: int | None
    """Estimate the scores by cross-validation in this many folds. builtin and views use 5."""


class PretrainKeywords(FitKeywords, total=False):
    objective: Literal["both", "imc", "cmc"]
    """imc contrasts two copies of a shape, cmc a shape with its image."""
    teacher: StrPath | None
    """views, or a run, whose fixed features take the place of the image branch."""
    alpha: float
    """The loss is IMC + alpha x CMC."""
    temperature: float
    """The temperature of the contrastive losses."""
    probe: StrPath | None
    """Labelled data whose validation split scores checkpoints. Default: DATA's own labels."""
    pictures: bool
    """Use the pictures that lie beside the shapes. Without them, views are rendered."""


class EvalKeywords(LoadKeywords, total=False):
    protocol: Literal["test", "linear", "few-shot", "retrieval"]
    """test scores the model's own head; the others score its embeddings, by SVM or by search."""
    perturb: Sequence[Literal["turned", "tumbled", "cropped", "noisy", "thinned"]]
    """Also score copies of the test shapes that are changed in each of these ways."""
    ways: int
    """Classes in a few-shot run."""
    shots: int
    """Labelled shapes a class in a few-shot run."""
    runs: int
    """The number of few-shot runs to average."""
    seed: int
    """Seeds the few-shot runs and the changed copies."""
    objects: str | None
    """A field of ids in the files, such as treeID or group. Each id is one shape."""
    label_field: str | None
    """Where the part labels or the numbers are. Default: as in training."""
    unlabelled: int | None
    """The part id of points that have no label. Default: as in training."""
    category: str | None
    """The category of all shapes, for a segmenter that knows several. Default: the data's."""
    skip_bad: bool
    """Leave out unreadable files, rather than stop."""


class GridKeywords(TrainKeywords, total=False):
    protocol: Literal["test", "linear", "few-shot", "retrieval"]
    perturb: Sequence[Literal["turned", "tumbled", "cropped", "noisy", "thinned"]]
    ways: int
    shots: int
    runs: int
    category: str | None
    objective: Literal["both", "imc", "cmc"]
    teacher: StrPath | None
    alpha: float
    temperature: float
    probe: StrPath | None
    pictures: bool
    pretrained: bool
