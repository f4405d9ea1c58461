"""Each model's inference in bulk, as a share of this machine's matrix-product rate."""

import copy
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import pointel
from benchmarks.p2p import clouds
from benchmarks.timing import in_turns
from pointel.kernels.dense import int16, packed
from pointel.models.p2p.encoder import P2P

MODELS = [
    ("vipformer-tiny", "classify", 1024, 64),
    ("vipformer-small", "classify", 1024, 16),
    ("vipformer-base", "classify", 1024, 16),
    ("vipformer-base", "segment", 2048, 2),
    ("p2p:resnet18.a1_in1k", "classify", 4096, 1),
    ("views", "classify", 1024, 4),
]


def product_rates():
    """GFLOP/s of a large product."""
    rows, weight = torch.randn(4096, 512), torch.randn(1024, 512)

    @torch.no_grad()
    def product():
        return int16.linear(rows, weight)

    with packed.in_int8():
        in_int8 = packed.Chain(packed.Linear(weight, torch.zeros(len(weight))))
    calls = {
        "float32": product,
        "bfloat16": torch.autocast("cpu", torch.bfloat16)(product),
        "int16": int16.enabled()(product),
        "int8": partial(in_int8, rows.numpy()),
    }
    times = in_turns(calls, 1)
    return {name: 2e-6 * len(rows) * weight.numel() / taken for name, taken in times.items()}


def products_in(network, points):
    """Of one shape, after folding. Convolutions count as dense and direct."""
    network = copy.deepcopy(network).double()  # which no kernel takes
    network.encoder.precision, views = "float32", 1
    if isinstance(encoder := network.encoder, P2P):  # every view costs the same
        views, encoder.grid, encoder.num_views = encoder.num_views, encoder.grid[:1], 1
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter, torch.no_grad():
        network(points[:1].double())
    return counter.get_total_flops() * views


def main():
    rates = product_rates()
    print("products, GFLOP/s: " + "; ".join(f"{name} {rate:.0f}" for name, rate in rates.items()))
    for name, task, count, shapes in MODELS:
        model = pointel.create(name, task, 40, points=count, device="cpu")
        points = clouds(shapes)[:, :count]
        (taken,) = in_turns({name: lambda m=model, p=points: m.predict(p.numpy())}, shapes).values()
        work, precision = (
            products_in(model.network, points),
            model.network.encoder.precision_on("cpu"),
        )
        print(
            f"{name}, {task}: {work / 1e9:.2f} GFLOP in {taken:.1f} ms, "
            f"{work / taken / 1e6 / rates[precision]:.0%} of the {precision} rate",
            flush=True,
        )
