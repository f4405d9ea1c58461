"""ViPFormer against the baseline: inference, a fine-tuning step and a pretraining step."""

from functools import partial
from itertools import product

import torch
from torch import nn
from torch.nn import functional as F

import pointel
from benchmarks import plain
from benchmarks.timing import (
    autocast,
    every_side,
    in_turns,
    peak_megabytes,
    report,
    sides,
    stepping,
)
from benchmarks.weights import from_baseline

MODEL, CLASSES, BATCH = "vipformer-small", 40, 16
SIZES = {"vipformer-small": (256, 4, 2), "vipformer-base": (384, 6, 4)}
PAPER_DROPOUT = {"dropout": 0.5, "attention_dropout": 0.1}


def clouds(count, points=1024):
    return F.normalize(torch.randn(count, points, 3), dim=-1) * torch.rand(count, 1, 3)


def baseline_classifier(model=MODEL):
    dim, *_ = sizes = SIZES[model]
    head = plain.head(2 * dim, dim, dim // 2, CLASSES, bias=True)
    return nn.Sequential(plain.PointBranch(*sizes), head)


def inference(side, count=BATCH, name=MODEL, **settings):
    points = clouds(count)
    if side == "pointel":
        model = pointel.create(name, classes=CLASSES, device="cpu", **settings)
        return lambda: model.predict(points.numpy())
    network = baseline_classifier(name).eval()
    return torch.no_grad()(autocast(side)(lambda: network(points)))


def fine_tuning(side, **settings):
    points, labels = clouds(BATCH), torch.randint(CLASSES, (BATCH,))
    if side == "pointel":
        network = pointel.create(MODEL, classes=CLASSES, device="cpu", **settings).network
    else:
        network = baseline_classifier()
    return stepping(network, autocast(side)(lambda: F.cross_entropy(network(points), labels)))


def pretraining(side, **settings):
    copies, images = clouds(BATCH, 2048), torch.randn(BATCH // 2, 3, 144, 144)
    if side == "pointel":
        network = pointel.create(MODEL, "pretrain", points=2048, device="cpu", **settings).network
        branches = nn.ModuleList([nn.Sequential(network.encoder, network.adapter), network.image])
    else:
        branches = nn.ModuleList(
            nn.Sequential(branch, plain.head(512, 256, 256, bias=False))
            for branch in (plain.PointBranch(), plain.ImageBranch())
        )

    @autocast(side)
    def loss():
        first, second = branches[0](copies).chunk(2)
        return plain.nt_xent(first, second) + plain.nt_xent(first + second, branches[1](images))

    return stepping(branches, loss)


def rendering():
    """What drawing a batch's pictures adds to a pretraining step."""
    from pointel.data.transforms import random_viewpoints
    from pointel.ops.render import render, view_rotations

    points = clouds(BATCH // 2, 2048)
    return lambda: render(points, view_rotations(*random_viewpoints(len(points), "cpu")), 144)


def agreement():
    """The least cosine of pointel's embeddings to the baseline's, given its weights."""
    baseline, points = plain.PointBranch().eval(), clouds(8)
    for precision in "float32", "bfloat16", "int16", "int8":
        model = pointel.create(MODEL, classes=CLASSES, device="cpu", precision=precision)
        model.network.encoder.load_state_dict(from_baseline(baseline.state_dict()))
        with torch.no_grad():
            expected = baseline(torch.from_numpy(model.prepare(points)))
        cosine = F.cosine_similarity(torch.from_numpy(model.embed(points)), expected).min()
        print(f"least cosine to the float32 baseline, in {precision}: {cosine:.6f}", flush=True)


def main():
    print(f"{torch.get_num_threads()} threads")
    for name, count in product(SIZES, (BATCH, 1)):
        calls = every_side(partial(inference, count=count, name=name))
        report(f"{name}, {count} at a time", in_turns(calls, count))
    for work, shapes in (fine_tuning, BATCH), (pretraining, BATCH // 2):
        calls = every_side(work)
        calls["pointel with the paper's dropout"] = work("pointel", **PAPER_DROPOUT)
        if work is pretraining:
            calls["rendering alone"] = rendering()
        report(f"{MODEL}, {work.__name__.replace('_', ' ')}", in_turns(calls, shapes))
    for work in inference, fine_tuning:
        peaks = (f"{side} {peak_megabytes(work, side):,.0f} MB" for side in sides()[:2])
        print(f"peak memory, {work.__name__.replace('_', ' ')}: {'; '.join(peaks)}", flush=True)
    agreement()
