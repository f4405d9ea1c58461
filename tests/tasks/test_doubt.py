"""Unknown shapes, labels that look wrong, and predictions for unlabelled shapes."""

import csv

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import TOY, box, json_lines, save, write_boxes
from scipy.special import softmax

import pointel

RANDOM = np.random.default_rng(5)
ANGLES = RANDOM.uniform(0, 20, 600)
JUNK = [
    RANDOM.normal(size=(800, 3)),
    RANDOM.uniform(size=(3000, 3)) * [1, 1, 0.2],
    box("a", 99)[:8],
    np.c_[np.cos(ANGLES), np.sin(ANGLES), ANGLES / 8],
]


def rows_of(file):
    return list(csv.DictReader(file.read_text().splitlines()))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Six labels for each of three classes, of which one is wrong, and unlabelled shapes."""
    root, lines = tmp_path_factory.mktemp("doubt"), ["file,label"]
    for kind in "abc":
        for seed in range(8):
            label = "c" if (kind, seed) == ("a", 0) else kind * (seed < 6)
            lines.append(f"{save(root / f'{kind}{seed}.npy', box(kind, seed)).name},{label}")
    lines.append(f"{save(root / 'noise.npy', JUNK[0]).name},")
    (root / "labels.csv").write_text("\n".join(lines))
    pointel.train(root / "labels.csv", root / "run")
    return root / "run"


@pytest.fixture(scope="module", params=["builtin", "network"])
def model(request, run, tmp_path_factory):
    if request.param == "builtin":
        return pointel.load(run)
    root = tmp_path_factory.mktemp("network")
    settings = TOY | {"points": 128, "epochs": 10, "batch_size": 16, "val_fraction": 0.3}
    pointel.train(write_boxes(root / "data", 20), root / "run", test_fraction=0, **settings)
    return pointel.load(root / "run")


def test_junk_is_unknown_and_known_shapes_are_not(model):
    for prediction in model.predict(JUNK):
        assert prediction.unknown and prediction.novelty > 1 and prediction.probability < 0.6
    known = model.predict([box(kind, seed) for kind in "abc" for seed in range(50, 70)])
    assert np.mean([each.unknown for each in known]) <= 0.15


def test_tables_show_it(run, cli):
    noise, known = run.parent / "noise.npy", run.parent / "b7.npy"
    lines = cli("predict", run, noise, known)[1].splitlines()
    assert "unknown" in lines[1] and "unknown" not in lines[2]
    assert [
        row["unknown"] for row in json_lines(cli("predict", run, noise, known, "--json")[1])
    ] == [
        True,
        False,
    ]


def test_the_run_lists_what_to_look_at(run):
    (suspect,) = rows_of(run / "suspect-labels.csv")
    assert suspect["file"].endswith("a0.npy") and (suspect["given"], suspect["likelier"]) == tuple(
        "ca"
    )
    noise, *rest = rows = rows_of(run / "unlabelled-predictions.csv")
    assert noise["file"].endswith("noise.npy") and noise["unknown"] == "True"
    assert len(rest) == 6 and all(
        row["file"][-6] == row["label"] != row["runner_up"] for row in rest
    )
    margins = [float(row["probability"]) - float(row["runner_up_probability"]) for row in rows]
    assert margins == pytest.approx(sorted(margins), abs=1e-3)


def test_an_export_carries_it(trained, tmp_path):
    model = pointel.load(trained, precision="float32")
    pointel.export(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    logits, novelty = session.run(["logits", "novelty"], {"points": model.prepare(JUNK)})
    predictions = model.predict(JUNK)
    assert novelty == pytest.approx([each.novelty for each in predictions], abs=1e-2)
    assert softmax(logits, 1).max(1) == pytest.approx(
        [p.probability for p in predictions], abs=0.02
    )
    assert novelty[2] > 1


def test_further_training_drops_what_it_would_outdate(trained, tmp_path):
    model = pointel.load(trained)
    model.save(tmp_path / "same")
    assert pointel.load(tmp_path / "same").predict(JUNK[2])[0].unknown
    model.network.train()(torch.from_numpy(model.prepare(JUNK))).sum().backward()
    model.save(tmp_path / "tuned")
    assert not pointel.load(tmp_path / "tuned").predict(JUNK[2])[0].unknown
