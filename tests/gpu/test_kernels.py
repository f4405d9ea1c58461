"""Triton's kernels against the plain forms: on a GPU, or else in the interpreter."""

import os

import pytest
import torch
from torch.nn import functional as F

from pointel import ops
from pointel.kernels import dispatch
from pointel.kernels.triton import launch as cuda
from pointel.models.fused import optimize
from pointel.models.p2p import projection
from pointel.models.p2p.edge_conv import EdgeConvolution
from pointel.ops import scatter as gather
from pointel.ops.fps import plain_farthest_points
from pointel.ops.knn import squared_distance

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
pytestmark = [
    pytest.mark.skipif(not (INTERPRETED or torch.cuda.is_available()), reason="needs CUDA"),
    pytest.mark.parametrize("device", [DEVICE]),
]


def on_a_gpu(*cases):
    """Cases that would take the interpreter too long."""
    return [] if INTERPRETED else list(cases)


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """A test fails unless it reaches a kernel."""
    names, launch = [], cuda._launch
    if INTERPRETED:
        fits = lambda *tensors: cuda if tensors[0].dtype == torch.float32 else None  # noqa: E731
        monkeypatch.setattr(dispatch, "cuda", fits)
        monkeypatch.setattr(dispatch, "cpu", lambda *_: None)
        monkeypatch.setattr("pointel.ops.checks._has_readable_values", lambda _: False)
    else:
        assert cuda.can_launch(torch.empty(0, device=DEVICE).device)
    monkeypatch.setattr(cuda, "_launch", lambda *a, **k: names.append(a[0]) or launch(*a, **k))
    torch.manual_seed(0)
    yield
    assert names


def cloud(clouds, count, grid):
    """Strided. On a coarse grid there are many ties and duplicates."""
    points = torch.randn(clouds, count, 4)
    return (points if grid is None else (points * grid).round())[..., :3]


def in_order(queries, points, k):
    squared, rows = squared_distance(queries[:, :, None], points[:, None]).sort(stable=True)
    return squared[..., :k], rows[..., :k]


@pytest.mark.parametrize("grid", [None, 0, 1])
@pytest.mark.parametrize(
    ("count", "groups"),
    [(1, 1), (13, 13), (1025, 6), (9001, 5), *on_a_gpu((2048, 2048), (70_001, 512))],
)
def test_farthest_points(device, count, groups, grid):
    points = cloud(2, count, grid)
    found = ops.farthest_points(points.to(device), groups)
    assert found.cpu().equal(plain_farthest_points(points, groups))


@pytest.mark.parametrize("grid", [None, 1])
@pytest.mark.parametrize(
    ("asked", "count", "k"),
    [
        (1, 1, 1),
        (9, 7, 7),
        (3, 35, 35),
        (5, 1031, 6),
        *on_a_gpu((333, 4096, 32), (77, 9001, 1024), (33, 65_536, 1024), (5, 300_001, 33)),
    ],
)
def test_nearest(device, asked, count, k, grid):
    queries, points = cloud(2, asked, grid), cloud(2, count, grid)
    found = ops.nearest(queries.to(device), points.to(device), k)
    torch.testing.assert_close(
        found, in_order(queries, points, k), rtol=0, atol=0, check_device=False
    )


def test_nearest_in_columns_deeper_than_they_are_many(device):
    points = 5 + torch.rand(1, 66_001, 3)
    points[0, [65_999, 207, 65_743]] = 0  # all in one column
    rows = ops.nearest(points[:, 207:208].to(device), points.to(device), 4)[1]
    assert rows.cpu().equal(in_order(points[:, 207:208], points, 4)[1])


@pytest.mark.parametrize("grid", [None, 2])
def test_nearest_by_products(device, grid):
    points = cloud(1, 301, grid)
    squared, rows = ops.nearest(points[:, :9].to(device), points.to(device), 5, by_products=True)
    expected = in_order(points[:, :9], points, 5)
    torch.testing.assert_close(squared.cpu(), expected[0])
    assert rows.cpu().equal(expected[1]) and squared.min() >= 0


@pytest.mark.skipif(INTERPRETED, reason="the interpreter rounds a multiply-add twice")
@pytest.mark.parametrize("by_products", [False, True])
def test_near_ties_break_as_on_the_cpu(device, by_products):
    points = cloud(2, 4096, 4) / 7
    rows = ops.nearest(points.to(device), points.to(device), 32, by_products=by_products)[1]
    assert rows.cpu().equal(ops.nearest(points, points, 32, by_products=by_products)[1])


def test_patches_and_the_gradient_of_distances(device):
    points = cloud(2, 50, 1)
    centres, rows = ops.patch_rows(points.to(device), 5, 4)
    assert centres.cpu().equal(plain_farthest_points(points, 5))
    assert rows.cpu().equal(in_order(ops.index_points(points, centres.cpu()), points, 4)[1])
    agree(lambda x: ops.nearest(x[:, :5], x, 3)[0], device, cloud(1, 20, None))


def test_points_that_are_not_finite_give_rows_in_range(device):
    points = cloud(2, 9, None)
    points[0], points[1, 3], points[1, 5] = torch.nan, torch.inf, -torch.nan
    centres, rows = ops.patch_rows(points.to(device), 3, 9)
    assert 0 <= centres.min() <= centres.max() < 9
    assert (rows.sort().values.cpu() == torch.arange(9)).all()


def agree(operator, device, values, *indices):
    """In value and gradient, with the plain form that float64 takes."""
    results = []
    for where, dtype in (device, torch.float32), ("cpu", torch.float64):
        given = values.to(where, dtype, copy=True).requires_grad_()
        out = operator(given, *(index.to(where) for index in indices))
        out.backward(torch.arange(out.numel()).double().sin().view(out.shape).to(out))
        results.append([out.detach().cpu().double(), given.grad.cpu().double()])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def rows_of(items, each, k, span):
    return torch.randint(span, (items, each, k)) + span * torch.arange(items)[:, None, None]


@pytest.mark.parametrize("operator", [gather.gather_sum, gather.gather_max])
@pytest.mark.parametrize(
    ("each", "k", "width"), [(1, 1, 1), (11, 3, 64), (5, 4, 67), *on_a_gpu((4097, 32, 128))]
)
def test_gathering(device, operator, each, k, width):
    table = torch.randn(2 * (each + 2), width).round()  # so that maxima tie
    agree(operator, device, table, rows_of(2, each, k, each + 2))


@pytest.mark.parametrize("pooling", ["sum", "mean"])
@pytest.mark.parametrize(("views", "width"), [(1, 3), (3, 65)])
def test_scattering(device, pooling, views, width):
    values, index = torch.randn(2, 5, width), rows_of(2 * views, 5, 2, 6)
    agree(lambda v, i: gather.scatter(v, i, 12 * views + 1, pooling), device, values, index)


@pytest.mark.parametrize("pooling", ["sum", "mean"])
@pytest.mark.parametrize(("count", "size"), [(7, 6), *on_a_gpu((4096, 56))])
def test_the_canvas(device, pooling, count, size):
    features = torch.randn(1, count, 5)
    pixels = projection.pixels_of(torch.randn(2, count, 3), size, size)
    agree(lambda f, p: projection.project(f, p, size, pooling), device, features, pixels)


def test_the_edge_convolution(device):
    layer, x = optimize(EdgeConvolution(8, 16)), F.normalize(torch.randn(2, 9, 8), dim=-1)
    agree(lambda x, rows: layer.to(x)(x, rows), device, x, torch.randint(9, (2, 9, 3)))


@pytest.mark.skipif(
    not torch.cuda.is_available() or INTERPRETED or torch.cuda.mem_get_info()[0] < 12e9,
    reason="needs 12 GB on a GPU",
)
def test_offsets_past_int32(device):
    values, count = torch.randn(1, 1, 64, device=device), 2**25 + 3
    last = torch.full((1, 1, 1), count - 1, device=device)
    table = gather.scatter(values, last, count)
    assert table[-1].equal(values[0, 0]) and not table[:3].any()
    assert gather.gather_sum(table, last).equal(values)
    assert gather.gather_max(table, last).equal(values)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_gpu_that_is_not_the_current_one(device):
    points = cloud(2, 100, None)
    found = ops.farthest_points(points.to(f"{device}:1"), 9)
    assert found.cpu().equal(plain_farthest_points(points, 9))
