import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

import pointel
from benchmarks import plain
from benchmarks.weights import from_baseline, from_baseline_segmenter
from pointel.models.fused import optimize
from pointel.models.heads import output_adapter
from pointel.models.vipformer.config import ViPFormerConfig
from pointel.models.vipformer.encoder import ImageBranch, PointBranch
from pointel.tasks.contrastive import nt_xent

GOLDEN = ViPFormerConfig(dim=64, depth=3, groups=32, neighbours=16, image_size=48)


@pytest.fixture(params=[lambda module: module, optimize], ids=["plain", "fused"])
def form(request):
    return request.param


def under(prefix, tensors):
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def loaded(branch, weights, form):
    branch.load_state_dict(from_baseline({k: v for k, v in weights.items() if "adapter" not in k}))
    branch.precision = "float32"
    return form(branch)


def test_golden_point_branch(golden, form):
    stored = load_file(golden / "point_branch.safetensors")
    branch = loaded(PointBranch(GOLDEN), under("weights.", stored), form).eval()
    adapter = output_adapter(branch).eval()
    adapter.load_state_dict(under("adapter.", stored) or under("weights.adapter.", stored))
    feature = branch(stored["points"])
    torch.testing.assert_close(feature, stored["feature"], atol=1e-4, rtol=0)
    torch.testing.assert_close(adapter(feature), stored["projection"], atol=1e-4, rtol=0)


def test_golden_image_branch(golden, form):
    stored = load_file(golden / "image_branch.safetensors")
    branch = loaded(ImageBranch(GOLDEN), under("weights.", stored), form).eval()
    torch.testing.assert_close(branch(stored["images"]), stored["feature"], atol=1e-4, rtol=0)


def test_a_training_step_equals_the_baselines(monkeypatch, form):
    """Outputs, gradients and running statistics, with every norm's scale of either sign."""
    monkeypatch.setattr(F, "dropout", lambda x, *_: x)
    torch.manual_seed(0)
    baseline = plain.PointBranch(64, 4, 2, 3, 32, 16)
    for value in baseline.parameters():
        if value.ndim == 1:
            value.data.normal_()
    ours = loaded(PointBranch(GOLDEN), baseline.state_dict(), form)
    points, direction = torch.randn(3, 200, 3) * 0.4, torch.randn(3, 128)
    outputs = [network(points) for network in (ours, baseline)]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    for output in outputs:
        output.backward(direction)
    gradients = from_baseline({k: v.grad for k, v in baseline.named_parameters()})
    for name, value in ours.named_parameters():
        error = (value.grad - gradients[name]).norm()
        assert error < 5e-3 * gradients[name].norm() + 1e-2, name
    torch.testing.assert_close(ours.state_dict(), from_baseline(baseline.state_dict()))


def test_contrastive_loss_equals_the_baselines():
    a, b = torch.randn(2, 6, 10)
    torch.testing.assert_close(nt_xent(a, b, 0.1), plain.nt_xent(a, b))


@pytest.mark.parametrize(
    ("name", "millions"), [("tiny", 0.609), ("small", 5.127), ("base", 16.655)]
)
def test_parameter_counts(name, millions):
    network = pointel.create(f"vipformer-{name}", "pretrain").network
    count = sum(p.numel() for part in (network.encoder, network.adapter) for p in part.parameters())
    assert count / 1e6 == pytest.approx(millions, abs=0.001)


@pytest.mark.parametrize("cross_attention", [False, True])
def test_bfloat16_keeps_the_embedding_and_trains(cross_attention):
    clouds = torch.randn(4, 256, 3).numpy()
    exact, low = (
        pointel.create(
            "vipformer-tiny",
            classes=2,
            points=256,
            precision=precision,
            cross_attention=cross_attention,
        )
        for precision in ("float32", "bfloat16")
    )
    cosine = F.cosine_similarity(*(torch.from_numpy(m.embed(clouds)) for m in (exact, low)))
    assert 0.999 < cosine.min() < 1
    gradients = []
    for model in exact, low:
        model.network.encoder.train()(
            torch.from_numpy(model.prepare(clouds))
        ).square().sum().backward()
        gradients.append(torch.cat([p.grad.flatten() for p in model.network.encoder.parameters()]))
    assert F.cosine_similarity(*gradients, 0) > 0.99


def test_dropout_acts_only_in_training():
    settings = {"dropout": 0.5, "attention_dropout": 0.1, "cross_attention": True}
    encoder = pointel.create("vipformer-tiny", classes=2, **settings).network.encoder
    points = torch.randn(2, 64, 3)
    assert encoder(points).equal(encoder(points))
    assert not encoder.train()(points).equal(encoder(points))


def shapenetpart_segmenter(name, **settings):
    categories = {str(category): range(50) for category in range(16)}
    return pointel.create(name, "segment", 50, categories=categories, **settings).network


def test_the_segmenters_parameter_count():
    count = sum(value.numel() for value in shapenetpart_segmenter("vipformer-base").parameters())
    assert count / 1e6 == pytest.approx(26.769, abs=0.001)


@pytest.mark.parametrize("training", [False, True])
def test_the_segmenter_equals_the_baseline(training, monkeypatch):
    monkeypatch.setattr(F, "dropout", lambda x, *_: x)
    torch.manual_seed(0)
    baseline = plain.PartSegmenter(32, 4, 2, 12, groups=16, k=8).train(training)
    for name, value in baseline.state_dict().items():
        if value.ndim == 1:
            value.uniform_(0.5, 1.5) if name.endswith(("var", "weight")) else value.normal_(0, 0.3)
    sizes = {"dim": 32, "groups": 16, "neighbours": 8, "precision": "float32"}
    ours = shapenetpart_segmenter("vipformer-small", **sizes).train(training)
    ours.load_state_dict(
        from_baseline_segmenter(baseline.state_dict()) | {"sharpness": ours.sharpness}
    )
    points, category = torch.randn(3, 100, 3) * 0.4, torch.tensor([3, 15, 0])
    outputs = [network(points, category) for network in (ours, baseline)]
    torch.testing.assert_close(*outputs, atol=2e-4, rtol=1e-4)
    for output in outputs:
        output.square().mean().backward()
    gradients = from_baseline_segmenter({k: v.grad for k, v in baseline.named_parameters()})
    for name, value in ours.named_parameters():
        assert (value.grad - gradients[name]).norm() < 1e-2 * gradients[name].norm() + 1e-5, name
