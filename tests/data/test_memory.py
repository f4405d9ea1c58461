"""Training on shapes and labels in memory."""

import json

import numpy as np
import pytest
import torch
import trimesh
from helpers import KINDS, TOY, cloud, same_weights, save

import pointel
from pointel import PointelError
from pointel.data.layouts.detect import list_data
from pointel.data.memory import data_path

LABELS = [kind for kind in KINDS for _ in range(10)]
CLOUDS = np.stack([cloud(kind, seed) for kind in KINDS for seed in range(10)])
BRIEF = TOY | {"epochs": 1, "batch_size": 8}


class NotAvailable:
    """Behaves as pandas.NA does."""

    def __ne__(self, other):
        return self

    def __bool__(self):
        raise TypeError("ambiguous")


def labels_of(data):
    with data_path(data) as path:
        return [entry.label for entry in list_data(path).entries]


@pytest.mark.parametrize(
    "data",
    [
        (CLOUDS, LABELS),
        [CLOUDS, np.array(LABELS)],
        (torch.tensor(CLOUDS, requires_grad=True), np.array(LABELS, "S")[:, None]),
        (CLOUDS.tolist(), iter(LABELS)),
        ([pointel.Shape(points) for points in CLOUDS], np.array(LABELS, object)),
        list(zip(CLOUDS, LABELS)),
        zip(map(trimesh.PointCloud, CLOUDS), LABELS),
    ],
)
def test_every_form_gives_the_same_labels(data):
    assert labels_of(data) == LABELS


def test_numbers_and_missing_labels():
    given = [1, 2.0, np.float32(3), torch.tensor(4), None, np.nan, NotAvailable(), " "]
    assert labels_of((CLOUDS[:8], given)) == ["1", "2", "3", "4", None, None, None, None]
    assert labels_of(CLOUDS[:2]) == labels_of(tuple(CLOUDS[:2])) == [None, None]
    assert labels_of(list(zip(CLOUDS, "ab"))) == ["a", "b"]
    pairs = torch.utils.data.TensorDataset(torch.tensor(CLOUDS[:3]), torch.arange(3))
    assert labels_of(pairs) == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ((CLOUDS, LABELS[1:]), "30 shapes and 29 labels"),
        ([], "is empty"),
        (CLOUDS[0], r"not made of \[N, 3\] shapes"),
        (None, "not a list"),
        (CLOUDS, "has no labels"),
        ((CLOUDS[:2], [0.5, 1]), "input 0: its label is 0.5"),
        ((CLOUDS[:2], ["Nut", "nut"]), "letter case"),
        (([*CLOUDS[1:], np.zeros((5, 2))], LABELS), r"input 29: its shape is \[5, 2\]"),
        ((CLOUDS, np.ones((30, 99), int)), "100 points and 99 labels"),
    ],
)
def test_bad_data_is_explained(data, cause, tmp_path):
    with pytest.raises(PointelError, match=cause):
        pointel.train(data, tmp_path / "run", **BRIEF)
    assert not (tmp_path / "run").exists()


def test_paths_with_labels_train_as_their_folder_does(shapes, tmp_path):
    files = sorted(shapes.glob("*/*.npy"))
    listed = pointel.train((files, [f.parent.name for f in files]), tmp_path / "a", **BRIEF)
    folder = pointel.train(shapes, tmp_path / "b", **BRIEF)
    assert listed.splits == folder.splits and same_weights(listed, folder)


def test_splits_resume_scores_and_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clouds, labels = np.concatenate([CLOUDS, CLOUDS[:, ::-1] * 2]), LABELS * 2
    model = pointel.train((clouds, labels), "run", **BRIEF | {"report": True})
    for split in "train", "val", "test":
        indices = [int(name.removeprefix("input ")) for name in model.splits[split]]
        assert indices and {(index + 30) % 60 for index in indices} == set(indices)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert next(iter(model.splits["test"])) in (tmp_path / "run/report.html").read_text()
    scores = pointel.evaluate("run", (clouds, labels))
    assert scores["confusion"] == model.metrics["test"]["confusion"]
    assert same_weights(pointel.train((clouds, labels), "run", resume=True), model)
    clouds[3] = cloud("rod", 99)
    with pytest.raises(PointelError, match="changed: input 3"):
        pointel.train((clouds, labels), "run", resume=True)


def test_labels_of_points(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "parts.csv").write_text("id,name\n3,unrelated\n")
    ids = np.where(CLOUDS[:8, :, 0] > 0, 7.0, 3.0)
    ids[:, 0] = np.nan
    clouds = [*CLOUDS[:7], save(tmp_path / "last.npy", CLOUDS[7])]
    model = pointel.train((clouds, ids), "run", task="segment", head_width=16, **BRIEF)
    assert model.classes == ["3", "7"]
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["points"] == 2 * 99
    ids[0, 1:] = 10 - ids[0, 1:]
    with pytest.raises(PointelError, match="changed: input 0"):
        pointel.train((clouds, ids), "run", resume=True)
    with pytest.raises(PointelError, match='task="segment"'):
        pointel.train((clouds, ids), "other", task="classify")


def test_pretraining_takes_bare_shapes(tmp_path):
    model = pointel.pretrain(CLOUDS, tmp_path, objective="imc", **BRIEF)
    assert len(model.splits["train"]) == 30 and model.embed(CLOUDS[:2]).shape[0] == 2
