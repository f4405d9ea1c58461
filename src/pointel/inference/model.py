"""A model in use: files or arrays in, predictions or embeddings out."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pointel.config import ModelConfig, Preparation, Up
from pointel.data.inputs import Inputs, list_inputs, prepare_sources
from pointel.data.manifest import Manifest
from pointel.errors import PointelError
from pointel.inference.segmentation import PartPrediction, segment
from pointel.io import Shape
from pointel.models.base import ViewEncoder
from pointel.models.heads import Network, Segmenter
from pointel.runtime.batching import evaluating, infer
from pointel.runtime.device import choose_device
from pointel.runtime.run_dir import RunFolder, RunMetadata, require_loadable
from pointel.tasks import task_of

OnError = Callable[[str, PointelError], None]
_SHAPES_AT_ONCE = 256


@dataclass(frozen=True)
class Prediction:
    """`probabilities` has every class, the likeliest first."""

    file: str
    label: str
    probability: float
    probabilities: dict[str, float] = field(repr=False)


class Model:
    """A network with the preparation and the class names that belong to it.

    Its methods take paths of files or folders, `Shape`s, [N, 3] arrays, or one [B, N, 3] array.
    An input that cannot be used raises `PointelError`; given `on_error`, they call that with the
    input's name and the error instead, and leave the input out.
    """

    def __init__(
        self,
        config: ModelConfig,
        network: Network,
        device: str = "auto",
        up: Up | None = None,
        folder: RunFolder | None = None,
    ) -> None:
        self.config, self.task, self._folder = config, task_of(config), folder
        self.network = network.to(choose_device(device)).eval()
        saved = config.preparation
        self.preparation: Preparation = saved.model_copy(update={"up": up or saved.up})

    def __repr__(self) -> str:
        kind = f"{len(self.classes)} {'parts' if self.config.parts else 'classes'}"
        kind = kind if self.classes else "encoder"
        return f"<pointel.Model {self.config.model}, {kind}>"

    @property
    def classes(self) -> list[str]:
        return list(self.config.classes)

    @property
    def is_self_contained(self) -> bool:
        """Whether its run holds the image model's weights."""
        return bool(self._folder and self._folder.image_model.exists())

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """What training measured, as in the run's `metrics.json`."""
        return self._folder.read_metrics() if self._folder else {}

    @cached_property
    def splits(self) -> Manifest:
        """The shapes that the run trained, validated and tested on."""
        return self._folder.read_splits() if self._folder else {}

    def prepare(self, inputs: Inputs, on_error: OnError | None = None) -> np.ndarray:
        """float32 [B, points, channels]: what the network is given."""
        nothing = np.empty((0, self.preparation.points, self.preparation.channels), np.float32)
        batches = self._batches(inputs, on_error)
        return np.concatenate([nothing, *(points for _, points in batches)])

    def embed(self, inputs: Inputs, on_error: OnError | None = None) -> np.ndarray:
        """float32 [B, D]: the encoder's features, before any head."""
        return self.embed_named(inputs, on_error)[1]

    def embed_named(
        self, inputs: Inputs, on_error: OnError | None = None
    ) -> tuple[list[str], np.ndarray]:
        """The names of the inputs that could be used, and their embeddings."""
        names, parts = [], [np.empty((0, self.network.encoder.num_features), np.float32)]
        for some, points in self._batches(inputs, on_error):
            names += some
            parts.append(infer(self.network.encoder, points))
        return names, np.concatenate(parts)

    def predict(
        self, inputs: Inputs, on_error: OnError | None = None, *, category: str | None = None
    ) -> list[Any]:
        """For each shape in turn a `Prediction` or, from a segmenter, a `PartPrediction`."""
        if self.config.parts:
            return [prediction for _, prediction in self.segment(inputs, on_error, category)]
        self.require_classes("name classes")
        if category is not None:
            raise PointelError("category applies to a segmenter, and this is a classifier")
        predictions = []
        for names, points in self._batches(inputs, on_error):
            chances, ranks = (
                torch.from_numpy(infer(self.network, points))
                .softmax(1)
                .sort(dim=1, descending=True, stable=True)
            )
            for name, values, order in zip(names, chances.tolist(), ranks.tolist()):
                labels = [self.config.classes[rank] for rank in order]
                predictions.append(
                    Prediction(name, labels[0], values[0], dict(zip(labels, values)))
                )
        return predictions

    def segment(
        self, inputs: Inputs, on_error: OnError | None = None, category: str | None = None
    ) -> Iterator[tuple[Shape, PartPrediction]]:
        """Each shape with its prediction, one at a time, so that large scans fit in memory."""
        if not isinstance(self.network, Segmenter):
            raise PointelError(f"{self._name}: does not segment; train one with --task segment")
        sources, report = list_inputs(inputs), on_error or _raise
        return segment(self.network, self.config, self.preparation, sources, category, report)

    def images(self, inputs: Inputs, on_error: OnError | None = None) -> np.ndarray:
        """uint8 [B, views, H, W, 3]: what the image model of `p2p` or `views` is shown."""
        encoder = self.network.encoder
        if not isinstance(encoder, ViewEncoder):
            raise PointelError(f"{self._name}: makes no images; p2p and views do")
        points = torch.from_numpy(self.prepare(inputs, on_error)).to(encoder.grid)
        side = encoder.image_size
        images = np.empty((len(points), encoder.num_views, side, side, 3), np.uint8)
        with evaluating(encoder):
            for shape, out in zip(points, images):
                out[:] = encoder.images(shape[None])[0].mul(255).round().movedim(1, 3).cpu().numpy()
        return images

    def save(
        self,
        out: str | os.PathLike[str],
        overwrite: bool = False,
        *,
        self_contained: bool | None = None,
    ) -> None:
        """Write a run folder, such as after training `network` in a loop of your own.

        `self_contained` adds the image model's weights. By default a run that had them keeps them.
        """
        folder, splits = RunFolder(Path(out)), self.splits
        if self_contained is None:
            self_contained = self.is_self_contained
        folder.check_free(overwrite)
        require_loadable(self.config, self.network, folder.path)
        with folder.claimed():
            folder.check_free(overwrite)
            folder.begin(self.config, RunMetadata({}), splits, self_contained)
            folder.write_history([])
            folder.finish(self.network, {})

    def require_classes(self, purpose: str) -> None:
        if not self.task.is_supervised:
            if self.network.encoder.is_frozen:
                raise PointelError(
                    f"{self._name}: knows no classes, so it cannot {purpose}; fit them with "
                    f"`pointel train DATA --model {self.config.model}`, or score it with "
                    "`pointel eval --protocol linear`"
                )
            raise PointelError(
                f"{self._name}: was pretrained without labels, so it cannot {purpose}; fine-tune "
                "it with `pointel train DATA --init RUN`, or score it with "
                "`pointel eval --protocol linear`"
            )

    @property
    def _name(self) -> str:
        return str(self._folder.path) if self._folder else self.config.model

    def _batches(
        self, inputs: Inputs, on_error: OnError | None
    ) -> Iterator[tuple[list[str], np.ndarray]]:
        results = usable(prepare_sources(list_inputs(inputs), self.preparation), on_error)
        while batch := list(islice(results, _SHAPES_AT_ONCE)):
            _, names, points = zip(*batch)
            yield list(names), np.stack(points)


def usable(
    results: Iterable[tuple[str, np.ndarray | PointelError]], on_error: OnError | None
) -> Iterator[tuple[int, str, np.ndarray]]:
    """Those that are no error, each with its place among all."""
    for place, (name, result) in enumerate(results):
        if isinstance(result, PointelError):
            (on_error or _raise)(name, result)
        else:
            yield place, name, result


def _raise(name: str, error: PointelError) -> None:
    raise error
