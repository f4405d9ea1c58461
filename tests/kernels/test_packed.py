"""Packed layers against torch's, and the networks that use them against their plain forms."""

import copy
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import timm
import torch
from torch.nn import functional as F

import pointel
from pointel.kernels import GELU, RELU, dispatch
from pointel.kernels.dense import int16, packed
from pointel.kernels.dense.attention import attend_to_self
from pointel.kernels.dense.packed import Chain, Linear, Norm
from pointel.models.base import pixels_at_once
from pointel.models.fused import optimize
from pointel.models.fused.base import Fused

MODES = {"int16": (int16.enabled, 1e-5, 1e-3), "int8": (packed.in_int8, 2e-3, 4e-2)}
SIZES = {"points": 100, "depth": 2, "dim": 64, "heads": 2, "groups": 21, "neighbours": 9}
CLOUDS = np.random.default_rng(0).normal(size=(3, 100, 3))
needs_kernels = pytest.mark.skipif(not dispatch.dense("winograd"), reason="needs an x86 CPU")


@pytest.fixture(autouse=True, params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    torch.manual_seed(0)
    with torch.no_grad():
        yield
    torch.set_num_threads(before)


def error(found, expected):
    found, expected = torch.as_tensor(found), torch.as_tensor(expected)
    return ((found - expected).norm() / expected.norm()).item()


def disturbed(module):
    """So that no bias is zero, and no norm does nothing."""
    for name, value in module.state_dict().items():
        if value.ndim == 1:
            value.uniform_(0.5, 1.5) if name.endswith("var") else value.add_(
                0.2 * value.new_empty(len(value)).normal_()
            )
    return module


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(1, 64, 64), (37, 192, 128), (70, 384, 1536)])
def test_a_chain_with_a_skip_path(mode, shape):
    (rows, dim, hidden), (context, least, most) = shape, MODES[mode]
    x, gain, shift = torch.randn(rows, dim) + 3, torch.randn(dim), torch.randn(dim)
    first, second = torch.nn.Linear(dim, hidden), torch.nn.Linear(hidden, dim)
    with context():
        layers = Linear(first.weight, first.bias, GELU), Linear(second.weight, second.bias)
        chain = Chain(Norm(gain, shift, 1e-5), *layers)
    expected = second(F.gelu(first(F.layer_norm(x, [dim], gain, shift))))
    found = chain(x.numpy(), add_to=np.ones((rows, dim), np.float32))
    assert least < error(found - 1, expected) < most


@pytest.mark.parametrize("channels", [1, 3, 16, 17, 40])
def test_a_chain_that_shifts_and_pools_each_patch(channels):
    x, weight, shifts = torch.randn(5, 7, channels), torch.randn(32, channels), torch.randn(5, 32)
    found = Chain(Linear(weight, None, RELU))(x.flatten(0, 1).numpy(), 7, shifts.numpy())
    assert error(found, (x @ weight.T + shifts[:, None]).relu().amax(1)) < 1e-3


@pytest.mark.parametrize("shape", [(3, 7, 2), (16, 3, 2), (32, 1, 2), (5, 5, 1), (24, 3, 3)])
@pytest.mark.parametrize("size", [(1, 1), (2, 9), (11, 8)])
def test_a_chain_convolves(shape, size):
    channels, side, stride = shape
    images, weight = torch.randn(3, channels, *size), torch.randn(16, channels, side, side)
    chain = Chain(Linear(weight.permute(0, 2, 3, 1).flatten(1), torch.zeros(16)))
    found = chain.over_windows(images.permute(0, 2, 3, 1).contiguous().numpy(), side, stride)
    assert (
        error(found, F.conv2d(images, weight, None, stride, side // 2).permute(0, 2, 3, 1)) < 1e-3
    )


@pytest.mark.parametrize("rectified", [False, True])
def test_int8_sums_do_not_overflow_where_rows_and_weights_are_alike(rectified):
    """Each row meets itself, where Cauchy-Schwarz is tight. A ReLU spares the transform."""
    signs = torch.randint(2, (24, 256)) * 2.0 - 1
    rows = torch.cat([torch.ones(4, 256), torch.eye(256)[:4] + torch.eye(256)[16:20], signs])
    x, weight = rows.abs() if rectified else rows, torch.cat([rows, -rows, rows.abs()])
    unchanged = [Linear(torch.eye(256), torch.zeros(256), RELU)] * rectified
    with packed.in_int8():
        found = Chain(*unchanged, Linear(weight, torch.zeros(96)))(x.numpy())
    lengths = x.norm(dim=1)[:, None] * weight.norm(dim=1)
    assert (
        (torch.from_numpy(found) - x @ weight.T).abs() / lengths
    ).max() < 0.1  # an overflow is 1 or more


def test_int8_keeps_its_digits_beside_an_outlier():
    x, weight = torch.randn(40, 512), torch.randn(64, 512)
    x[:, 7], weight[:, 7] = 100, 0
    with packed.in_int8():
        assert error(Chain(Linear(weight, torch.zeros(64)))(x.numpy()), x @ weight.T) < 0.08


@pytest.mark.parametrize("mode", MODES)
def test_rows_of_any_size_do_not_touch_each_other(mode):
    x, weight = (
        torch.randn(6, 128) * torch.tensor([0, 1e-12, 1, 1e12, 1, 1])[:, None],
        torch.randn(16, 128),
    )
    x[4, 5] = torch.nan
    with MODES[mode][0]():
        chain = Chain(Linear(weight, torch.zeros(16), RELU))
    together = chain(x.numpy())
    np.testing.assert_array_equal(together, np.vstack([chain(row[None].numpy()) for row in x]))
    assert np.isnan(together[4]).all() and not together[0].any()
    assert all(error(together[row], (x[row] @ weight.T).relu()) < 0.05 for row in (1, 2, 3, 5))
    with pytest.raises(RuntimeError, match="128 channels, not 64"):
        chain(np.zeros((1, 64), np.float32))


@pytest.mark.parametrize("tokens", [1, 5, 16, 50, 131])
def test_attention_over_any_number_of_tokens(tokens):
    qkv = torch.randn(2, tokens, 3, 3, 32)
    expected = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), scale=0.3)
    found = attend_to_self(qkv.view(2 * tokens, -1).numpy(), 2, 3, 0.3)
    assert error(found, expected.transpose(1, 2).reshape(found.shape)) < 1e-3


def vipformer(precision, **settings):
    model = pointel.create("vipformer-small", classes=3, precision=precision, **SIZES | settings)
    torch.manual_seed(0)
    disturbed(model.network)
    return model


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("settings", [{}, {"dim": 128}, {"cross_attention": False}])
def test_vipformer_keeps_its_function_whatever_the_batch(mode, settings):
    model = vipformer(mode, **settings)
    found, (_, least, most) = model.embed(CLOUDS), MODES[mode]
    assert model.network.encoder in packed._KNOWN
    assert least < error(found, vipformer("float32", **settings).embed(CLOUDS)) < most
    np.testing.assert_array_equal(model.embed(CLOUDS[1]), found[1:2])


def step(encoder):
    with torch.enable_grad():
        encoder(torch.randn(2, 100, 3)).sum().backward()
    torch.optim.AdamW(encoder.parameters(), 0.05, fused=True).step()


CHANGES = {
    "optimiser": step,
    "one value": lambda m: m.transformer[1].out.weight[3, 40].fill_(30),
    "a row through data": lambda m: m.transformer[1].out.weight.data[37].fill_(1),
    "a column in NumPy": lambda m: m.transformer[1].out.weight.detach().numpy()[:, 37].fill(3),
    "new memory": lambda m: setattr(m.position[2].weight, "data", m.position[2].weight.flip(0)),
    "a buffer": lambda m: m.embedding.local_norm.running_var.data.mul_(9),
    "a column of a wide matrix": lambda m: m.transformer[1].mlp[3].weight.data[:, 37].fill_(9),
    "a number": lambda m: setattr(m.transformer[1], "scale", 5.0),
    "a hook": lambda m: m.transformer[1].mlp[2].register_forward_hook(lambda *given: -given[2]),
    "a layer": lambda m: m.set_submodule("position.1", torch.nn.Tanh()),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_network_is_noticed(change):
    model = vipformer("int16", mlp_ratio=3)
    before = model.embed(CLOUDS)
    CHANGES[change](model.network.encoder)
    after = model.embed(CLOUDS)
    model.network.encoder.precision = "float32"
    assert error(after, model.embed(CLOUDS)) < 1e-3 < error(before, after) / 5


def test_a_change_is_noticed_in_a_model_made_in_inference_mode():
    with torch.inference_mode():
        model = vipformer("int16")
        before = model.embed(CLOUDS)
        CHANGES["one value"](model.network.encoder)
        assert error(model.embed(CLOUDS), before) > 0.01


def test_a_change_is_noticed_in_a_sync_batch_norm():
    model = vipformer("int16")
    torch.nn.SyncBatchNorm.convert_sync_batchnorm(model.network).double().float()
    before = model.embed(CLOUDS)
    CHANGES["a buffer"](model.network.encoder)
    assert error(model.embed(CLOUDS), before) > 0.005


VIT = {"img_size": 48, "embed_dim": 64, "depth": 2, "num_heads": 2}


@needs_kernels
@pytest.mark.parametrize(
    ("name", "settings", "is_packed"),
    [
        ("vit_tiny_patch16_224", VIT, True),
        ("vit_tiny_patch16_224", VIT | {"init_values": 0.5, "qkv_bias": False}, True),
        ("vit_tiny_patch16_224", VIT | {"qk_norm": True}, False),
        ("vit_tiny_patch16_224", VIT | {"act_layer": "gelu_tanh"}, False),
        ("resnet18", {"layers": (1, 1, 1, 1)}, True),
        ("resnet50", {"layers": (2, 1, 1, 1), "channels": (16, 16, 32, 32)}, True),
        ("resnet10t", {}, False),
        ("seresnet18", {"layers": (1, 1, 1, 1)}, False),
    ],
)
def test_timm_models_keep_their_function(name, settings, is_packed):
    plain = disturbed(timm.create_model(name, num_classes=0, **settings)).eval()
    fast, images = optimize(copy.deepcopy(plain)), torch.randn(3, 3, 48, 48)
    assert any(isinstance(part, Fused) for part in fast.modules()) == is_packed
    with int16.enabled():
        found = error(fast(images), plain(images))
    assert (1e-5 if is_packed else 0) <= found < 2e-3


@needs_kernels
def test_auto_is_int8_only_for_a_wide_model_that_is_not_training_or_segmenting(monkeypatch):
    monkeypatch.setattr(dispatch, "_cpu_has_amx", lambda: False)
    monkeypatch.setattr(dispatch, "cpu_has_bfloat16", lambda: True)

    def auto(name, task="classify", training=False):
        network = pointel.create(name, task, 3, depth=1).network
        return network.train(training).encoder.precision_on("cpu")

    assert (auto("vipformer-small"), auto("vipformer-tiny")) == ("int8", "int16")
    assert (
        auto("vipformer-small", training=True) == auto("vipformer-small", "segment") == "bfloat16"
    )
    monkeypatch.setattr(dispatch, "_cpu_has_amx", lambda: True)
    assert auto("vipformer-small") == "bfloat16"


def test_without_a_team_the_same_threads_serve_every_call(monkeypatch):
    """As on Windows."""
    model = vipformer("int8")
    expected = model.embed(CLOUDS)
    monkeypatch.setattr("pointel.utils.libgomp.start_team", None)
    monkeypatch.setattr("pointel.utils.libgomp.can_end_team", False)
    started, start = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda own: (started.append(own), start(own)))
    for _ in range(3):
        np.testing.assert_array_equal(model.embed(CLOUDS), expected)
    assert len(started) <= os.cpu_count()


def test_a_gpu_takes_as_many_images_as_its_free_memory_holds(monkeypatch):
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 0)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 0)
    images = []
    for gigabytes in 1, 4, 80:
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=gigabytes: (free << 30, 0))
        images.append(pixels_at_once(torch.device("cuda")) // 224**2)
    assert images == [14, 57, 160]


def test_int8_also_compiles_without_avx2(tmp_path):
    if torch.get_num_threads() > 1:
        pytest.skip("once is enough")
    script = (
        "import torch; from pointel.kernels.dense.packed import Chain, Linear, in_int8\n"
        "x, w = torch.randn(2, 16, 128)\n"
        "with in_int8(): y = Chain(Linear(w, torch.zeros(16)))(x.numpy())\n"
        "print(float((torch.from_numpy(y) - x @ w.T).norm() / (x @ w.T).norm()))"
    )
    generic = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert float(subprocess.check_output([sys.executable, "-c", script], env=generic)) < 0.03
