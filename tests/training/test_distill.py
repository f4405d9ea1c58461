"""`pretrain --teacher`."""

import json
from itertools import count

import numpy as np
import pytest
import torch
from backbones import VIT
from helpers import TOY, same_weights, write_classes
from torch.nn import functional as F

import pointel
from pointel import PointelError
from pointel.models.views.encoder import Views
from pointel.tasks.contrastive import distillation_targets
from pointel.training.trainer import Trainer


@pytest.fixture
def taught(weights):
    return TOY | {"teacher": f"views:{VIT}", "weights": weights(VIT), "batch_size": 8}


def test_lessons_keep_the_teachers_neighbours():
    random = np.random.default_rng(0)
    groups = np.arange(60) % 3
    features = (random.normal(size=(3, 200))[groups] + random.normal(size=(60, 200)) + 9).astype(
        "f"
    )
    for width in 8, 128:
        teacher_targets = distillation_targets(features, width)
        assert teacher_targets.shape == (60, width) and np.allclose(
            np.linalg.norm(teacher_targets, axis=1), 1
        )
        assert (
            groups[(teacher_targets @ teacher_targets.T - 2 * np.eye(60)).argmax(1)] == groups
        ).all()
    assert np.isfinite(distillation_targets(np.ones((2, 5), "f"), 8)).all()


@pytest.mark.parametrize("objective", ["cmc", "both"])
def test_the_student_learns_and_needs_no_teacher_afterwards(
    shapes, tmp_path, taught, objective, offline
):
    pointel.pretrain(shapes, tmp_path, epochs=25, objective=objective, views=(2, 1), **taught)
    rows = [json.loads(line) for line in (tmp_path / "history.jsonl").read_text().splitlines()]
    assert ("imc" in rows[0]) == (objective == "both")
    assert (
        np.mean([row.get("cmc", row["loss"]) for row in rows[-3:]])
        < rows[0].get("cmc", rows[0]["loss"]) - 0.2
    )
    student = pointel.load(tmp_path)
    assert student.network.image is None and student.config.image_model is None
    assert pointel.evaluate(student, shapes, protocol="linear")["accuracy"] > 0.8


def test_the_teacher_looks_once_and_never_at_held_out_shapes(tmp_path, taught, monkeypatch):
    data, looked, features = write_classes(tmp_path / "data", 6, first=700), [], Views.features
    monkeypatch.setattr(
        Views, "features", lambda self, x: looked.append(len(x)) or features(self, x)
    )
    settings = taught | {"epochs": 4, "views": (1, 1)}
    whole = pointel.pretrain(data, tmp_path / "whole", **settings)
    assert sum(looked) == len(whole.splits["train"]) < 18

    step = Trainer._step

    def stopped(self, rate):
        if self.state.step == 2:
            raise KeyboardInterrupt
        return step(self, rate)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_step", stopped)
        pointel.pretrain(data, tmp_path / "broken", **settings)
    assert same_weights(whole, pointel.pretrain(data, tmp_path / "broken", resume=True))
    assert sum(looked) == len(whole.splits["train"])


@pytest.mark.parametrize(("seconds", "views"), [(1, None), (8, [4, 1]), (45, [1, 1]), (999, "")])
def test_fewer_views_fit_a_budget(tmp_path, taught, monkeypatch, seconds, views):
    """The teacher's clock says that four shapes take `seconds`, with all eight views."""
    data, ticks = write_classes(tmp_path / "data", 6, first=800 + 10 * seconds), count(0, seconds)
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))})
    monkeypatch.setattr("pointel.training.distill.time", clock)
    monkeypatch.setattr("pointel.runtime.time_budget.TimeBudget.left", 42)
    monkeypatch.setattr("pointel.training.schedule.ProgressClock.after", lambda *_: 1.0)
    if views == "":
        with pytest.raises(PointelError, match="give more minutes="):
            pointel.pretrain(data, tmp_path / "run", minutes=0.7, **taught)
        return
    pointel.pretrain(data, tmp_path / "run", minutes=0.7, **taught)
    assert json.loads((tmp_path / "run/config.json").read_text())["settings"]["views"] == views


def test_a_classifier_as_teacher_passes_on_what_it_has_seen(shapes, trained, tmp_path):
    settings = TOY | {"points": 32, "epochs": 2, "teacher": trained}
    student = pointel.pretrain(shapes, tmp_path / "run", **settings)
    known = pointel.load(trained).splits
    assert len(student.splits["init"]) == len(known["train"]) + len(known["val"])
    assert F.normalize(torch.from_numpy(student.embed(shapes))).isfinite().all()


def test_probes_know_which_labels_a_teacher_saw(shapes, tmp_path, capsys):
    pointel.train(shapes, tmp_path / "teacher", epochs=1, test_fraction=0, **TOY)
    student = pointel.pretrain(
        shapes, tmp_path / "run", epochs=1, teacher=tmp_path / "teacher", **TOY
    )
    capsys.readouterr()
    pointel.evaluate(student, shapes, protocol="linear")
    said = capsys.readouterr().err
    assert "flatters" in said and "without their labels" not in said


def test_refusals(shapes, tmp_path, offline):
    for settings, message in [
        ({"teacher": "views", "objective": "imc"}, "no use for a teacher"),
        ({"teacher": "vipformer-tiny"}, "needs training"),
        ({"teacher": "views"}, "leave out teacher="),
    ]:
        with pytest.raises(PointelError, match=message):
            pointel.pretrain(shapes, tmp_path / "run", **settings)
