"""Each kernel against the form that would run without it, in CPU time on one thread.

`kernels/dispatch.py` lists a kind of CPU for a dense kernel only after a win here.
"""

import time
from functools import partial
from unittest import mock

import numpy as np
import torch
from torch import nn

from pointel.kernels import dispatch
from pointel.kernels.dense import int16
from pointel.kernels.dense.batchnorm import moments, rectify
from pointel.models.fused import optimize
from pointel.models.fused.layers import GELU, Conv3x3, Linear
from pointel.models.vipformer.patch_embed import PatchEmbedding
from pointel.ops.closest import closest, plain_closest


class NormAndReLU(nn.Module):
    def forward(self, rows):
        return rectify(rows, *moments(rows))


# For each kernel, layers that use it and the shapes of their inputs.
LAYERS = {
    "batchnorm": [(NormAndReLU(), (20_000, 64))],
    "gelu": [(GELU(), (3072, 256))],
    "gemm_int16": [(Linear(128, 384), (3072, 128))],
    "mlp_maxpool": [
        (optimize(PatchEmbedding(3, 16, 128)), (1536, 24, 3)),
        (optimize(PatchEmbedding(3, 128, 256)), (256, 32, 3)),
    ],
    "winograd": [
        (Conv3x3(64, 64, 3, padding=1, bias=False), (4, 64, 56, 56)),
        (Conv3x3(256, 256, 3, padding=1, bias=False), (8, 256, 14, 14)),
    ],
}
WITH_BFLOAT16 = {"mlp_maxpool"}  # the others leave bfloat16 to torch


def least_times(calls, rounds=6):
    """Each call's least CPU time in milliseconds. The calls take turns."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times):
            began = time.process_time()
            call()
            taken.append(time.process_time() - began)
    return [min(taken) * 1000 for taken in times]


def run(name, layer, x, training, low, on):
    with (
        mock.patch.dict(dispatch.MEASURED, {name: {dispatch.cpu_kind()} if on else set()}),
        int16.enabled(on and name == "gemm_int16"),
        torch.autocast("cpu", torch.bfloat16, enabled=low),
        torch.set_grad_enabled(training),
    ):
        out = layer.train(training)(x)
    if training:
        out.backward(out.detach())


def dense_kernels():
    print(f"kind of CPU: {dispatch.cpu_kind()}")
    for name, cases in LAYERS.items():
        for layer, shape in cases:
            x = torch.randn(shape)
            x = x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x
            for low in [False, True][: 1 + (name in WITH_BFLOAT16 and dispatch.cpu_has_bfloat16())]:
                gains = []
                for training in False, True:
                    call = partial(run, name, layer, x.requires_grad_(), training, low)
                    ours, plain = least_times([partial(call, True), partial(call, False)])
                    gains.append(
                        f"{plain / ours:.2f}x in {'training' if training else 'inference'}"
                    )
                precision = "bfloat16" if low else "float32"
                print(f"{name}, {list(shape)}, {precision}: {', '.join(gains)}", flush=True)


def nearest_anchor():
    points = np.random.default_rng(0).normal(size=(1_000_000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    forms = closest, plain_closest
    ours, plain = least_times([partial(form, points, points[:2048]) for form in forms], 2)
    print(f"closest of 2,048 to a million points: {ours:.0f} ms; cKDTree {plain / ours:.1f}x")


def main():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    dense_kernels()
    nearest_anchor()
    torch.set_num_threads(before)
