import numpy as np
import pytest
import torch
from helpers import TOY, cloud, same_weights, save

import pointel
from pointel import PointelError


@pytest.fixture(scope="module")
def model(trained):
    return pointel.load(trained, precision="float32")


def test_every_kind_of_input_gives_the_same_answer(model, tmp_path):
    points = cloud("rod", 60, 500)
    file = save(tmp_path / "rod.xyz", points)
    forms = [
        file,
        str(file),
        tmp_path,
        pointel.read(file),
        points,
        points[None],
        torch.tensor(points),
        [torch.tensor(points, requires_grad=True)],
    ]
    (expected,) = model.predict(points)
    assert expected.label == "rod" and sum(expected.probabilities.values()) == pytest.approx(1)
    for form in forms:
        assert [p.probabilities for p in model.predict(form)] == [expected.probabilities]
    assert model.embed([file, points, cloud()]).shape == (3, 32)
    assert model.predict([]) == [] and model.embed([]).shape == (0, 32)


def test_a_prediction_ignores_order_position_units_and_neighbours(model):
    points = cloud("disc", 61, 5000)
    moved = np.random.default_rng(0).permutation(points) * 0.3048 + [431207.2, 5402318.4, 212]
    alone, among = model.predict(points)[0], model.predict([cloud(), moved, cloud("rod")])[1]
    assert among.probabilities == pytest.approx(alone.probabilities, abs=1e-4)


def test_the_network_takes_prepared_points(model):
    prepared = model.prepare(cloud())
    assert prepared.shape == (1, 64, 3) and prepared.dtype == np.float32
    expected = model.network(torch.from_numpy(prepared)).softmax(1).max().item()
    assert model.predict(cloud())[0].probability == pytest.approx(expected)


def test_bad_inputs_raise_or_go_to_on_error(model, tmp_path):
    inputs = [cloud(), tmp_path / "absent.ply", np.zeros((4, 2)), None, cloud("rod")]
    with pytest.raises(PointelError, match=r"absent\.ply"):
        model.predict(inputs)
    failed = []
    assert [p.file for p in model.predict(inputs, lambda name, _: failed.append(name))] == [
        "input 0",
        "input 4",
    ]
    assert failed == [str(tmp_path / "absent.ply"), "input 2", "input 3"]


def test_a_loop_of_ones_own_then_save_and_load(tmp_path):
    model = pointel.create("vipformer-tiny", classes=["ball", "rod"], **TOY)
    clouds = [cloud(kind, seed) for seed in range(4) for kind in model.classes]
    points, labels = torch.from_numpy(model.prepare(clouds)), torch.tensor([0, 1] * 4)
    optimiser = torch.optim.SGD(model.network.train().parameters(), 0.1)
    for _ in range(60):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model.network(points), labels).backward()
        optimiser.step()
    assert [p.label for p in model.predict(clouds[:2])] == ["ball", "rod"]
    assert model.network.training
    model.save(tmp_path)
    assert same_weights(pointel.load(tmp_path), model)
    with pytest.raises(PointelError, match="finished run"):
        model.save(tmp_path)


@pytest.mark.parametrize("classes", [(), ["nut"], ["nut", "nut"], "nut"])
def test_a_classifier_needs_distinct_classes(classes):
    with pytest.raises(PointelError, match="two or more distinct"):
        pointel.create("vipformer-tiny", "classify", classes)
