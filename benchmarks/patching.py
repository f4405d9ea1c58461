"""Farthest-point centres with their neighbours, against torch-fps and fpsample."""

from functools import partial
from timeit import timeit

import fpsample
import numpy as np
import torch
import torch_fps
from scipy.spatial import cKDTree

from benchmarks import plain
from benchmarks.timing import in_turns, report
from pointel import ops

GROUPS, K, SHAPES = 128, 32, 32
SCAN_POINTS, SCAN_CENTRES = 1_000_000, 4096
HEIGHTS = 7, 8, 9, 10  # of fpsample's tree; lower and higher ones are slower


def centred(points, centre_rows, rows):
    centres = plain.index_points(points, centre_rows)
    return centres, plain.index_points(points, rows) - centres[:, :, None]


def with_baseline(points):
    rows = plain.farthest_points(points, GROUPS)
    return centred(points, rows, plain.nearest(plain.index_points(points, rows), points, K)[1])


def with_torch_fps(points):
    valid = torch.ones(points.shape[:2], dtype=torch.bool)
    rows = torch_fps.farthest_point_sampling_with_knn(points, valid, GROUPS, K, random_start=False)
    return centred(points, *rows)


def with_fpsample(points):
    clouds = points.numpy()
    centres = [fpsample.fps_sampling(cloud, GROUPS, start_idx=0) for cloud in clouds]
    rows = [cKDTree(cloud).query(cloud[some], K)[1] for cloud, some in zip(clouds, centres)]
    return centred(points, *(torch.from_numpy(np.array(r, np.int64)) for r in (centres, rows)))


def compare(count):
    points = torch.nn.functional.normalize(torch.randn(SHAPES, count, 3), dim=-1)
    calls = {
        "pointel": lambda: ops.patches(points, GROUPS, K),
        "torch-fps": lambda: with_torch_fps(points),
        "fpsample with cKDTree": lambda: with_fpsample(points),
        "baseline": lambda: with_baseline(points),
    }
    report(f"{GROUPS} patches of {K} from {count:,} points", in_turns(calls, SHAPES))


def scans():
    """A LiDAR's 64 beams meet the ground or a wall, so its density falls with distance."""
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(SCAN_POINTS, 3))
    around = np.linspace(0, 2 * np.pi, SCAN_POINTS, endpoint=False)
    up = np.resize(np.linspace(-0.43, 0.05, 64), SCAN_POINTS)
    beams = np.c_[np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)]
    to_wall = rng.uniform(10, 80, 200).repeat(SCAN_POINTS // 200)
    to_ground = 1.8 / np.maximum(-beams[:, 2], 1e-9)
    return {
        "a surface": normal / np.linalg.norm(normal, axis=1, keepdims=True),
        "a volume": rng.random((SCAN_POINTS, 3)),
        "a LiDAR sweep": beams * np.minimum(to_wall, to_ground)[:, None] + 0.02 * normal,
    }


def compare_sampling(kind, cloud, brute_force_too):
    cloud = np.ascontiguousarray(cloud, np.float32)
    points, valid = torch.from_numpy(cloud)[None], torch.ones(1, len(cloud), dtype=torch.bool)
    kdline = partial(fpsample.bucket_fps_kdline_sampling, cloud, SCAN_CENTRES, start_idx=0)
    height = min(HEIGHTS, key=lambda height: timeit(partial(kdline, height), number=1))
    calls = {
        "pointel": lambda: ops.farthest_points(points, SCAN_CENTRES),
        f"fpsample at height {height}": partial(kdline, height),
    }
    times = in_turns(calls, 1)
    if brute_force_too:
        sample = partial(torch_fps.farthest_point_sampling, random_start=False)
        times["torch-fps, once"] = 1000 * timeit(
            partial(sample, points, valid, SCAN_CENTRES), number=1
        )
    report(f"{SCAN_CENTRES:,} farthest of {SCAN_POINTS:,} points in {kind}", times)


def main():
    for count in 1024, 2048, 16384:
        compare(count)
    for place, (kind, cloud) in enumerate(scans().items()):
        compare_sampling(kind, cloud, place == 0)  # brute force takes seconds, on any cloud alike
