"""A fused network computes what the plain one does, and the plain one is ordinary torch."""

import copy

import pytest
import torch
from backbones import RESNET, SMALL, VIT
from torch import nn
from torch.utils.checkpoint import checkpoint

import pointel
from pointel.models.fused import FUSED_FORMS, optimize

VIPFORMER = {"points": 64, "dim": 32, "depth": 3, "groups": 16, "neighbours": 8, "patch_width": 16}
PARTS = {"task": "segment", "head_width": 32, "categories": {"a": ["0", "1"], "b": ["1", "2"]}}
NETWORKS = {
    "self-attention": ("vipformer-tiny", VIPFORMER),
    "cross-attention": ("vipformer-small", VIPFORMER),
    "image branch": ("vipformer-small", VIPFORMER | {"task": "pretrain", "image_size": 24}),
    "part head": ("vipformer-tiny", VIPFORMER | PARTS),
    "p2p, sum": (f"p2p:{RESNET}", SMALL),
    "p2p, mean": (f"p2p:{VIT}", SMALL | {"pooling": "mean", "object_size": 24}),
    "p2p, max, parts": (f"p2p:{RESNET}", SMALL | PARTS | {"pooling": "max"}),
}


@pytest.fixture
def plain_network(weights, monkeypatch):
    """A function from a case to its network and inputs, built with the kernels off."""

    def build(case, precision="float32"):
        name, settings = NETWORKS[case]
        if image_model := name.partition(":")[2]:
            settings = settings | {"weights": weights(image_model)}
        if settings.get("task") != "pretrain":
            settings = settings | {"classes": 3}
        monkeypatch.setenv("POINTEL_KERNELS", "0")
        model = pointel.create(name, precision=precision, device="cpu", **settings)
        torch.manual_seed(0)
        if case == "image branch":
            return model.network.image, [torch.randn(8, 3, 24, 24)]
        points = torch.from_numpy(model.prepare(torch.randn(8, 200, 3) * torch.rand(8, 1, 3)))
        return model.network, [points, torch.arange(8) % 2][: 1 + ("categories" in settings)]

    return build


def step(network, inputs, call=lambda network, *inputs: network(*inputs)):
    torch.manual_seed(1)
    output = call(network, *inputs)
    output.backward(torch.randn_like(output))
    return output, {k: v.grad for k, v in network.named_parameters() if v.grad is not None}


def assert_same_step(found, expected):
    torch.testing.assert_close(found[0], expected[0], atol=2e-3, rtol=1e-3)
    assert found[1].keys() == expected[1].keys()
    largest = max(gradient.norm() for gradient in expected[1].values())
    for name, gradient in expected[1].items():
        assert (found[1][name] - gradient).norm() < 2e-2 * gradient.norm() + 1e-4 * largest, name


@pytest.mark.parametrize("cpu", ["AVX2", "never measured"])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("case", NETWORKS)
def test_fused_equals_plain(case, training, cpu, plain_network, monkeypatch):
    """In outputs, gradients and BatchNorm statistics, with the norms' scales of either sign."""
    plain, inputs = plain_network(case)
    for name, value in plain.train(training).named_parameters():
        if value.ndim == 1 and "backbone" not in name:
            value.data.normal_(0, 0.5)
    fused, expected = copy.deepcopy(plain), step(plain, inputs)
    monkeypatch.delenv("POINTEL_KERNELS")
    monkeypatch.setattr("pointel.kernels.dispatch.cpu_kind", lambda: cpu)
    swapped = [part for part in optimize(fused).modules() if type(part) in FUSED_FORMS.values()]
    assert swapped and all(part.may_skip_layers() for part in swapped)
    assert_same_step(step(fused, inputs), expected)
    torch.testing.assert_close(fused.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-3)


def layers_called(network, inputs):
    """Hooks every layer with weights that a forward pass needs."""
    used = step(network, inputs)[1]
    wanted = {name.rpartition(".")[0] for name in used if name.endswith("weight")}
    called = set()
    for name in wanted:
        network.get_submodule(name).register_forward_hook(lambda *_, name=name: called.add(name))
    network(*inputs)
    return called, wanted


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("case", NETWORKS)
def test_hooks_fire_on_every_layer(case, fused, plain_network, monkeypatch):
    network, inputs = plain_network(case)
    if fused:
        monkeypatch.delenv("POINTEL_KERNELS")
        optimize(network)
    called, wanted = layers_called(network.train(), inputs)
    assert called == wanted and wanted


@pytest.mark.parametrize("precision", ["float32", "auto"])
@pytest.mark.parametrize("case", ["cross-attention", "part head", "p2p, sum", "p2p, mean"])
def test_double_backward_and_checkpointing_without_kernels(case, precision, plain_network):
    network, inputs = plain_network(case, precision)
    twin, trained = copy.deepcopy(network), [v for v in network.parameters() if v.requires_grad]
    recomputed = step(twin, inputs, lambda *given: checkpoint(*given, use_reentrant=False))
    assert_same_step(recomputed, step(network, inputs))
    network.zero_grad()
    first = torch.autograd.grad(network(*inputs).tanh().sum(), trained, create_graph=True)
    sum(gradient.square().sum() for gradient in first).backward()
    assert trained[0].grad.isfinite().all() and trained[0].grad.any()


@pytest.mark.parametrize("name", ["embedding.mixed_in", "context_out", "transformer.0.qkv"])
def test_a_replaced_layer_is_called(name, plain_network, monkeypatch):
    plain, inputs = plain_network("cross-attention")
    monkeypatch.delenv("POINTEL_KERNELS")
    fused = optimize(copy.deepcopy(plain))
    for encoder in plain.encoder, fused.encoder:
        encoder.set_submodule(name, nn.Sequential(encoder.get_submodule(name), nn.Tanh()))
    assert_same_step(step(fused, inputs), step(plain, inputs))


def test_an_outside_network_is_left_as_it_is():
    network = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Conv2d(16, 16, 3, padding=1))
    assert [type(layer) for layer in optimize(network)] == [nn.Linear, nn.GELU, nn.Conv2d]
