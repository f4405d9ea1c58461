"""From data and settings to a task that is ready to train. All checks on the data happen here."""

from pathlib import Path

import numpy as np

from pointel import models
from pointel.config import (
    FitSettings,
    Labelling,
    ModelConfig,
    Parts,
    PretrainSettings,
    TrainSettings,
)
from pointel.data.dataset import Dataset
from pointel.data.manifest import Manifest, ManifestEntry, among, make_manifest
from pointel.data.parts import find_parts, open_labelled
from pointel.data.splits import Splits, make_splits
from pointel.errors import PointelError
from pointel.models.heads import Classifier, Contrastive, Segmenter
from pointel.tasks.base import Task
from pointel.tasks.classification import Classification
from pointel.tasks.contrastive import ContrastiveLearning, Probe
from pointel.tasks.segmentation import Segmentation, of_known_category
from pointel.utils.logging import abridged, logger


def build_task(
    data: Path, settings: FitSettings, inherited: list[ManifestEntry]
) -> tuple[ModelConfig, Task, Manifest]:
    """`inherited` are the shapes whose labels the initial weights have seen."""
    if isinstance(settings, PretrainSettings):
        config, task, dataset, splits = _pretraining(data, settings)
    else:
        assert isinstance(settings, TrainSettings)
        make = _segmentation if settings.task == "segment" else _classification
        config, task, dataset, splits = make(data, settings, inherited)
    return config, task, make_manifest(dataset, splits, inherited)


def _classification(
    data: Path, settings: TrainSettings, inherited: list[ManifestEntry]
) -> tuple[ModelConfig, Task, Dataset, Splits]:
    if settings.rotate == "any" and models.preset(settings.model) is models.MODELS["views"]:
        raise PointelError("views needs shapes that have an up; for --rotate any use another model")
    preparation = models.plan(settings).preparation
    dataset = Dataset.open_checked(data, preparation, settings.skip_bad)
    dataset.require_classes()
    if unlabelled := [entry.name for entry in dataset.entries if entry.label is None]:
        logger.info(f"Left out, as they have no class: {abridged(unlabelled)}")
    if conflicts := dataset.duplicates_differing_in("label"):
        logger.info(
            f"Identical shapes, different labels: {abridged([' = '.join(c) for c in conflicts])}"
        )
    splits = _labelled_splits(dataset, settings, inherited)
    trained = set(dataset.labels[splits.train].tolist())
    if absent := [name for label, name in enumerate(dataset.classes) if label not in trained]:
        raise PointelError(
            f"{data}: has no training shapes, apart from copies of held-out ones, for "
            f"{abridged(absent)}; add some, or make the class names match across the splits"
        )
    planned = models.plan(settings, dataset.classes)
    config, network = models.build(planned, settings.seed, settings.precision)
    assert isinstance(network, Classifier)
    return config, Classification(network, dataset, splits, settings, config), dataset, splits


def _segmentation(
    data: Path, settings: TrainSettings, inherited: list[ManifestEntry]
) -> tuple[ModelConfig, Task, Dataset, Splits]:
    preparation = models.plan(settings, parts=Parts(ids=())).preparation
    labelling = Labelling(field=settings.label_field, unlabelled=settings.unlabelled)
    dataset, found = open_labelled(
        data, preparation, labelling, settings.skip_bad, settings.categories
    )
    splits = _labelled_splits(dataset, settings, inherited)
    if not len(splits.train):
        raise PointelError(f"{data}: has no labelled training shapes, apart from held-out ones")
    known = np.concatenate([splits.train, splits.val])
    names, parts = find_parts(dataset, found, known, settings.categories)
    if len(parts.categories) > 1:
        logger.info(
            f"Object categories: {abridged(list(parts.categories))}. Not so? Use --no-categories."
        )
    test = of_known_category(parts, dataset, splits.test)
    if parts.categories and len(test) and dataset.entries[test[0]].label not in parts.categories:
        logger.info("Nothing is scored, as no training shape has a test shape's category")
        test = test[:0]
    splits = splits._replace(test=test)
    planned = models.plan(settings, names, parts=parts)
    config, network = models.build(planned, settings.seed, settings.precision)
    assert isinstance(network, Segmenter)
    return config, Segmentation(network, dataset, splits, settings, config), dataset, splits


def _labelled_splits(
    dataset: Dataset, settings: TrainSettings, inherited: list[ManifestEntry]
) -> Splits:
    splits = make_splits(
        dataset,
        settings.val_fraction,
        settings.test_fraction,
        settings.labels_per_class,
        settings.seed,
    ).labelled(dataset)
    if (seen := among(dataset, inherited)[splits.test]).any():
        logger.info(f"Left out {seen.sum():,} test shapes, as {settings.init} was trained on them")
        splits = splits._replace(test=splits.test[~seen])
    return splits


def describes_teacher(settings: PretrainSettings) -> bool:
    """Whether `views` and `weights` do. A student with an image model keeps them for itself."""
    return bool(settings.teacher) and not models.preset(settings.model).image_model


def _pretraining(
    data: Path, settings: PretrainSettings
) -> tuple[ModelConfig, Task, Dataset, Splits]:
    teacher = str(settings.teacher) if settings.teacher else None
    its = {"views": None, "weights": None} if describes_teacher(settings) else {}
    own = settings.model_copy(update=its)
    config = models.plan(own, objective=settings.objective, teacher=teacher)
    dataset = Dataset.open_checked(data, config.preparation, settings.skip_bad)
    probed = dataset
    if settings.probe and settings.probe.resolve() != data.resolve():
        # `up` describes DATA's files, not the other set's.
        preparation = config.preparation.model_copy(update={"up": None})
        probed = Dataset.open_checked(settings.probe, preparation, settings.skip_bad)
    if settings.probe:
        probed.require_classes()
    probe_splits = make_splits(probed, settings.val_fraction, settings.test_fraction)
    splits = probe_splits if probed is dataset else make_splits(dataset, 0, settings.test_fraction)
    if len(splits.train) < 2:
        raise PointelError(f"{data}: has {len(splits.train)} training shapes; contrast needs two")
    config, network = models.build(config, settings.seed, settings.precision)
    assert isinstance(network, Contrastive)
    if network.encoder.is_frozen:
        raise PointelError(f"{settings.model} has nothing to pretrain; use it as it is")
    probe = _probe(probed, probe_splits)
    if settings.probe and not probe:
        raise PointelError(f"{settings.probe}: has too few labelled shapes to validate on")
    task = ContrastiveLearning(network, dataset, splits.train, probe, settings, config)
    return config, task, dataset, splits


def _probe(dataset: Dataset, splits: Splits) -> Probe | None:
    train, val, _ = splits.labelled(dataset)
    return (
        Probe(dataset, train, val)
        if len(val) and len(np.unique(dataset.labels[train])) > 1
        else None
    )
