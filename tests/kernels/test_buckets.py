import numpy as np
import pytest
import torch

from pointel import ops
from pointel.kernels.cpu import fps_buckets
from pointel.ops.fps import plain_farthest_points


def with_outliers(normal):
    clusters = normal * 0.01 + np.arange(len(normal))[:, None] % 5
    clusters[7::97] = normal[7::97] * 1e6
    return clusters


CLOUDS = {
    "volume": lambda normal: normal,
    "surface": lambda normal: normal / np.linalg.norm(normal, axis=1, keepdims=True),
    "flat": lambda normal: normal * [1, 0, 1],
    "collinear": lambda normal: normal[:, :1] * [1, 2, -3],
    "ties and duplicates": lambda normal: (normal * 3).round(),
    "one point": lambda normal: np.ones_like(normal),
    "clusters and outliers": with_outliers,
    "far from the origin": lambda normal: normal + np.array([5e5, 5e6, 0]),
    "squares overflow": lambda normal: normal * 1e37,
    "squares underflow": lambda normal: normal * 1e-22,
}


def make(kind, count, seed=0):
    return CLOUDS[kind](np.random.default_rng(seed).normal(size=(count, 3))).astype(np.float32)


@pytest.mark.parametrize("kind", CLOUDS)
@pytest.mark.parametrize(("count", "wanted"), [(1, 1), (65, 65), (4099, 4099), (40_001, 400)])
def test_rows_are_those_of_brute_force(kind, count, wanted):
    cloud, rows = make(kind, count), np.empty(wanted, np.int64)
    fps_buckets.sample(cloud, rows)
    brute_force, _ = ops.patch_rows(torch.from_numpy(cloud)[None], wanted, 1)
    assert rows.tolist() == brute_force[0].tolist()


@pytest.mark.parametrize(("count", "is_pruned"), [(2048, False), (20_000, True)])
def test_only_large_clouds_are_pruned(monkeypatch, count, is_pruned):
    calls, sample = [], fps_buckets.sample
    monkeypatch.setattr(fps_buckets, "sample", lambda *given: calls.append(sample(*given)))
    points = torch.from_numpy(np.stack([make("surface", count, seed) for seed in range(3)]))
    assert ops.farthest_points(points, 300).equal(plain_farthest_points(points, 300))
    assert len(calls) == 3 * is_pruned
