"""Imbalance, calibration, clutter, and changed copies of test shapes."""

import numpy as np
import pytest
import torch
from helpers import TOY, cloud, json_lines, save
from torch.nn import functional as F

import pointel
from pointel.config import Preparation, TrainSettings
from pointel.data.preprocess import prepare
from pointel.data.transforms import augment_points
from pointel.evaluation.perturbed import perturbed
from pointel.io import Shape
from pointel.tasks.balance import class_weights
from pointel.tasks.calibration import calibration_error, fit_inverse_temperature


def test_calibration_error_by_hand():
    probability, is_right = np.array([0.9, 0.9, 0.9, 0.5, 1]), np.array([1, 1, 0, 1, 1], bool)
    assert calibration_error(probability, is_right) == pytest.approx((0.7 + 0.5) / 5)


@pytest.mark.parametrize("wanted", [0.5, 2.0])
def test_sharpness_recovers_a_temperature(wanted):
    torch.manual_seed(0)
    logits = 2 * torch.randn(8000, 6)
    logits[:, 5] = -1e4
    truth = torch.multinomial(logits.softmax(1), 1)[:, 0]
    assert fit_inverse_temperature(logits / wanted, truth)[0] == pytest.approx(wanted, rel=0.05)


def test_a_few_right_answers_do_not_justify_certainty():
    logits = 2.0 * F.one_hot(truth := torch.arange(8) % 2)
    assert (logits * fit_inverse_temperature(logits, truth)[0]).softmax(1).max() == pytest.approx(
        0.9, abs=1e-3
    )


def test_a_run_is_calibrated_in_its_weights(shapes, trained, tmp_path):
    model = pointel.load(trained)
    assert model.metrics["chosen"]["sharpness"] != 1
    files = [shapes / name for name in model.splits["val"]]
    truth = torch.tensor([model.classes.index(file.parent.name) for file in files])
    logits = model.network.head(torch.from_numpy(model.embed(files))).detach()
    assert fit_inverse_temperature(logits, truth)[0] == pytest.approx(1, abs=0.01)
    scores = pointel.evaluate(model, shapes)
    assert scores["calibration_error"] == pytest.approx(model.metrics["test"]["calibration_error"])


def test_class_weights():
    labels = np.array([0] * 16 + [1])
    assert class_weights(labels, 2, 0).tolist() == [1, 1]
    assert class_weights(labels, 2, 1) == pytest.approx(np.array([1, 4.25]) * 17 / 20.25)
    assert class_weights(np.array([0, 0, 0, 1]), 2, 1).tolist() == [1, 1]


def test_a_rare_class_is_learned(tmp_path):
    for seed in range(66):
        kind = "disc" if seed < 6 else "ball"
        save(tmp_path / f"data/{kind}/{seed}.npy", cloud(kind, seed))
    model = pointel.train(tmp_path / "data", tmp_path / "run", epochs=20, batch_size=16, **TOY)
    for kind in "disc", "ball":
        found = model.predict([cloud(kind, seed) for seed in range(100, 120)])
        assert sum(each.label == kind for each in found) >= 18


def test_clutter_is_unlabelled_and_the_scan_is_prepared_again():
    torch.manual_seed(0)
    ball = F.normalize(torch.randn(40, 200, 3), dim=2)
    batch = torch.cat([ball, torch.ones(40, 200, 1)], 2)
    settings = TrainSettings(clutter=0.5, rotate="none", stretch=1, shift=0)
    points, labels = augment_points(
        batch, settings, Preparation(points=200), renormalise=True
    ).split([3, 1], 2)
    shares = (labels == -1).float().mean((1, 2))
    assert set(labels.unique().tolist()) == {-1, 1} and 0.3 < shares.max() < 0.6
    assert 10 < (shares == 0).sum() < 30
    assert points.mean(1).abs().max() < 1e-5
    assert points.norm(dim=2).amax(1).tolist() == pytest.approx([1] * 40)
    for own, is_object in zip(points, labels[..., 0] == 1):  # what is labelled is still a sphere
        own = own[is_object]
        terms = F.pad(own, (0, 1), value=1)
        fit = torch.linalg.lstsq(terms, own.square().sum(1, True)).solution
        assert (terms @ fit - own.square().sum(1, True)).abs().max() < 1e-4


@pytest.mark.parametrize(
    ("kind", "distinct"),
    [("turned", 200), ("tumbled", 200), ("noisy", 200), ("cropped", 140), ("thinned", 50)],
)
def test_a_copy_is_what_preparing_the_changed_file_gives(kind, distinct):
    preparation, points = Preparation(points=256, inputs=("normals", "size")), cloud(count=200)
    points -= points.mean(0)
    normals = dict(zip(["nx", "ny", "nz"], points.T))
    stored = prepare(Shape(points, fields=normals), preparation, "")
    copy = perturbed(stored, kind, preparation, np.random.default_rng(0))
    assert copy.shape == stored.shape and len(np.unique(copy, axis=0)) == distinct
    radii = np.linalg.norm(copy[:, :3], axis=1)
    assert radii[0] == pytest.approx(1, abs=1e-3) and radii.argmax() == 0
    heights = [np.sort(each[:distinct, 2]) for each in (stored, copy)]
    assert np.allclose(*heights, atol=1e-3) == (kind == "turned")
    if kind in ("turned", "tumbled"):
        assert np.allclose(copy[:, 3:6] * radii[:, None], copy[:, :3], atol=1e-3)
        assert copy[0, 6] == pytest.approx(stored[0, 6], abs=1e-3)


@pytest.mark.parametrize("protocol", ["test", "linear"])
def test_eval_scores_copies(cli, shapes, trained, protocol):
    words = "eval", trained, shapes, "--protocol", protocol, "--perturb", "turned", "tumbled"
    (score,), (again,) = (json_lines(cli(*words, "--json")[1]) for _ in range(2))
    assert score == again and list(score["perturbed"]) == ["turned", "tumbled"]
    assert score["accuracy"] == pointel.evaluate(trained, shapes, protocol=protocol)["accuracy"]
    assert score["perturbed"]["turned"]["accuracy"] > score["perturbed"]["tumbled"]["accuracy"]
    assert "\ntumbled " in cli(*words)[1]
