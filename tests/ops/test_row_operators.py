"""Each kernel against its plain form, which float64 takes."""

import numpy as np
import pytest
import torch
from forms import assert_alike
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import cKDTree

from pointel import ops
from pointel.ops.closest import closest, plain_closest
from pointel.ops.scatter import gather_max, gather_sum, scatter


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


@pytest.mark.parametrize("form", [closest, plain_closest])
def test_closest_marks_rows_that_are_not_finite(form):
    points = np.array([[0, 0, np.nan], [0.9, 0, 0], [np.inf, 0, 0], [0, 0, 1e300]])
    assert form(points, np.array([[0.0, 0, 0], [1, 0, 0]])).tolist() == [-1, 1, -1, 0]
