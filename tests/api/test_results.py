"""Saved predictions, the history, and what a notebook shows."""

import json
import pickle

import numpy as np
import pytest
from helpers import cloud, json_lines

import pointel
from pointel import PointelError

MARKUP = "<img src=x>"


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl"])
def test_python_saves_what_the_command_saves(suffix, trained, shapes, tmp_path, cli):
    files, failed = [shapes / "rod/00.npy", tmp_path / "absent.ply", shapes / "disc/00.npy"], {}
    ours, theirs = tmp_path / f"python{suffix}", tmp_path / f"command{suffix}"
    predictions = pointel.predict(trained, files, failed.__setitem__, out=ours)
    assert [p.label for p in predictions] == ["rod", "disc"] and list(failed) == [str(files[1])]
    assert cli("predict", trained, *files, "--out", theirs)[0] == 1
    assert ours.read_text() == theirs.read_text() and "absent.ply" in ours.read_text()


def test_a_wrong_destination_is_refused(trained, tmp_path):
    np.savetxt(scan := tmp_path / "scan.csv", cloud(), delimiter=",")
    for given, cause in [
        ({"out": scan}, "is one of the inputs; choose another out="),
        ({"out": tmp_path / "a.ply"}, "saved as .csv"),
        ({"colour": True}, "apply to a segmenter"),
    ]:
        with pytest.raises(PointelError, match=cause):
            pointel.predict(trained, scan, **given)
    assert list(tmp_path.iterdir()) == [scan] and len(pointel.read(scan).points) == 100


def test_history_and_pickling(trained):
    model = pointel.load(trained)
    assert model.history == json_lines((trained / "history.jsonl").read_text())
    assert model.history and pointel.create("vipformer-tiny").history == []
    assert pickle.loads(pickle.dumps(model)).predict(cloud()) == model.predict(cloud())
    assert json.loads(json.dumps(model.metrics)) == model.metrics


@pytest.mark.parametrize("task", ["classify", "segment"])
def test_a_notebook_shows_names_as_text(task):
    model = pointel.create("vipformer-tiny", task, [MARKUP, f"{MARKUP}2"], points=128)
    predictions = model.predict([cloud(), cloud("rod")])
    for shown in model, predictions, predictions[0]:
        assert "&lt;img src=x&gt;" in shown._repr_html_() and MARKUP not in shown._repr_html_()


def test_a_notebook_shows_scores_and_the_start_of_a_long_list(trained):
    model = pointel.load(trained)
    assert f"accuracy {model.metrics['test']['accuracy']:.1%}" in model._repr_html_()
    assert "and 10 more" in pointel.Predictions(model.predict(cloud()) * 60)._repr_html_()


def test_the_embedder_follows_its_parameters(trained, pretrained):
    embedder, clouds = pointel.Embedder(trained), [cloud("rod")]
    embedder.transform(clouds)
    for run, settings in (pretrained, {}), (pretrained, {"up": "x"}):
        found = embedder.set_params(model=run, settings=settings).transform(clouds)
        assert np.array_equal(found, pointel.load(run, **settings).embed(clouds))
