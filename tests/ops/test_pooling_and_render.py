import math

import pytest
import torch
from torch.nn import functional as F

from pointel.ops import pooling
from pointel.ops.render import densified, render, view_rotations


def outputs_and_gradients(function, patches, k, widths, low=False):
    torch.manual_seed(0)
    narrow, hidden, wide = widths
    shapes = (patches, k, narrow), (hidden, narrow), (patches, hidden), (wide, hidden)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    with torch.autocast("cpu", torch.bfloat16, enabled=low):
        output = function(*inputs)
    return output, *torch.autograd.grad(output, inputs, torch.randn(output.shape))


@pytest.mark.parametrize("size", [(1, 1, (3, 5, 2)), (7, 9, (3, 17, 11)), (150, 32, (16, 256, 40))])
def test_blockwise_pooling_equals_the_plain_form(size):
    ours = outputs_and_gradients(pooling.pooled_mlp, *size)
    for got, expected in zip(ours, outputs_and_gradients(pooling.plain_pooled_mlp, *size)):
        torch.testing.assert_close(got, expected, atol=2e-3, rtol=1e-4)


def test_pooling_in_bfloat16_stays_close():
    size = 40, 16, (16, 64, 32)
    low = outputs_and_gradients(pooling.pooled_mlp, *size, low=True)
    exact = outputs_and_gradients(pooling.plain_pooled_mlp, *size)
    cosines = [F.cosine_similarity(a.flatten(), b.flatten(), 0) for a, b in zip(low, exact)]
    assert cosines[0] > 0.9999 and not low[0].equal(exact[0])
    assert min(cosines) > 0.97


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
