"""A task is one class: this one, with no classes and an error to minimise, needs no other edit."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from helpers import TOY

import pointel
from pointel.config import TrainSettings
from pointel.data.batches import stacked
from pointel.data.dataset import Dataset
from pointel.models.heads import Classifier
from pointel.tasks import Task, registry
from pointel.tasks.base import EvalResult
from pointel.tasks.decoder import BasePrediction, Decoder
from pointel.tasks.learner import SupervisedLearner, labelled_splits
from pointel.training.fit import fit

HEIGHTS = {"ball": 0.5, "disc": 0.0, "rod": 1.0}


@dataclass(frozen=True)
class HeightPrediction(BasePrediction):
    value: float


class HeightDecoder(Decoder):
    columns = "file", "value"

    def decode(self, network, batch, infer, category):
        values = infer(network, stacked(batch))[:, 0].tolist()
        return [HeightPrediction(each.name, value) for each, value in zip(batch, values)]


class Height(Task):
    name, output_names = "height", ("errors",)

    @property
    def decoder(self):
        return HeightDecoder(self.config)

    def for_classes(self, classes, categories):
        return self.config

    def with_head(self, encoder):
        return Classifier(encoder, torch.nn.Linear(encoder.num_features, 1))

    def learner(self, data, settings, inherited):
        dataset = Dataset.open(data, self.config.preparation)
        return Learner(
            self.config, dataset, labelled_splits(dataset, settings, inherited), settings
        )

    def observe(self, network, dataset, rows, infer, *, copies=False):
        return list(infer(network, dataset.cache, rows)[:, 0])

    def summarise(self, observations, labels):
        errors = np.abs(np.subtract(observations, [HEIGHTS[label] for label in labels]))
        return EvalResult({"count": len(errors), "mae": errors.mean()}, {"errors": errors})


class Learner(SupervisedLearner):
    monitor, higher_is_better = "val_mae", False

    def batch(self, rows, random, device):
        targets = [HEIGHTS[self.dataset.entries[row].label] for row in rows]
        return torch.from_numpy(self.dataset.cache.take(rows)), torch.tensor(targets)

    def forward(self, points, targets):
        return {"loss": (self.network(points)[:, 0] - targets).square().mean()}

    def validate(self, infer):
        scores, _ = self.task.score(self.network, self.dataset, self.splits.val, infer)
        return {"val_mae": scores["mae"]}


class HeightSettings(TrainSettings):
    task: Literal["height"] = "height"


def test_a_new_task_trains_loads_and_is_scored(shapes, tmp_path, monkeypatch, cli):
    monkeypatch.setitem(registry.TASKS, "height", Height)
    settings = TOY | {"model": "vipformer-tiny", "epochs": 20, "batch_size": 8, "report": False}
    metrics = fit(HeightSettings, shapes, tmp_path, settings, 0).metrics
    history = pointel.load(tmp_path).history
    assert metrics["chosen"]["val_mae"] == min(row["val_mae"] for row in history)
    assert metrics["test"]["mae"] < 0.15
    assert pointel.evaluate(tmp_path, shapes)["mae"] == metrics["test"]["mae"]
    (prediction,) = pointel.predict(tmp_path, shapes / "rod/00.npy", out=tmp_path / "out.csv")
    assert abs(prediction.value - 1) < 0.4
    assert (tmp_path / "out.csv").read_text().startswith("file,value\n")
    assert str(prediction.value) in cli("predict", tmp_path, shapes / "rod/00.npy")[1]
    assert cli("eval", tmp_path, shapes)[1].startswith("Mae 0.")
