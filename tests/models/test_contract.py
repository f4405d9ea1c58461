"""What every model promises."""

import numpy as np
import pytest
import torch
from backbones import CONVNEXT, RESNET, SMALL, VIT

import pointel
from pointel.models import model_spec

NAMES = [
    f"{family}:{image_model}" if image_model else family
    for family in pointel.list_models()
    for image_model in ([RESNET, VIT, CONVNEXT] if model_spec(family).image_model else [None])
]


def small(name, weights, **settings):
    family, _, image_model = name.partition(":")
    sizes = {"p2p": SMALL, "views": {"image_size": 32}}.get(family, {"points": 160})
    sizes = sizes | ({"weights": weights(image_model)} if image_model else {})
    return pointel.create(name, **{"classes": 3, "precision": "float32"} | sizes | settings)


@pytest.mark.parametrize("name", NAMES)
def test_encoder_contract(name, weights):
    model = small(name, weights)
    clouds = torch.randn(3, 300, 3).numpy()
    together = model.embed(clouds)
    assert (
        together.shape == (3, model.network.encoder.num_features) and together.dtype == np.float32
    )
    np.testing.assert_allclose(model.embed(clouds[1])[0], together[1], atol=2e-4)
    model.network.train()(torch.from_numpy(model.prepare(clouds))).square().sum().backward()
    trained = [value for value in model.network.parameters() if value.requires_grad]
    assert trained and all(value.grad.isfinite().all() for value in trained)


@pytest.mark.parametrize("name", [name for name in NAMES if model_spec(name).segmenter])
def test_segmenter_contract(name, weights):
    kinds = {"left": ["0", "1"], "right": ["1", "2"]}
    model = small(name, weights, task="segment", categories=kinds)
    points, category = (
        torch.from_numpy(model.prepare(torch.randn(3, 300, 3))),
        torch.tensor([0, 1, 0]),
    )
    together = model.network(points, category)
    assert together.shape == (*points.shape[:2], 3)
    torch.testing.assert_close(
        model.network(points[1:2], category[1:2])[0], together[1], atol=2e-4, rtol=0
    )
    chances = together.softmax(-1)
    assert not chances[0, :, 2].any() and not chances[1, :, 0].any()
    assert not model.network(points, 1 - category)[..., 1].allclose(together[..., 1])


@pytest.mark.parametrize("name", ["builtin", "vipformer-tiny", f"p2p:{RESNET}", f"views:{VIT}"])
def test_flat_collinear_and_tiny_clouds(name, weights):
    random = np.random.default_rng(0)
    masks = [(1, 1, 0), (0, 1, 1), (1, 0, 0), (0, 0, 1)]
    clouds = [random.normal(size=(50, 3)) * mask for mask in masks] + [np.eye(3)[:2], np.eye(3)]
    model = small(name, weights)
    assert np.isfinite(model.embed(clouds)).all()
    assert model.network.train()(torch.from_numpy(model.prepare(clouds))).isfinite().all()


@pytest.mark.parametrize(
    ("name", "task"),
    [
        (f"p2p:{RESNET}", "classify"),
        (f"p2p:{VIT}", "segment"),
        (f"views:{VIT}", "classify"),
        ("vipformer-tiny", "segment"),
    ],
)
def test_bfloat16_keeps_the_output_and_trains(name, task, weights):
    exact, low = (small(name, weights, task=task, precision=p) for p in ("float32", "bfloat16"))
    points = torch.from_numpy(exact.prepare(torch.randn(2, 200, 3)))
    outputs = [model.network(points) for model in (exact, low)]
    assert outputs[1].dtype == torch.float32
    assert 0 < (outputs[0] - outputs[1]).norm() < 0.05 * outputs[0].norm()
    low.network.train()(points).square().sum().backward()
    assert all(v.grad.isfinite().all() for v in low.network.head.parameters())
