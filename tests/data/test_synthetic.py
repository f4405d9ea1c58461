"""Generated shapes and their scans."""

import numpy as np
import pytest

from pointel.data.synthetic import scans, surfaces
from pointel.data.synthetic.assembly import Assembly
from pointel.data.synthetic.draw import Draw
from pointel.data.synthetic.shapes import BUILDERS, generate


def sampled(shape, count=4000):
    return shape.sample(count, np.random.default_rng(0))


@pytest.fixture(scope="module")
def ball():
    shape = Assembly()
    shape.limb([0, 0, 0], [0, 0, 0], 1, 1, shape.new_part())
    return np.column_stack(sampled(shape, 2048))


@pytest.mark.parametrize("builder", BUILDERS, ids=lambda builder: builder.__name__)
def test_variants_make_the_same_choices_and_give_distinct_finite_points(builder):
    for design in range(8):
        outcomes = []
        for variant in 0, 1:
            shape, draw = Assembly(), Draw(design, variant)
            builder(shape, draw)
            points, normals, _ = sampled(shape, 256)
            assert np.isfinite(points).all() and len(np.unique(points, axis=0)) > 128
            assert np.allclose(np.linalg.norm(normals, axis=1), 1, atol=1e-2)
            outcomes.append((shape.new_part(), draw.count(0, 10**9)))
        assert outcomes[0] == outcomes[1]


def test_a_shape_follows_from_its_numbers_and_lies_in_the_unit_ball():
    points = generate(3, 1).points
    assert points.shape == (2048, 3) and points.dtype == np.float32
    assert np.array_equal(points, generate(3, 1).points)
    assert not np.array_equal(points, generate(3, 0).points)
    assert np.abs(points.mean(0)).max() < 1e-5
    assert np.linalg.norm(points, axis=1).max() == pytest.approx(1)


def test_points_are_spread_by_area_with_the_surfaces_normals():
    shape = Assembly()
    shape.add(surfaces.block(1, 2, -3, 3))
    points, normals, _ = sampled(shape)
    on_face = np.isclose(np.abs(points), [1, 2, 3], atol=1e-5)
    assert on_face.mean(0) == pytest.approx(np.array([6, 3, 2]) / 11, abs=0.01)
    assert np.allclose(np.abs(normals), on_face, atol=1e-5)


def test_a_hole_takes_out_the_faces_and_adds_a_wall():
    shape = Assembly()
    shape.add(surfaces.block(1, 1, 0, 1))
    shape.drill([0.2, 0], 0.5, 0, 1)
    points, _, parts = sampled(shape)
    radii = np.hypot(points[:, 0] - 0.2, points[:, 1])
    assert radii.min() > 0.48 and radii[parts == 2].max() < 0.501


def test_limbs_leave_no_points_inside_one_another():
    shape = Assembly()
    shape.limb([-1, 0, 0], [1, 0, 0], 0.3, 0.3, shape.new_part())
    shape.limb([0, -1, 0], [0, 1, 0], 0.3, 0.3, shape.new_part())
    points = sampled(shape).points
    assert np.linalg.norm(points[np.abs(points[:, 0]) < 1, 1:], axis=1).min() > 0.28


def test_a_scanner_sees_the_near_side_on_rings(ball):
    random = np.random.default_rng(0)
    seen = scans.visible(ball, np.pi / 2, random)
    assert seen[ball[:, 2] > 0.5].mean() > 0.95 and seen[ball[:, 2] < -0.3].mean() < 0.1
    assert len(np.unique(scans.ringed(ball, random)[:, 2])) <= 25


def test_scans_come_out_as_prepared_clouds_and_leave_the_shape_alone(ball):
    random, before, distinct = np.random.default_rng(0), ball.copy(), []
    for _ in range(100):
        points = scans.posed(scans.degraded(ball, random), 1024, random)[:, :3]
        radii = np.linalg.norm(points, axis=1)
        assert points.shape == (1024, 3) and radii[0] == pytest.approx(1) == radii.max()
        distinct.append(len(np.unique(points, axis=0)))
    assert min(distinct) < 100 and max(distinct) == 1024
    assert np.array_equal(ball, before)


def test_normals_turn_with_the_points(ball):
    random = np.random.default_rng(0)
    for _ in range(20):
        cloud = scans.posed(ball, 1024, random)
        assert (cloud[:, :3] * cloud[:, 3:6]).sum(1).min() > 0.8
