import copy
import os
import subprocess
import sys

import pytest
import torch
from torch.nn import functional as F

import pointel
from pointel.kernels.dense import int16
from pointel.kernels.dense.attention import attend
from pointel.kernels.dense.gelu import gelu


@pytest.fixture(autouse=True, params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def errors(fast, plain, *inputs):
    """Of the output and each gradient, beside its size."""
    results = []
    for form in plain, fast:
        given = [value.detach().requires_grad_() for value in inputs]
        with int16.enabled(form is fast):
            out = form(*given)
        probe = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
        results.append([out, *torch.autograd.grad(out, given, probe)])
    return [((a - b).norm() / a.norm()).item() for a, b in zip(*results)]


@pytest.mark.parametrize("shape", [(1, 32, 32), (5, 48, 96), (67, 256, 32), (777, 64, 144)])
@pytest.mark.parametrize("transposed", [False, True])
def test_linear_and_its_gradients(shape, transposed):
    rows, inputs, outputs = shape
    weight = torch.randn(inputs, outputs).T if transposed else torch.randn(outputs, inputs)
    found = errors(int16.linear, F.linear, torch.randn(rows, inputs), weight, torch.randn(outputs))
    assert found[0] > 1e-6, "the kernel was not used"
    assert max(found) < 4e-4


def test_rows_of_any_size_neither_overflow_nor_touch_each_other():
    sizes = torch.tensor([0, 1e-12, 1, -1e12])[:, None]
    x = torch.cat([sizes * torch.ones(4096), sizes * torch.eye(4096)[:1], torch.randn(3, 4096)])
    x[-1, 5], weight = torch.nan, torch.ones(32, 4096)
    with int16.enabled():
        together = int16.linear(x, weight)
        alone = torch.cat([int16.linear(row[None], weight) for row in x])
        assert int16.linear(x[:0], weight).shape == (0, 32)
    torch.testing.assert_close(together[:8], F.linear(x, weight)[:8], rtol=1e-3, atol=0)
    torch.testing.assert_close(together, alone, rtol=0, atol=0, equal_nan=True)
    assert together[-1].isnan().all() and together[:-1].isfinite().all()


def test_other_sizes_and_the_mode_off_are_float32():
    x, weight = torch.randn(9, 64), torch.randn(64, 64)
    assert torch.equal(int16.linear(x, weight), F.linear(x, weight))
    with int16.enabled():
        assert torch.equal(int16.linear(x, weight[:40]), F.linear(x, weight[:40]))
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            int16.linear(x, weight[:, :32])


@pytest.mark.parametrize("shape", [(1, 32, 32), (48, 48, 32), (131, 80, 48), (70, 32, 96)])
def test_attention_and_its_gradients(shape):
    queries, keys, width = shape
    query = torch.randn(2, queries, 3, width).transpose(1, 2)
    key, value = torch.randn(2, keys, 2, 3, width).permute(2, 0, 3, 1, 4)

    def form(*parts):
        return attend(*parts, 0.2)

    found = errors(form, lambda *parts: form(*parts), query, key, value)
    assert found[0] > 1e-6 and max(found) < 5e-4
    with int16.enabled():
        assert torch.equal(form(query, key, value), form(query.requires_grad_(), key, value))


def test_gelu_is_exact_to_float32():
    x = torch.cat([torch.linspace(-12, 12, 4092), torch.tensor([-1e4, 1e4, 0, torch.nan])])
    x.requires_grad_()
    ours, theirs = ((y := form(x), *torch.autograd.grad(y.sum(), x)) for form in (gelu, F.gelu))
    torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=2e-6, equal_nan=True)


@pytest.mark.parametrize("task", ["classify", "segment"])
def test_a_network_keeps_its_function(task):
    sizes = {"depth": 2, "dim": 64, "heads": 2, "groups": 32, "patch_width": 32, "head_width": 128}
    fast = pointel.create("vipformer-small", task, 4, points=64, precision="int16", **sizes).network
    plain = copy.deepcopy(fast)
    plain.encoder.precision = "float32"
    points, outputs, gradients = torch.randn(6, 64, 3), [], []
    for network in plain, fast:
        outputs.append(network.train()(points))
        outputs[-1].square().sum().backward()
        gradients.append(torch.cat([value.grad.flatten() for value in network.parameters()]))
    assert 0 < (outputs[0] - outputs[1]).norm() / outputs[0].norm() < 3e-3
    assert F.cosine_similarity(*gradients, 0) > 0.99


def test_the_products_also_compile_without_avx2(tmp_path):
    if torch.get_num_threads() > 1:
        pytest.skip("once is enough")
    script = (
        "import numpy as np; from pointel.kernels.cpu import gemm_int16 as k\n"
        "a, b = np.random.default_rng(0).normal(size=(2, 9, 16)).astype('f')\n"
        "out = np.zeros((1, 16, 16), 'f')\n"
        "k.outer((0, 1, 0, 1, 1, 1), (a, b, out))\n"
        "print(abs(out - a.T @ b).max())"
    )
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert float(subprocess.check_output([sys.executable, "-c", script], env=generic)) < 2e-3


def test_a_pool_stands_in_where_torch_has_no_team(monkeypatch):
    x, weight = torch.randn(99, 32), torch.randn(32, 32)
    with int16.enabled():
        expected = int16.linear(x, weight)
        monkeypatch.setattr("pointel.utils.libgomp.start_team", None)
        assert torch.equal(int16.linear(x, weight), expected)
