import numpy as np
import pytest
import torch
import trimesh
from helpers import cloud
from hypothesis import given
from hypothesis import strategies as st

from pointel import PointelError, Shape
from pointel.config import Preparation, PretrainSettings, TrainSettings
from pointel.data.preprocess import prepare
from pointel.data.transforms import augment_images, augment_points

UTM = np.array([431207.21, 5402318.46, 212.0])


def prepared(rows, faces=None, fields=None, up="z", **preparation):
    shape = Shape(np.asarray(rows, float), faces, fields or {}, up=up)
    return prepare(shape, Preparation(**{"points": 256} | preparation), "scan.ply")


@given(st.integers(2, 3000), st.integers(0, 99), st.sampled_from([0.001, 25.4]), st.booleans())
def test_row_order_position_and_units_do_not_matter(count, seed, unit, on_grid):
    points = cloud("ball", seed, count)
    if on_grid:  # as in CAD and voxel data, with duplicates and ties
        points = (points * 4).round() + np.eye(count, 3)
    expected = prepared(points)
    shuffled = np.random.default_rng(seed).permutation(points)
    assert np.array_equal(prepared(shuffled), expected)
    np.testing.assert_allclose(prepared(shuffled * unit), expected, atol=4e-5)
    np.testing.assert_allclose(prepared(shuffled + UTM), expected, atol=4e-5)


@pytest.mark.parametrize("count", [12, 256, 100_000])
def test_any_number_of_points_fills_the_unit_ball(count):
    result = prepared(cloud(count=count))
    distinct = np.unique(result, axis=0)
    assert result.shape == (256, 3) and result.dtype == np.float32
    assert len(distinct) == min(count, 256)
    np.testing.assert_allclose(distinct.mean(0), 0, atol=1e-4)
    assert np.linalg.norm(result, axis=1).max() == pytest.approx(1, abs=1e-4)


def test_repeated_and_missing_rows_change_nothing():
    points = cloud(count=400)
    messy = np.concatenate([points] * 20 + [[[np.nan, 0, 0], [0, np.inf, 0]]])
    assert np.array_equal(prepared(messy), prepared(points))


@pytest.mark.parametrize("up", ["x", "y", "z"])
def test_the_up_axis_becomes_z_without_mirroring(up):
    axis = "xyz".index(up)
    corner = np.roll([[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 9.0]], axis + 1, 1)
    for result in prepared(corner, up=up), prepare(Shape(corner), Preparation(up=up), ""):
        rows = np.unique(result, axis=0)
        origin = rows[np.abs(rows[:, :2] - np.median(rows[:, :2], 0)).sum(1) < 1e-3]
        edges = rows - origin[origin[:, 2].argmin()]
        edges = edges[np.linalg.norm(edges, axis=1).argsort()[1:]]
        assert edges[2, 2] > 1 and np.linalg.det(edges) > 0


def test_meshes_are_sampled_by_area():
    vertices = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [3, 0, 1], [0, 1, 1], [1e9, 0, 0]]
    result = prepared(vertices, np.array([[0, 1, 2], [3, 4, 5], [0, 0, 6]]), points=4096)
    upper = result[result[:, 2] > 0]
    assert len(upper) / 4096 == pytest.approx(0.75, abs=0.02)
    along = (upper[:, 0] - upper[:, 0].min()) / np.ptp(upper[:, 0])
    assert (along < 0.5).mean() == pytest.approx(0.75, abs=0.03)


def test_a_meshs_order_position_and_units_do_not_matter():
    mesh, random = trimesh.creation.capsule(), np.random.default_rng(0)
    order = random.permutation(len(mesh.vertices))
    faces = np.roll(random.permutation(order.argsort()[mesh.faces]), 1, 1)
    moved = prepared(mesh.vertices[order] * 25.4 + UTM, faces)
    np.testing.assert_allclose(moved, prepared(mesh.vertices, mesh.faces), atol=4e-5)


@pytest.mark.parametrize(
    ("points", "faces", "cause"),
    [
        (np.ones((9, 3)), None, "coincide"),
        (np.full((9, 3), np.nan), None, "no point with finite"),
        (np.empty((0, 3)), None, "no point with finite"),
        ([[0, 0, 0], [1, 0, 0], [2, 0, 0]], np.array([[0, 1, 2]]), "any area"),
        ([[-1e308, 0, 0], [1e308, 0, 0]], None, "too large"),
    ],
)
def test_what_is_no_shape_is_refused(points, faces, cause):
    with pytest.raises(PointelError, match=f"scan.ply: .*{cause}"):
        prepared(points, faces)


def test_chosen_inputs_follow_their_points():
    sphere = cloud(count=200) / np.linalg.norm(cloud(count=200), axis=1, keepdims=True)
    sphere = np.concatenate([sphere, -sphere])
    red = np.where(sphere[:, 1] > 0, 255, 0).astype(np.uint8)
    fields = dict(zip(["nx", "ny", "nz"], sphere.T), red=red, green=red * 0, blue=red * 0)
    inputs = "colour", "intensity", "normals", "size"
    result = prepared(
        sphere * 5, None, fields | {"intensity": red * 10.0}, "y", inputs=inputs, points=400
    )
    assert np.array_equal(result[:, 3], result[:, 2] > 0)
    np.testing.assert_allclose(np.sinh(result[:, 6]), result[:, 3] * 2550, rtol=1e-5)
    np.testing.assert_allclose(result[:, 7:10], result[:, :3], atol=1e-4)
    np.testing.assert_allclose(result[:, 10], np.log(5), atol=1e-6)


def test_a_mesh_supplies_its_own_normals_and_a_bare_cloud_cannot():
    ball = trimesh.creation.icosphere()
    result = prepared(ball.vertices, ball.faces, inputs=["normals"])
    assert (result[:, :3] * result[:, 3:]).sum(1).min() > 0.8
    with pytest.raises(PointelError, match=r"scan\.ply: has no normals"):
        prepared(ball.vertices, inputs=["normals"])


@pytest.mark.parametrize("rotate", ["none", "yaw", "any"])
def test_rotations_are_rigid_and_of_the_chosen_kind(rotate):
    torch.manual_seed(0)
    axes = torch.eye(3).expand(300, 3, 3) * torch.tensor([1.0, 2, 3])
    turned = augment_points(axes, TrainSettings(rotate=rotate, stretch=1, shift=0), Preparation())
    turned = torch.take_along_dim(turned, turned.norm(dim=2).argsort(1)[..., None], 1)
    torch.testing.assert_close(turned.det(), torch.full((300,), 6.0))
    stays = (turned.mean(0).diagonal() / torch.tensor([1, 2, 3])).round().tolist()
    assert stays == {"none": [1, 1, 1], "yaw": [0, 0, 1], "any": [0, 0, 0]}[rotate]


def test_normals_stay_normal_to_a_turned_and_stretched_surface():
    normal = torch.tensor([1.0, 2, 2]) / 3
    plane = torch.linalg.cross(torch.randn(4, 50, 3), normal.expand(4, 50, 3))
    batch = torch.cat([plane, normal.expand(4, 50, 3)], -1)
    settings = TrainSettings(rotate="any", stretch=2, scale=2)
    changed = augment_points(batch, settings, Preparation(inputs=["normals"]))
    assert (changed[..., :3].diff(dim=1) * changed[:, 1:, 3:]).sum(-1).abs().max() < 1e-4


@pytest.mark.parametrize("setting", ["crop", "point_dropout"])
def test_dropping_points_repeats_the_rest(setting):
    torch.manual_seed(0)
    still = {"rotate": "none", "scale": 1, "stretch": 1, "shift": 0, "jitter": 0}
    settings = PretrainSettings(**still | {"crop": 0, "point_dropout": 0, setting: 0.5})
    points = torch.randn(256, 3)
    changed = augment_points(points.expand(50, -1, -1), settings, Preparation())
    counts = [len(shape.unique(dim=0)) for shape in changed]
    assert 90 < min(counts) < 160 and max(counts) > 230
    assert torch.isin(changed, points).all()


def test_partial_scans_are_thinned_or_cropped_and_half_the_shapes_stay_whole():
    torch.manual_seed(0)
    settings = TrainSettings(partial=0.3, rotate="none", stretch=1, shift=0)
    points = torch.nn.functional.normalize(torch.randn(400, 3))
    changed = augment_points(points.expand(300, -1, -1), settings, Preparation())
    kept = torch.tensor([len(shape.unique(dim=0)) for shape in changed]) / 400
    is_lopsided = changed.mean(1).norm(dim=1) > 0.25
    assert (kept == 1).float().mean() == pytest.approx(0.49, abs=0.1)
    assert is_lopsided.sum() > 30 and ((kept < 0.3) & ~is_lopsided).sum() > 15


def test_images_are_flipped_half_the_time_and_normalised():
    torch.manual_seed(0)
    images = augment_images(torch.tensor([0.2, 0.6]).expand(200, 3, 2, 2))
    assert (images[:, 0, 0, 0] > images[:, 0, 0, 1]).float().mean() == pytest.approx(0.5, abs=0.1)
    assert images[:, 0].mean() == pytest.approx((0.4 - 0.485) / 0.229, abs=0.1)
