"""`pretrain --teacher`: a fixed model's features of the shapes that are to be trained on."""

import time
from functools import partial
from pathlib import Path

import numpy as np

from pointel.config import FitSettings, PretrainSettings
from pointel.data.dataset import Dataset
from pointel.data.manifest import ManifestEntry, labels_seen
from pointel.errors import PointelError
from pointel.inference import factory
from pointel.inference.model import Model
from pointel.models import model_spec
from pointel.models.base import ViewEncoder
from pointel.runtime.batching import infer, infer_rows
from pointel.runtime.distributed import World
from pointel.runtime.feature_cache import FeatureCache
from pointel.runtime.time_budget import TimeBudget
from pointel.utils.logging import abridged, logger

_FEWER_VIEWS = (4, 1), (2, 1), (1, 1)
_USUAL_FRACTION, _LARGEST_FRACTION = 0.55, 0.8
_TIMED_SHAPES = 4


class Teacher:
    """A frozen model whose features the student is drawn to, in place of an image branch's."""

    def __init__(self, settings: PretrainSettings, world: World) -> None:
        assert settings.teacher
        self.name, self.settings, self.world = str(settings.teacher), settings, world
        self._has_own = _describes_teacher(settings)
        self.model = self._load(settings.views)

    @classmethod
    def of(cls, settings: FitSettings, world: World) -> "Teacher | None":
        has_one = isinstance(settings, PretrainSettings) and settings.teacher
        return cls(settings, world) if has_one else None  # type: ignore[arg-type]

    @property
    def labels_seen(self) -> list[ManifestEntry]:
        """The shapes whose labels it has seen, and so passes on."""
        return labels_seen(self.model.splits, self.model.task.is_supervised)

    def fit_into(self, budget: TimeBudget, dataset: Dataset, rows: np.ndarray) -> PretrainSettings:
        """Takes fewer views if need be. Returns the settings, with the views that it will use."""
        if not (minutes := budget.minutes):
            return self.settings
        dataset, rows = self._own(dataset, rows)
        is_free = self._has_own and not self.settings.views and not self.model.splits
        fewer = _FEWER_VIEWS if is_free and self.model.network.encoder.num_views > 1 else ()
        points, encoder = dataset.cache.take(rows[:_TIMED_SHAPES]), self.model.network.encoder
        infer(encoder, points[:1])  # the first call may compile kernels
        began = time.monotonic()
        infer(encoder, points)
        each = (time.monotonic() - began) / len(points) / encoder.num_views / self.world.size
        left = budget.left
        for views in None, *fewer:
            self.model = self._load(views) if views else self.model
            encoder, missing = self.model.network.encoder, len(rows)
            if encoder.is_frozen and isinstance(encoder, ViewEncoder):
                known = FeatureCache(encoder, partial(infer, encoder))
                missing = known.count_missing(dataset.cache.digests[rows])
            seconds, left = self.world.mean([each * encoder.num_views * missing, left])
            if seconds <= _USUAL_FRACTION * max(0, left):
                break
        if seconds > _LARGEST_FRACTION * max(0, left):
            raise PointelError(
                f"{self.name} would need about {seconds / 60:.1f} of the {minutes:g} minutes to "
                f"look at {len(rows):,} shapes; give more --minutes, or leave out --teacher"
            )
        if views:
            logger.info(
                f"The teacher takes {encoder.num_views} of its views, to fit {minutes:g} minutes"
            )
        return self.settings.model_copy(update={"views": views}) if views else self.settings

    def features(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        dataset, rows = self._own(dataset, rows)
        logger.info(f"Asking {self.name} about {len(rows):,} shapes")
        return infer_rows(self.model.network.encoder, dataset.cache, rows, world=self.world)

    def _load(self, views: tuple[int, int] | None) -> Model:
        given = self.settings.model_dump(include={"precision", "up"})
        if self._has_own:
            given |= {"views": views, "weights": self.settings.weights}
        return factory.load(self.name, given | {"device": str(self.world.device)})

    def _own(self, dataset: Dataset, rows: np.ndarray) -> tuple[Dataset, np.ndarray]:
        """The same shapes, prepared as the teacher takes them."""
        preparation = self.model.preparation.model_copy(update={"up": self.settings.up})
        if preparation == dataset.preparation:
            return dataset, rows
        own = Dataset.open_checked(
            dataset.path,
            preparation,
            self.settings.skip_bad,
            objects=dataset.objects,
            target=dataset.target,
        )
        places = {entry.name: row for row, entry in enumerate(own.entries)}
        names = [dataset.entries[row].name for row in rows]
        if lost := [name for name in names if name not in places]:
            raise PointelError(f"{self.name}: cannot take {abridged(lost)}; mend or remove them")
        return own, np.array([places[name] for name in names])


def student_settings(settings: FitSettings) -> FitSettings:
    """The settings without those that are the teacher's."""
    teachers = {"views": None, "weights": None} if _describes_teacher(settings) else {}
    return settings.model_copy(update=teachers)


def _describes_teacher(settings: FitSettings) -> bool:
    """`views` and `weights` are the teacher's, unless the student has an image model itself."""
    return bool(getattr(settings, "teacher", None)) and not model_spec(settings.model).image_model


def as_saved(teacher: str) -> str:
    """A run by its full path, so that resuming finds it from any folder."""
    return str(Path(teacher).resolve()) if (Path(teacher) / "config.json").exists() else teacher
