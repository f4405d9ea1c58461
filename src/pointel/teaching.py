"""`pretrain --teacher`: a fixed model's features of the shapes that are to be trained on."""

import time
from functools import partial
from pathlib import Path

import numpy as np

from pointel import creating
from pointel.config import PretrainSettings, ViewsSize
from pointel.data.dataset import Dataset
from pointel.data.record import Recorded, labels_seen
from pointel.engine.features import FeatureCache
from pointel.engine.inference import infer, infer_rows
from pointel.engine.workers import Workers
from pointel.errors import PointelError
from pointel.messages import say, some
from pointel.model import Model
from pointel.tasks.setup import describes_teacher

_FEWER_VIEWS = (4, 1), (2, 1), (1, 1)
_SHARE_OF_TIME, _MOST_OF_TIME = 0.55, 0.8
_TIMED_SHAPES = 4


class Teacher:
    def __init__(self, settings: PretrainSettings, workers: Workers) -> None:
        assert settings.teacher
        self.name, self.settings, self.workers = str(settings.teacher), settings, workers
        self._has_own = describes_teacher(settings)
        self.model = self._load(settings.views)

    @property
    def labels_seen(self) -> list[Recorded]:
        """The shapes whose labels it has seen, and so passes on."""
        return labels_seen(self.model.splits, bool(self.model.classes))

    def fit_into_minutes(
        self, dataset: Dataset, rows: np.ndarray, started: float
    ) -> PretrainSettings:
        """Takes fewer views if need be. Returns the settings, with the views that it will use."""
        minutes, size = self.settings.minutes, self.model.blueprint.architecture
        if not minutes:
            return self.settings
        dataset, rows = self._own(dataset, rows)
        is_free = self._has_own and not self.settings.views and not self.model.splits
        fewer = _FEWER_VIEWS if is_free and isinstance(size, ViewsSize) else ()
        points, encoder = dataset.cache.take(rows[:_TIMED_SHAPES]), self.model.network.encoder
        infer(encoder, points[:1])  # the first call may compile kernels
        began = time.monotonic()
        infer(encoder, points)
        each = (time.monotonic() - began) / len(points) / encoder.passes / self.workers.count
        left = 60 * minutes - (time.monotonic() - started)
        for views in None, *fewer:
            self.model = self._load(views) if views else self.model
            encoder, missing = self.model.network.encoder, len(rows)
            if encoder.is_fixed:
                known = FeatureCache(encoder, partial(infer, encoder))
                missing = known.count_missing(dataset.cache.digests[rows])
            seconds, left = self.workers.mean([each * encoder.passes * missing, left])
            if seconds <= _SHARE_OF_TIME * max(0, left):
                break
        if seconds > _MOST_OF_TIME * max(0, left):
            raise PointelError(
                f"{self.name} would need about {seconds / 60:.1f} of the {minutes:g} minutes to "
                f"look at {len(rows):,} shapes; give more --minutes, or leave out --teacher"
            )
        if views:
            say(f"The teacher takes {encoder.passes} of its views, to fit {minutes:g} minutes")
        return self.settings.model_copy(update={"views": views}) if views else self.settings

    def features(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        dataset, rows = self._own(dataset, rows)
        say(f"Asking {self.name} about {len(rows):,} shapes")
        return infer_rows(self.model.network.encoder, dataset.cache, rows, workers=self.workers)

    def _load(self, views: tuple[int, int] | None) -> Model:
        given = self.settings.model_dump(include={"precision", "up"})
        if self._has_own:
            given |= {"views": views, "weights": self.settings.weights}
        return creating.load(self.name, given | {"device": str(self.workers.device)})

    def _own(self, dataset: Dataset, rows: np.ndarray) -> tuple[Dataset, np.ndarray]:
        """The same shapes, prepared as the teacher takes them."""
        preparation = self.model.preparation.model_copy(update={"up": self.settings.up})
        if preparation == dataset.preparation:
            return dataset, rows
        own = Dataset.open_checked(dataset.path, preparation, self.settings.skip_bad)
        places = {entry.name: row for row, entry in enumerate(own.entries)}
        names = [dataset.entries[row].name for row in rows]
        if lost := [name for name in names if name not in places]:
            raise PointelError(f"{self.name}: cannot take {some(lost)}; mend or remove them")
        return own, np.array([places[name] for name in names])


def as_saved(teacher: str) -> str:
    """A run by its full path, so that resuming finds it from any folder."""
    return str(Path(teacher).resolve()) if (Path(teacher) / "config.json").exists() else teacher
