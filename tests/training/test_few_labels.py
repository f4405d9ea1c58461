"""`train` with few labels, and cross-validation for any model."""

import numpy as np
import pytest
from helpers import BOXES, TOY, box, json_lines, save, write_boxes
from scipy.spatial.transform import Rotation

import pointel
from pointel import PointelError
from pointel.models.builtin.encoder import Builtin

QUICK = {"points": 256}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """A table with 5 labelled and 3 unlabelled shapes of each class, and a run on it."""
    root = write_boxes(tmp_path_factory.mktemp("few"), 8)
    rows = [f"{k}/{n:02}.npy,{k if n < 5 else ''}" for k in BOXES for n in range(8)]
    (table := root / "labels.csv").write_text("\n".join(["file,label", *rows]))
    return table, pointel.train(table, root / "run", report=True, **QUICK)


def test_every_label_trains_and_the_score_is_an_estimate(few, cli):
    table, model = few
    scores = model.metrics["test"]
    assert model.metrics["shapes"] == {"train": 20, "val": 0, "test": 0}
    assert model.metrics["head"]["unlabelled"] == 12 and model.metrics["head"]["uses_up"]
    assert (scores["estimate"], scores["folds"], scores["count"]) == ("cross-validation", 5, 20)
    assert scores["interval"][0] < 0.9 <= scores["accuracy"] <= scores["interval"][1]
    assert "5-fold cross-validation" in (table.parent / "run/report.html").read_text()
    assert (
        json_lines(cli("eval", table.parent / "run", table, "--json")[1])[0].items()
        > scores.items()
    )
    assert "estimated by 5-fold" in cli("eval", table.parent / "run", table)[1]
    files = sorted(table.parent.glob("*/*.npy"))
    others = pointel.evaluate(model, (files, [file.parent.name for file in files]))
    assert others["count"] == 12 and "estimate" not in others


def test_predicting_the_table_embeds_nothing_again(few, monkeypatch, tmp_path):
    table, model = few
    files = sorted(table.parent.glob("*/*.npy"))
    model.save(tmp_path / "copy")
    expected = pointel.predict(tmp_path / "copy", files)
    monkeypatch.setattr(Builtin, "features", None)
    for found, loaded in zip(model.predict(files), expected, strict=True):
        assert found.probabilities == pytest.approx(loaded.probabilities, abs=0.02)


def test_changed_copies_are_cross_validated_too(tmp_path):
    clouds = [box("a", seed) for seed in range(24)]  # so the labels mean nothing
    data = clouds, ["x", "y", "z"] * 8
    scores = pointel.evaluate(pointel.train(data, tmp_path, **QUICK), data, perturb=["turned"])
    assert scores["accuracy"] < 0.7 and scores["perturbed"]["turned"]["accuracy"] < 0.7


def test_sparse_and_partial_queries(few):
    whole = [box(kind, seed, 1000) for kind in BOXES for seed in range(20, 25)]
    cropped = [points[points @ [1, 2, 1] < 0.6] for points in whole]
    for queries in [points[:64] for points in whole], cropped:
        found = few[1].predict(queries)
        is_right = np.array([p.label for p in found]) == np.repeat(list(BOXES), 5)
        assert is_right.mean() >= 0.7
        assert np.mean([p.probability for p in found]) < is_right.mean() + 0.15


@pytest.mark.parametrize("settings", [{}, {"rotate": "any"}])
def test_shapes_without_an_up_get_an_invariant_model(settings, tmp_path, capsys):
    data = write_boxes(tmp_path / "data", 10, tumbled=not settings)
    model = pointel.train(data, tmp_path / "run", precision="float32", **QUICK | settings)
    assert ("Up does not matter" in capsys.readouterr().err) == (not settings)
    turned = [
        box("b", 50) @ Rotation.random(None, np.random.default_rng(seed)).as_matrix()
        for seed in range(4)
    ]
    first, *others = model.predict(turned)
    assert all(p.probabilities == pytest.approx(first.probabilities, abs=0.01) for p in others)


def test_size_is_suggested_and_then_used(few, tmp_path, capsys):
    data = [box("a", n) * (1 + 2 * (n % 2)) for n in range(20)], ["small", "large"] * 10
    blind = pointel.train(data, tmp_path / "blind", **QUICK)
    assert "differ in size" in capsys.readouterr().err and blind.metrics["head"]["gain_from_size"]
    sized = pointel.train(data, tmp_path / "sized", inputs=["size"], **QUICK)
    assert sized.metrics["test"]["accuracy"] == 1 > blind.metrics["test"]["accuracy"]
    assert "gain_from_size" not in few[1].metrics["head"]


def test_a_given_test_split_is_scored_once(tmp_path):
    for kind in BOXES:
        for seed, split in enumerate(["train", "train", "val", "test"]):
            save(tmp_path / f"data/{split}/{kind}/{seed}.npy", box(kind, seed))
    metrics = pointel.train(tmp_path / "data", tmp_path / "run", folds=3, **QUICK).metrics
    assert metrics["shapes"] == {"train": 12, "val": 0, "test": 4}
    assert metrics["test"]["count"] == 4 and "estimate" not in metrics["test"]
    assert metrics["cross_validation"]["count"] == 12


def test_one_label_a_class_gives_a_model_and_no_estimate(tmp_path):
    model = pointel.train(write_boxes(tmp_path / "data", 1), tmp_path / "run", report=True, **QUICK)
    assert model.metrics["test"] is None and model.predict(box("d", 7))[0].label == "d"
    assert (tmp_path / "run/report.html").exists()


def test_folds_for_a_trained_network(shapes, tmp_path):
    settings = {"folds": 3, "epochs": 8, "batch_size": 8, "report": True} | TOY
    model = pointel.train(shapes, tmp_path / "run", **settings)
    scores = model.metrics["test"]
    assert (scores["folds"], scores["count"], model.metrics["shapes"]["test"]) == (3, 36, 0)
    assert scores["accuracy"] > 0.6 and pointel.evaluate(model, shapes)["folds"] == 3
    assert "3-fold cross-validation" in (tmp_path / "run/report.html").read_text()
    with pytest.raises(PointelError, match="flatter"):
        pointel.evaluate(model, shapes, perturb=["noisy"])
    with pytest.raises(PointelError, match="no shape that can be held out"):
        pointel.train(shapes, tmp_path / "tuned", init=tmp_path / "run", folds=3, epochs=1)


def test_folds_for_a_segmenter(tmp_path):
    (data := tmp_path / "data").mkdir()
    for seed in range(6):
        points = box("a", seed)
        np.savez(data / f"{seed}.npz", points=points, label=(points[:, 2] > 0).astype(int))
    settings = {"task": "segment", "folds": 2, "epochs": 2, "head_width": 16, "report": True}
    scores = pointel.train(data, tmp_path / "run", **settings | TOY).metrics["test"]
    assert scores["count"] == 6 and scores["estimate"] == "cross-validation"
    assert scores["interval"][0] < scores["instance_miou"] < scores["interval"][1]
    assert (tmp_path / "run/report.html").exists()
