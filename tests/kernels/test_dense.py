"""Each dense kernel against its plain form."""

import pytest
import torch
from forms import assert_alike
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from pointel.kernels.dense import pooling
from pointel.kernels.dense.batchnorm import moments, rectify
from pointel.kernels.dense.convolution import Pixels, convolve, convolve_rows


@pytest.fixture(autouse=True, scope="module")
def on_any_cpu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pointel.kernels.dispatch.cpu_kind", lambda: "AVX2")
        yield


@given(st.integers(1, 3), st.integers(1, 30), st.integers(1, 30), *[st.sampled_from([16, 48])] * 2)
def test_convolution(count, height, width, inputs, outputs):
    torch.manual_seed(0)
    images, weight = torch.randn(count, inputs, height, width), torch.randn(outputs, inputs, 3, 3)
    assert_alike(convolve, lambda x, w: F.conv2d(x, w, padding=1), images, weight)


def test_convolution_of_some_pixels():
    torch.manual_seed(0)
    stored = torch.rand(2, 21, 18) < 0.1
    count = int(stored.sum())
    rows = torch.full(stored.shape, -1).masked_scatter(stored, torch.randperm(count))

    def plain(x, weight):
        images = (x[rows] * stored[..., None]).permute(0, 3, 1, 2)
        out = F.conv2d(images, weight, padding=1).permute(0, 2, 3, 1)
        return x.new_zeros(len(x), 32).index_put((rows[stored],), out[stored])

    x, weight = torch.randn(count + 2, 16), torch.randn(32, 16, 3, 3)
    assert_alike(lambda x, w: convolve_rows(x, w, Pixels.of(rows, count)), plain, x, weight)


@pytest.mark.parametrize("count", [1, 64, 333])
def test_moments_and_rectifying(count):
    torch.manual_seed(0)
    (rows, skip), (scale, shift, less) = torch.randn(2, count, 32), torch.randn(3, 32)
    assert_alike(moments, moments, rows)
    assert_alike(rectify, rectify, rows, scale, shift, skip, less)
    assert_alike(rectify, rectify, rows, scale, shift)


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
