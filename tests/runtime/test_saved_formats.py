"""A run folder or index of every released format version opens whole, to the same results."""

import json
from pathlib import Path

import numpy as np
import pytest

import pointel
from pointel.runtime.run_dir import FORMAT_VERSION
from pointel.searching import store

RUNS = Path(__file__).parents[1] / "runs"


def spiral(count):
    turn = np.linspace(0, 9, count)
    return np.stack([np.cos(turn), np.sin(turn) * turn / 9, np.sin(turn * 1.7) / 3], 1)


def loaded(run, weights):
    source = json.loads((run / "config.json").read_text()).get("image_model")
    return pointel.load(run, precision="float32", weights=source and weights(source["name"]))


def outputs(model):
    predictions = model.predict([spiral(40), spiral(900)], category=model.config.parts and "b")
    if model.task.name == "regress":
        return [{"value": each.value, "low": each.low} for each in predictions]
    if model.config.parts:
        return [
            {str(row): value for row, value in enumerate(each.confidence[:40].tolist())}
            for each in predictions
        ]
    return [p.probabilities | ({"novelty": p.novelty} if p.novelty else {}) for p in predictions]


def test_every_version_has_its_fixtures():
    assert {path.name.partition("-")[0] for path in RUNS.iterdir() if path.is_dir()} == {
        f"v{version + 1}" for version in range(FORMAT_VERSION)
    }
    assert len(list(RUNS.glob("*.index"))) == store.FORMAT_VERSION


@pytest.mark.parametrize("run", sorted(RUNS.glob("v*/")), ids=lambda run: run.name)
def test_a_saved_run_gives_what_it_gave(run, weights):
    model, expected = loaded(run, weights), json.loads((run / "expected.json").read_text())
    # On another CPU, rounding may move a point to the next pixel, or to another facet.
    is_builtin = model.config.model == "builtin"
    chooses = model.config.image_model or (is_builtin and model.config.parts)
    tolerance = 0.02 if chooses else 2e-3 if is_builtin else 1e-4
    for found, chances in zip(outputs(model), expected, strict=True):
        assert found == pytest.approx(chances, abs=tolerance)
    scores = model.metrics["test"]
    assert scores["count"] == len(model.splits["train" if "estimate" in scores else "test"]) > 0


@pytest.mark.parametrize(
    ("index", "scores"),
    [
        ("v1.index", {"input 1": 0.9885, "input 2": 0.9473, "input 0": 0.9253}),
        ("v2.index", {"input 2": 0.9887, "input 1": 0.9879, "input 0": 0.9667}),
    ],
)
def test_a_saved_index_gives_what_it_gave(index, scores):
    (found,) = pointel.search(RUNS / index, spiral(40), top=3, precision="float32")
    assert [match.name for match in found.matches] == list(scores)
    assert {match.name: match.score for match in found.matches} == pytest.approx(scores, abs=2e-4)
