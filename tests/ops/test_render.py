import math

import torch
from torch.nn import functional as F

from pointel.ops.render import densified, render, view_rotations


def view(points, azimuth=0.0):
    rotation = view_rotations(torch.tensor([azimuth]), torch.zeros(1))
    return render(points[None], rotation, 32)[0, 0]


def patch(centre):
    return torch.tensor(centre) + (torch.rand(500, 3) - 0.5) * torch.tensor([0, 0.3, 0.3])


def test_view_rotations_are_proper():
    rotations = view_rotations(torch.rand(5) * 6, torch.rand(5))
    torch.testing.assert_close(rotations @ rotations.mT, torch.eye(3).expand(5, 3, 3))
    torch.testing.assert_close(rotations.det(), torch.ones(5))


def test_up_is_up_and_the_background_is_white():
    drawn = (view(patch([0, 0.5, 0.5])) < 1).nonzero()
    assert drawn[:, 0].max() < 16 < drawn[:, 1].min()


def test_the_nearer_surface_hides_the_farther_and_is_brighter():
    near, far = patch([0.6, 0, 0]), patch([-0.6, 0, 0])
    assert view(torch.cat([far, near]))[16, 16] == view(near)[16, 16] > view(far)[16, 16]
    assert view(far, math.pi)[16, 16] > view(near, math.pi)[16, 16]


def test_a_sampled_surface_has_no_holes():
    torch.manual_seed(0)
    assert (view(F.normalize(torch.randn(1024, 3), dim=1))[8:24, 8:24] < 1).all()


def test_a_repeated_cloud_is_densified_as_its_distinct_points_are():
    points = torch.rand(1, 40, 3, generator=torch.Generator().manual_seed(0))
    once, repeated = densified(points), densified(points.repeat(1, 3, 1))
    assert once.shape == (1, 49 * 40, 3) and repeated.equal(once.repeat(1, 3, 1))
    few = densified(points[:, :3].repeat(1, 6, 1))
    assert few.amin() >= points[:, :3].amin() - 1e-6 and few.amax() <= points[:, :3].amax() + 1e-6
