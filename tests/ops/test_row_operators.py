"""Each kernel against its plain form, which float64 takes."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree
from torch.nn import functional as F

from pointel import ops
from pointel.ops.closest import closest
from pointel.ops.convolution import Pixels, convolve, convolve_rows
from pointel.ops.gather import gather_max, gather_sum, scatter
from pointel.ops.rows import moments, rectify


def assert_alike(fast, plain, *tensors):
    """In value and in gradient."""
    results = []
    for function, dtype in (fast, torch.float32), (plain, torch.float64):
        given = [tensor.to(dtype).requires_grad_() for tensor in tensors]
        out = function(*given)
        direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).to(dtype)
        results.append([out, *torch.autograd.grad(out, given, direction)])
    for a, b in zip(*results):
        assert (a - b).abs().max() <= 2e-5 * b.abs().max() + 1e-6


@given(st.integers(1, 3), st.integers(1, 30), st.integers(1, 30), *[st.sampled_from([16, 48])] * 2)
def test_convolution(count, height, width, inputs, outputs):
    torch.manual_seed(0)
    images, weight = torch.randn(count, inputs, height, width), torch.randn(outputs, inputs, 3, 3)
    assert_alike(convolve, lambda x, w: F.conv2d(x, w, padding=1), images, weight)


def test_convolution_of_some_pixels():
    torch.manual_seed(0)
    stored = torch.rand(2, 21, 18) < 0.1
    count = int(stored.sum())
    rows = torch.full(stored.shape, -1).masked_scatter(stored, torch.randperm(count))

    def plain(x, weight):
        images = (x[rows] * stored[..., None]).permute(0, 3, 1, 2)
        out = F.conv2d(images, weight, padding=1).permute(0, 2, 3, 1)
        return x.new_zeros(len(x), 32).index_put((rows[stored],), out[stored])

    x, weight = torch.randn(count + 2, 16), torch.randn(32, 16, 3, 3)
    assert_alike(lambda x, w: convolve_rows(x, w, Pixels.of(rows, count)), plain, x, weight)


@pytest.mark.parametrize("gather", [gather_sum, gather_max])
def test_gathering(gather):
    torch.manual_seed(0)
    index = torch.randint(20, (3, 11, 5)) + 20 * torch.arange(3)[:, None, None]
    assert_alike(*[lambda table: gather(table, index)] * 2, torch.randn(60, 32))


@pytest.mark.parametrize("pooling", ["sum", "mean", "max"])
def test_scattering(pooling):
    values = torch.tensor([[[-1.0], [-4.0]]]).expand(-1, -1, 16)
    table = scatter(values, torch.tensor([[[0, 1], [1, 3]]]), 4, pooling)
    shared = {"sum": -5, "mean": -2.5, "max": -1}[pooling]
    assert table[:, 7].tolist() == [-1, shared, 0, -4]
    torch.manual_seed(0)
    index = torch.randint(9, (6, 7, 2)) + 9 * torch.arange(6)[:, None, None]
    assert_alike(*[lambda v: scatter(v, index, 54, pooling)] * 2, torch.randn(2, 7, 16))


@pytest.mark.parametrize("count", [1, 64, 333])
def test_moments_and_rectifying(count):
    torch.manual_seed(0)
    (rows, skip), (scale, shift, less) = torch.randn(2, count, 32), torch.randn(3, 32)
    assert_alike(moments, moments, rows)
    assert_alike(rectify, rectify, rows, scale, shift, skip, less)
    assert_alike(rectify, rectify, rows, scale, shift)


def test_neighbours_by_products():
    points = torch.randn(2, 300, 3, generator=torch.Generator().manual_seed(0))
    exact = ops.nearest(points, points, 8)[0]
    for given_points in points, points.double():
        squared, _ = ops.nearest(given_points, given_points, 8, by_products=True)
        torch.testing.assert_close(squared.float(), exact, atol=1e-5, rtol=0)


@given(
    st.integers(1, 30_000),
    st.integers(1, 400),
    st.sampled_from([(1, 1, 1), (500, 300, 0), (0, 1e-6, 0)]),
    st.sampled_from([0, 5e6]),
)
def test_closest_is_exact(count, anchor_count, extent, offset):
    random = np.random.default_rng(count)
    points = random.standard_t(3, (count, 3)) * extent + offset
    anchors = random.normal(size=(anchor_count, 3)) * extent + offset
    found = np.linalg.norm(points - anchors[closest(points, anchors)], axis=1)
    np.testing.assert_allclose(found, cKDTree(anchors).query(points)[0], rtol=1e-6, atol=1e-12)


def test_closest_marks_rows_that_are_not_finite():
    points = np.array([[0, 0, np.nan], [0.9, 0, 0], [np.inf, 0, 0], [0, 0, 1e300]])
    assert closest(points, np.array([[0.0, 0, 0], [1, 0, 0]])).tolist() == [-1, 1, -1, 0]
