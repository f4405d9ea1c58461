"""pointel on a GPU against the baseline under autocast, with random weights."""

import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F

import pointel
from benchmarks import plain
from benchmarks.timing import in_turns, report, stepping
from benchmarks.vipformer import CLASSES, MODEL, PAPER_DROPOUT, baseline_classifier, clouds
from pointel import ops

BASELINE = "baseline under autocast"


class Sizes(NamedTuple):
    training_batches: tuple[int, ...] = (32, 256)
    voting_batches: tuple[int, ...] = (1, 16)
    patched_points: tuple[int, ...] = (1024, 16384, 65536)
    points: int = 1024  # pretraining takes twice as many, and P2P four times
    backbone: str = "resnet18.a1_in1k"
    image_size: int = 224
    views: tuple[int, int] = (10, 4)
    repeats: int = 5  # calls between two readings of the clock


def low(device):
    return torch.autocast(device, torch.bfloat16, enabled=device == "cuda")


def fine_tuning(device, sizes, batch):
    points = clouds(batch, sizes.points).to(device)
    labels = torch.randint(CLASSES, (batch,), device=device)
    ours = pointel.create(MODEL, classes=CLASSES, device=device, **PAPER_DROPOUT).network
    theirs = baseline_classifier().to(device)

    def loss(network):
        return F.cross_entropy(network(points), labels)

    return stepping(ours, partial(loss, ours)), stepping(theirs, low(device)(partial(loss, theirs)))


def pretraining(device, sizes, batch):
    copies = clouds(2 * batch, 2 * sizes.points).to(device)
    images = torch.randn(batch, 3, 144, 144, device=device)
    network = pointel.create(MODEL, "pretrain", device=device, **PAPER_DROPOUT).network
    ours = nn.ModuleList([nn.Sequential(network.encoder, network.adapter), network.image])
    theirs = nn.ModuleList(
        nn.Sequential(branch, plain.head(512, 256, 256, bias=False))
        for branch in (plain.PointBranch(), plain.ImageBranch())
    ).to(device)

    def loss(branches):
        first, second = branches[0](copies).chunk(2)
        return plain.nt_xent(first, second) + plain.nt_xent(first + second, branches[1](images))

    return stepping(ours, partial(loss, ours)), stepping(theirs, low(device)(partial(loss, theirs)))


def voting(device, sizes, batch):
    points = clouds(batch, 4 * sizes.points).to(device)
    backbone = timm.create_model(sizes.backbone, num_classes=CLASSES)
    with tempfile.TemporaryDirectory() as folder:
        save_file(backbone.state_dict(), weights := Path(folder) / "weights.safetensors")
        settings = {"weights": weights, "image_size": sizes.image_size, "views": sizes.views}
        ours = pointel.create(f"p2p:{sizes.backbone}", classes=CLASSES, device=device, **settings)
    theirs = nn.ModuleList([plain.Prompt(sizes.image_size), backbone]).to(device).eval()
    calls = partial(ours.network, points), low(device)(partial(vote, theirs, points, sizes.views))
    return map(torch.no_grad(), calls)


def vote(networks, points, views):
    return plain.vote(*networks, points, *views)


def sampling(points):
    return partial(ops.farthest_points, points, 128), partial(plain.farthest_points, points, 128)


def searching(queries, points):
    return partial(ops.nearest, queries, points, 32), partial(plain.nearest, queries, points, 32)


def compare(device, sizes, title, calls, shapes, target=None):
    def waited_for(call):
        for _ in range(sizes.repeats):
            call()
        torch.get_device_module(device).synchronize()

    named = {side: partial(waited_for, call) for side, call in zip(["pointel", BASELINE], calls)}
    times = in_turns(named, shapes * sizes.repeats)
    if target:
        is_met = times[BASELINE] >= target * times["pointel"]
        title += f" (target {target}x on an H100: {'met' if is_met else 'missed'})"
    report(title, times)


def main(device="cuda", sizes=None):
    sizes = sizes or Sizes()
    name = torch.cuda.get_device_name() if device == "cuda" else device
    print(f"{name}, torch {torch.__version__}", flush=True)
    timed = partial(compare, device, sizes)
    for title, work, batches, target in (
        (f"{MODEL}, fine-tuning", fine_tuning, sizes.training_batches, 3),
        (f"{MODEL}, pretraining", pretraining, sizes.training_batches, 3),
        (f"P2P with {sizes.backbone}, all views", voting, sizes.voting_batches, 5),
    ):
        for batch in batches:
            timed(f"{title}, batch {batch}", work(device, sizes, batch), batch, target)
    batch = max(sizes.voting_batches)
    for count in sizes.patched_points:
        points = clouds(batch, count).to(device)
        timed(f"128 farthest of {count:,} points", sampling(points), batch)
        timed(f"32 nearest of {count:,} to 128 queries", searching(points[:, :128], points), batch)
    points = clouds(batch, 4 * sizes.points).to(device)
    timed(f"32 nearest to each of {points.shape[1]:,} points", searching(points, points), batch)
