import multiprocessing

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pointel import PointelError, ops
from pointel.kernels.cpu import parallel
from pointel.ops.fps import plain_farthest_points
from pointel.ops.knn import plain_nearest, squared_distance


@st.composite
def cases(draw):
    """Odd sizes; on a coarse grid there are many ties and duplicates."""
    count = draw(st.integers(1, 700))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 1000)))
    points = torch.randn(draw(st.integers(1, 3)), count, 3, generator=generator)
    if grid := draw(st.sampled_from([0, 0.01, 1, 4])):
        points = (points * grid).round()
    return points, draw(st.integers(1, min(count, 40))), draw(st.integers(1, count))


@given(cases())
def test_kernels_equal_the_plain_forms(case):
    points, groups, k = case
    centres, rows = ops.patch_rows(points, groups, k)
    assert centres.equal(plain_farthest_points(points, groups))
    assert centres.equal(ops.farthest_points(points, groups))
    queries = ops.index_points(points, centres)
    squared, nearest = ops.nearest(queries, points, k)
    assert squared.equal(plain_nearest(queries, points, k)[0])
    every = squared_distance(queries[:, :, None], points[:, None])
    assert nearest.equal(every.argsort(dim=-1, stable=True)[..., :k])
    assert rows.equal(nearest)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_worked_example(dtype):
    points = torch.tensor([[[0, 0, 0], [1, 0, 0], [10, 0, 0], [4, 0, 0]]], dtype=dtype)
    assert ops.farthest_points(points, 4).tolist() == [[0, 2, 3, 1]]
    squared, rows = ops.nearest(points[:, 3:], points, 3)
    assert (squared.tolist(), rows.tolist()) == ([[[0, 9, 16]]], [[[3, 1, 0]]])
    centres, patches = ops.patches(points, 2, 4)
    assert centres[..., 0].tolist() == [[0, 10]]
    assert patches[..., 0].tolist() == [[[0, 1, 4, 10], [0, -6, -9, -10]]]


def test_distances_carry_gradient():
    points = torch.tensor([[[0.0, 0, 0], [3, 0, 0]]], requires_grad=True)
    ops.nearest(torch.tensor([[[1.0, 0, 0]]]), points, 1)[0].sum().backward()
    assert points.grad[0, :, 0].tolist() == [-2, 0]


def test_other_devices_take_the_plain_form():
    centres, patches = ops.patches(torch.empty(2, 50, 3, device="meta"), 5, 7)
    assert (centres.shape, patches.shape) == ((2, 5, 3), (2, 5, 7, 3))


@pytest.mark.parametrize(
    ("points", "count", "cause"),
    [
        (torch.zeros(5, 3), 2, r"\[B, N, 3\]"),
        (torch.zeros(1, 5, 3), 6, "1 to the 5 points"),
        (torch.full((1, 5, 3), torch.nan), 2, "NaN"),
    ],
)
def test_bad_input(points, count, cause):
    with pytest.raises(PointelError, match=cause):
        ops.farthest_points(points, count)


def test_same_result_without_torchs_team(monkeypatch):
    points = torch.randn(5, 200, 3)
    expected = ops.farthest_points(points, 20)
    monkeypatch.setattr("pointel.utils.libgomp.start_team", None)
    assert ops.farthest_points(points, 20).equal(expected)


def test_a_failure_in_any_share_is_raised():
    with pytest.raises(ZeroDivisionError):
        parallel.parallel_for(lambda _, items: 1 / (4 - items.stop), 4)


def test_works_in_a_forked_child():
    points = torch.randn(4, 200, 3)
    expected = ops.farthest_points(points, 20).tolist()
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(
        target=lambda: results.put(ops.farthest_points(points, 20).tolist()), daemon=True
    )
    child.start()
    assert results.get(timeout=60) == expected
