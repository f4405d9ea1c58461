"""The prompt's plain and fused forms compute what the baseline does."""

import math

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from benchmarks import plain
from pointel.models.fused import optimize
from pointel.models.p2p.config import P2PConfig
from pointel.models.p2p.edge_conv import EdgeConvolution
from pointel.models.p2p.projection import footprint, pixels_of, random_views, view_grid
from pointel.models.p2p.prompt import Prompt


@pytest.fixture(params=[lambda module: module, optimize], ids=["plain", "fused"])
def form(request):
    return request.param


def test_golden_prompt(golden, form):
    stored = load_file(golden / "prompt.safetensors")
    prompt = form(Prompt(P2PConfig())).eval()
    prompt.load_state_dict({k[8:]: v for k, v in stored.items() if k.startswith("weights.")})
    image = prompt(stored["points"], stored["posed"])
    torch.testing.assert_close(image, stored["image"], atol=1e-4, rtol=0)


def test_parameter_count():
    assert sum(p.numel() for p in Prompt(P2PConfig()).parameters()) / 1e6 == pytest.approx(
        0.084, abs=5e-4
    )


def disturbed(module):
    """Every norm gets scales of either sign."""
    torch.manual_seed(0)
    for value in module.parameters():
        if value.ndim == 1:
            value.data.normal_()
    return module


def assert_same_step(ours, theirs, points, posed):
    dtype = next(theirs.parameters()).dtype
    images = ours(points, posed), theirs(points.to(dtype), posed).float()
    torch.testing.assert_close(*images, atol=2e-4, rtol=0)
    direction = torch.randn_like(images[0])
    for image in images:
        image.backward(direction)
    for (name, a), b in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        # Rounding can flip one ReLU, which moves a small gradient by about 1%.
        assert (a.grad - b.grad).norm() < 2e-2 * b.grad.norm() + 1e-3, name
    torch.testing.assert_close(
        ours.state_dict(), theirs.state_dict(), check_dtype=False, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("size", [40, 54])
def test_a_step_equals_the_baselines(size, training, form):
    torch.manual_seed(0)
    baseline = disturbed(plain.Prompt(size)).train(training)
    ours = form(Prompt(P2PConfig(image_size=size))).train(training)
    ours.load_state_dict(baseline.state_dict())
    points = torch.randn(3, 90, 3) * torch.tensor([0.5, 0.2, 0.3]) + 0.3
    assert_same_step(ours, baseline, points, points @ random_views(3, 1.5, "cpu").mT)


def test_an_edge_convolution_far_from_the_origin():
    layer, x = optimize(disturbed(EdgeConvolution(16, 32))), torch.randn(2, 30, 16) + 50
    index = torch.randint(30, (2, 30, 7))
    own = x[:, :, None].expand(-1, -1, 7, -1)
    edges = torch.cat([plain.index_points(x, index) - own, own], -1).permute(0, 3, 1, 2)
    expected = F.leaky_relu(layer[1](layer[0](edges)), 0.2).amax(-1).mT
    found = layer(x, index)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_the_grid_is_the_baselines():
    phis = torch.linspace(-0.4 * math.pi, -0.2 * math.pi, 4).tolist()
    expected = [plain.view_rotation(math.tau * i / 10, phi) for phi in phis for i in range(10)]
    torch.testing.assert_close(view_grid(10, 4), torch.stack(expected))


@pytest.mark.parametrize(("image", "shape"), [(16, 16), (17, 17), (224, 192), (33, 20), (32, 21)])
@pytest.mark.parametrize("extent", [(1, 1, 1), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1e-20,) * 3])
def test_every_footprint_lies_within_the_object(image, shape, extent):
    torch.manual_seed(0)
    pixels = footprint(pixels_of(torch.randn(1, 50, 3) * torch.tensor(extent), image, shape), image)
    margin = (image - shape) // 2
    for along in pixels // image, pixels % image:
        assert margin <= along.min() and along.max() < margin + shape


@pytest.mark.parametrize("pooling", ["sum", "max"])
@pytest.mark.parametrize("at_once", [1, 3, 16])
def test_many_views_equal_one_at_a_time(pooling, at_once, monkeypatch):
    monkeypatch.setattr("pointel.models.fused.prompt._PIXELS_PER_THREAD", at_once * 30 * 30)
    prompt = disturbed(Prompt(P2PConfig(image_size=30, pooling=pooling, prompt_width=16))).eval()
    optimize(prompt)
    points, grid = torch.rand(5, 60, 3), view_grid(4, 2)
    pixels = prompt.pixels((points[:, None] @ grid.mT).flatten(0, 1))
    together = prompt.paint(features := prompt.geometry(points), pixels)
    for view, (image, own) in enumerate(zip(together, pixels % 900)):
        alone = prompt.paint(features[view // 8, None], own[None])[0]
        torch.testing.assert_close(image, alone, atol=1e-4, rtol=0)
