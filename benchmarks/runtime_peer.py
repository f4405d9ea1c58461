"""The fastest other runtime: the baseline exported to ONNX Runtime, with dynamic int8.

It is handed its patches and its images, so it spends nothing on sampling or rendering.
"""

import tempfile
import warnings
from functools import partial

import onnx
import onnxruntime
import timm
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import nn
from torch.nn import functional as F

import pointel
from benchmarks import p2p, plain, vipformer
from benchmarks.timing import in_turns, report
from pointel.utils.logging import quietened

PAUSE = 0.5  # seconds between the sides, as each one's threads spin after a call
SHAPES, PEER_BATCH = 16, 4


class GivenPatches(nn.Module):
    """`plain.PointBranch` with its head. Convolutions are products, so that they are quantised."""

    def __init__(self, classifier):
        super().__init__()
        self.branch, self.head = classifier

    def forward(self, points, centres, patches):
        local = pointwise(self.branch.local, patches)
        both = torch.cat([local.amax(2, keepdim=True).expand_as(local), local], 3)
        tokens = pointwise(self.branch.mixed, both).amax(2)
        positions, context = self.branch.position(centres), self.branch.context(points)
        return self.head(plain.pool(self.branch.encoder(tokens, positions, context)[-1]))


def pointwise(layers, x):
    first, norm, _, second = layers
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    x = F.linear(x, first.weight[..., 0], first.bias) * scale + (
        norm.bias - norm.running_mean * scale
    )
    return F.linear(x.relu(), second.weight[..., 0], second.bias)


class Folded(nn.Module):
    """pointel's own form of the same, with its layers folded."""

    def __init__(self):
        super().__init__()
        self.network = pointel.create(vipformer.MODEL, classes=40, device="cpu").network
        for module in self.network.modules():
            module.is_exported_fused = True

    def forward(self, points, centres, patches):
        layers = self.network.encoder.encode(patches, centres, points)
        return self.network.head(plain.pool(layers[-1]))


class FirstLayers(nn.Module):
    """The ten layers of DINOv2-S that `views` runs."""

    def __init__(self):
        super().__init__()
        self.model = timm.create_model("vit_small_patch14_dinov2.lvd142m", True, img_size=98)

    def forward(self, images):
        return self.model.forward_intermediates(
            images, [7, 9], norm=True, stop_early=True, intermediates_only=True
        )


def session(file, folded_to=None):
    """Of an ONNX file, with as many threads as torch has."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    if folded_to:  # only weights that are constants are quantised
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = folded_to
    return onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])


def exported(module, *inputs):
    """A call that runs `module` on those inputs in int8."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        with torch.no_grad(), quietened("torch.onnx", "onnxscript"):
            program = torch.onnx.export(module.eval(), inputs, dynamo=True, verbose=False)
        del (graph := program.model_proto).graph.value_info[:]  # the quantiser infers its own
        onnx.save(graph, file := f"{folder}/model.onnx")
        session(file, folded := f"{folder}/folded.onnx")
        with quietened(""):
            quantize_dynamic(folded, file, ["MatMul"], per_channel=True, reduce_range=True)
        runner = session(file)
    feed = {each.name: value.numpy() for each, value in zip(runner.get_inputs(), inputs)}
    return partial(runner.run, None, feed)


def repeated(call, times):
    return lambda: [call() for _ in range(times)]


def small(count):
    points = vipformer.clouds(batch := min(count, PEER_BATCH))
    centres = plain.index_points(points, plain.farthest_points(points, 128))
    rows = plain.nearest(centres, points, 32)[1]
    patches = plain.index_points(points, rows) - centres[:, :, None]
    peer = exported(GivenPatches(vipformer.baseline_classifier()), points, centres, patches)
    calls = {
        "pointel": repeated(vipformer.inference("pointel", count), SHAPES // count),
        "ONNX Runtime in int8": repeated(peer, SHAPES // batch),
    }
    if count > 1:
        folded = exported(Folded(), points, centres, patches)
        calls["pointel's folded graph in it"] = repeated(folded, SHAPES // batch)
    report(f"{vipformer.MODEL}, {count} at a time", in_turns(calls, SHAPES, PAUSE))


def views():
    model, points = pointel.load("views", device="cpu"), p2p.clouds(8).numpy()
    rounded = pointel.load("views", device="cpu", precision="int8")
    peer = exported(FirstLayers(), torch.randn(8, 3, 98, 98))
    calls = {
        "pointel": lambda: model.embed(points),
        "pointel in int8": lambda: rounded.embed(points),
        "its image model in ONNX Runtime in int8": repeated(peer, len(points)),
    }
    report("views", in_turns(calls, len(points), PAUSE))


def exports(name, shapes=32):
    """The file that `pointel export` writes, in float32. It samples its own patches."""
    model, points = pointel.create(name, classes=40, device="cpu"), vipformer.clouds(shapes).numpy()
    with tempfile.TemporaryDirectory() as folder:
        runner = session(pointel.export(model, f"{folder}/model.onnx")["out"])
    prepared = model.prepare(points)
    for count in shapes, 1:
        calls = {"pointel": repeated(partial(model.predict, points[:count]), shapes // count)}
        run = partial(runner.run, None, {"points": prepared[:count]})
        calls["its export"] = repeated(run, shapes // count)
        report(f"{name}, {count} at a time", in_turns(calls, shapes, PAUSE / 4))


def main():
    small(SHAPES)
    small(1)
    views()
    exports("vipformer-tiny")
