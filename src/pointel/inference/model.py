"""A model in use: files or arrays in, predictions or embeddings out."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from pointel.config import ModelConfig, Preparation, Up
from pointel.data.batches import PreparedInput, prepared_batches, stacked
from pointel.data.inputs import Inputs, OnError, list_inputs, object_of
from pointel.data.manifest import Manifest
from pointel.errors import PointelError
from pointel.io import Shape
from pointel.models.base import ViewEncoder
from pointel.models.heads import Network
from pointel.runtime.batching import evaluating, infer
from pointel.runtime.device import choose_device
from pointel.runtime.run_dir import RunFolder, RunMetadata, require_loadable
from pointel.tasks import Task, task_of
from pointel.tasks.decoder import Decoder
from pointel.tasks.part_decoder import PartPrediction
from pointel.tasks.results import Metrics, Predictions
from pointel.utils.logging import abridged
from pointel.utils.tables import html_table


class Model:
    """A network, with the preparation of shapes and the class names that belong to it.

    `pointel.train`, `load` and `create` return one. Its methods take `inputs`: a file, a folder, a
    `Shape`, an [N, 3] array or tensor, a trimesh or laspy object, a list of those, or one [B, N, 3]
    array. An input that cannot be used raises `PointelError`. Given `on_error`, they call that with
    the input's name and the error instead, and leave the input out.

    Attributes:
        network: The `nn.Module` from prepared points [B, N, C] to logits, or to embeddings.
        config: All that is needed to build the network.
        preparation: How a shape becomes the network's input.
    """

    def __init__(
        self,
        config: ModelConfig,
        network: Network,
        device: str = "auto",
        up: Up | None = None,
        folder: RunFolder | None = None,
    ) -> None:
        self.config, self._folder = config, folder
        self.network = network.to(choose_device(device)).eval()
        saved = config.preparation
        self.preparation: Preparation = saved.model_copy(update={"up": up or saved.up})

    def __repr__(self) -> str:
        return f"<pointel.Model {self.config.model}, {self.task.describe()}>"

    def _repr_html_(self) -> str:
        size = sum(value.numel() for value in self.network.parameters())
        shapes, test = self.metrics.get("shapes", {}), self.metrics.get("test")
        rows = {
            "outputs": self.task.describe()
            + f": {abridged(self.classes, 20)}" * bool(self.classes),
            "inputs": ", ".join([f"{self.preparation.points:,} points", *self.preparation.inputs]),
            "parameters": f"{size:,}",
            "shapes": ", ".join(f"{count:,} {split}" for split, count in shapes.items() if count),
            "test": self.task.score_summary(test) if test else "",
            "run": self._folder.path if self._folder else "",
        }
        header = "pointel.Model", self.config.model
        return html_table(header, [row for row in rows.items() if row[1]])

    @property
    def task(self) -> Task:
        """What the model is for. Its `name` is "classify", "segment", "regress" or "pretrain"."""
        return task_of(self.config)

    @property
    def classes(self) -> list[str]:
        """The names of a classifier's classes or a segmenter's parts, in its logits' order."""
        return list(self.config.classes)

    @property
    def is_self_contained(self) -> bool:
        """Whether its run holds the image model's weights."""
        return bool(self._folder and self._folder.image_model.exists())

    @cached_property
    def metrics(self) -> Metrics:
        """What training measured, as in the run's `metrics.json`."""
        return cast(Metrics, self._folder.read_metrics() if self._folder else {})

    @cached_property
    def history(self) -> list[dict[str, float]]:
        """The loss and the validation scores at each check in training, as in `history.jsonl`."""
        return self._folder.read_history() if self._folder and self._folder.history.exists() else []

    @cached_property
    def splits(self) -> Manifest:
        """The shapes that the run trained, validated and tested on, by split and then by name."""
        return self._folder.read_splits() if self._folder else {}

    def predict(
        self,
        inputs: Inputs,
        on_error: OnError | None = None,
        *,
        category: str | None = None,
        objects: str | None = None,
    ) -> Predictions:
        """Name the class of each shape, or label each of its points.

        Args:
            inputs: The shapes.
            on_error: Called with the name and the error of each input that cannot be used.
            category: The shapes' object category, for a segmenter that knows several.
            objects: A field of ids, each of which is then taken as one shape.

        Returns:
            A `Prediction` for each shape or, from a segmenter, a `PartPrediction`.
        """
        decoded = self.decoded(list_inputs(inputs, objects), on_error, category)
        return Predictions(prediction for _, prediction in decoded)

    def segment(
        self, inputs: Inputs, on_error: OnError | None = None, category: str | None = None
    ) -> Iterator[tuple[Shape, PartPrediction]]:
        """Label the points of one shape at a time, so that many large scans fit in memory.

        Args:
            inputs: The shapes.
            on_error: Called with the name and the error of each input that cannot be used.
            category: The shapes' object category, for a segmenter that knows several.

        Returns:
            An iterator of each shape, as it was read, with its prediction.
        """
        if not ((decoder := self.task.decoder) and decoder.labels_points):
            raise PointelError(f"{self._name}: does not segment; train one with --task segment")
        decoded = self.decoded(inputs, on_error, category)
        return ((cast(Shape, prepared.shape), prediction) for prepared, prediction in decoded)

    def embed(
        self, inputs: Inputs, on_error: OnError | None = None, *, objects: str | None = None
    ) -> NDArray[np.float32]:
        """Compute a feature vector for each shape.

        Args:
            inputs: The shapes.
            on_error: Called with the name and the error of each input that cannot be used.
            objects: A field of ids, each of which is then taken as one shape.

        Returns:
            float32 [B, D]: the encoder's features, before any head.
        """
        return self.embed_named(inputs, on_error, objects=objects)[1]

    def embed_named(
        self, inputs: Inputs, on_error: OnError | None = None, *, objects: str | None = None
    ) -> tuple[list[str], NDArray[np.float32]]:
        """As `embed`, but also say which input each row belongs to.

        Args:
            inputs: The shapes.
            on_error: Called with the name and the error of each input that cannot be used.
            objects: As for `embed`. An object's name is "FILE#ID".

        Returns:
            The names of the B inputs that could be used, and their embeddings [B, D].
        """
        encoder = self.network.encoder
        names, embeddings = [], [np.empty((0, encoder.num_features), np.float32)]
        for batch in prepared_batches(list_inputs(inputs, objects), self.preparation, on_error):
            names += [each.name for each in batch]
            embeddings.append(infer(encoder, stacked(batch)))
        return names, np.concatenate(embeddings)

    def prepare(self, inputs: Inputs, on_error: OnError | None = None) -> NDArray[np.float32]:
        """Resample, centre and scale shapes, as training did.

        Args:
            inputs: The shapes.
            on_error: Called with the name and the error of each input that cannot be used.

        Returns:
            float32 [B, points, channels], as `network` takes it. After x, y and z come the chosen
            inputs, such as colour, in alphabetical order.
        """
        empty = np.empty((0, self.preparation.points, self.preparation.channels), np.float32)
        batches = prepared_batches(list_inputs(inputs), self.preparation, on_error)
        return np.concatenate([empty, *map(stacked, batches)])

    def images(self, inputs: Inputs, on_error: OnError | None = None) -> NDArray[np.uint8]:
        """Render what the image model of `p2p` or `views` is shown.

        Args:
            inputs: The shapes.
            on_error: Called with the name and the error of each input that cannot be used.

        Returns:
            uint8 [B, views, H, W, 3].
        """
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

        Args:
            out: The folder, which `pointel.load` then takes.
            overwrite: Replace a run that is already there.
            self_contained: Add the image model's weights. By default, a run that had them keeps
                them.

        Raises:
            PointelError: If the folder holds a run, or the model could not be loaded again.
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

    # For pointel's own use.

    def decoder(self, purpose: str = "name classes") -> Decoder:
        """The task's decoder. A model without one cannot serve `purpose`, and says so."""
        return self.task.require_decoder(self._name, purpose)

    def decoded(
        self, inputs: Inputs, on_error: OnError | None, category: str | None
    ) -> Iterator[tuple[PreparedInput, Any]]:
        """Each usable input with its prediction. Shapes are read only as the result is iterated."""
        decoder = self.decoder()
        decoder.check_category(category)
        sources, size, keeps = list_inputs(inputs), decoder.batch_size, decoder.labels_points

        def each_decoded() -> Iterator[tuple[PreparedInput, Any]]:
            for batch in prepared_batches(sources, self.preparation, on_error, size, keeps):
                for each, found in zip(batch, decoder.decode(self.network, batch, infer, category)):
                    yield each, replace(found, **object_of(sources[each.position]))

        return each_decoded()

    @property
    def _name(self) -> str:
        return str(self._folder.path) if self._folder else self.config.model
