import numpy as np
import pytest
import trimesh

from pointel.ops.triangles import TriangleTree


@pytest.mark.parametrize("kernels", ["1", "0"])
def test_distances_are_exact(kernels, monkeypatch):
    monkeypatch.setenv("POINTEL_KERNELS", kernels)
    random = np.random.default_rng(0)
    corners = random.normal(size=(70, 1, 3)) + random.normal(size=(70, 3, 3)) * 0.4
    normals = trimesh.triangles.normals(corners)[0]
    points, facing = random.normal(size=(2, 40, 3))
    facing /= np.linalg.norm(facing, axis=1, keepdims=True)
    closest = [trimesh.triangles.closest_point(corners, np.tile(p, (70, 1))) for p in points]
    distances = np.linalg.norm(points[:, None] - closest, axis=2)
    tree = TriangleTree(corners, normals)
    for min_cosine in 0, 0.8:
        allowed = np.where(np.abs(facing @ normals.T) >= min_cosine, distances, np.inf)
        offsets, faces = tree.query(points, facing, min_cosine)
        assert np.linalg.norm(offsets, axis=1) == pytest.approx(allowed.min(1))
        assert (faces == allowed.argmin(1)).all()
    assert np.isinf(tree.query(points, facing, 2)[0]).all()
    segment = TriangleTree(np.array([[[0.0, 0, 0], [2, 0, 0], [2, 0, 0]]]), np.zeros((1, 3)))
    assert segment.query(np.array([[1.0, 3, 0], [5, 0, 0]]))[0].tolist() == [[0, 3, 0], [3, 0, 0]]
