"""P2P at the paper's size against the baseline: a 40-view prediction and a training step."""

import numpy as np
import timm
import torch
import trimesh
from torch.nn import functional as F

import pointel
from benchmarks import plain
from benchmarks.timing import autocast, in_turns, peak_megabytes, report, sides, stepping
from pointel.data.synthetic import demo

BACKBONES = [
    "resnet18.a1_in1k",
    "convnext_tiny.fb_in22k_ft_in1k",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "swin_tiny_patch4_window7_224.ms_in22k_ft_in1k",
]
POINTS, CLASSES, BATCH = 4096, 40, 4


def clouds(count):
    """Generated furniture and parts: the work depends on how much of the image a shape covers."""
    kinds, shapes = ["chair", "mug", "table", "bracket"], []
    for seed in range(count):
        mesh = demo.make_mesh(kinds[seed % len(kinds)], seed)
        points = trimesh.sample.sample_surface(mesh, POINTS, seed=seed)[0]
        points = points - points.mean(0)
        shapes.append(points / np.linalg.norm(points, axis=1).max())
    return torch.from_numpy(np.stack(shapes)).float()


def ours(name):
    return pointel.create(f"p2p:{name}", classes=CLASSES, points=POINTS, device="cpu")


def baseline(name):
    model = timm.create_model(name, pretrained=True, num_classes=CLASSES).requires_grad_(False)
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm | torch.nn.BatchNorm2d):
            module.requires_grad_()
    model.get_classifier().requires_grad_()
    return torch.nn.ModuleList([plain.Prompt(), model])


def prediction(side, name):
    points = clouds(1)
    if side == "pointel":
        model = ours(name)
        return lambda: model.predict(points.numpy())
    prompt, model = baseline(name).eval()
    return torch.no_grad()(autocast(side)(lambda: plain.vote(prompt, model, points)))


def training(side, name, batch=BATCH):
    points, labels = clouds(batch), torch.randint(CLASSES, (batch,))
    if side == "pointel":
        network = ours(name).network
        return stepping(network, lambda: F.cross_entropy(network(points), labels))
    prompt, model = both = baseline(name)
    posed = points @ plain.view_rotation(0.6, -0.3 * np.pi).T
    return stepping(
        both, autocast(side)(lambda: F.cross_entropy(model(prompt(points, posed)), labels))
    )


def views():
    """What `views` takes for a shape, beside one of the baseline's 40 views."""
    model, points = pointel.load("views", device="cpu"), clouds(BATCH)
    prompt, backbone = baseline(BACKBONES[0]).eval()
    calls = {
        "pointel": lambda: model.embed(points.numpy()),
        "one baseline view": torch.no_grad()(lambda: plain.vote(prompt, backbone, points, 1, 1)),
    }
    report("views", in_turns(calls, BATCH))


def main(names=BACKBONES):
    for name in names:
        for work, shapes in (prediction, 1), (training, BATCH):
            calls = {side: work(side, name) for side in sides()}
            rounds = 5 if name == BACKBONES[0] else 1  # the others' baselines take minutes
            report(f"{name}, {work.__name__}", in_turns(calls, shapes, rounds=rounds))
    for batch in BATCH, 16:
        peaks = (f"{s} {peak_megabytes(training, s, names[0], batch):,.0f} MB" for s in sides()[:2])
        print(f"{names[0]}, peak memory for {batch} shapes: {'; '.join(peaks)}", flush=True)
    views()
