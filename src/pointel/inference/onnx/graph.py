"""Trace a network for one shape, and run that graph over a batch of any size.

A loop over the batch keeps memory to one shape's, which for 40 views is already large, and spares
every image model from having to trace with a symbolic size.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnx import helper
from onnxscript import FLOAT, INT64, opset18, optimizer, script
from torch import Tensor, nn

from pointel.ops.fps import traced_farthest_points
from pointel.ops.shortest_paths import traced_shortest_paths
from pointel.utils.logging import quietened

op: Any = opset18  # the first whose scatter has a maximum
_MOST_NODES_TO_OPTIMISE = 5000  # past that it is slow, and onnxruntime does the same on loading


@script()
def _farthest_points(points: FLOAT, count: int) -> INT64:
    """`ops.farthest_points` for one cloud, as a loop rather than `count` copies of a step."""
    x, y, z = op.Split(op.Transpose(op.Squeeze(points, [0])), axis=0, num_outputs=3)
    gap = op.Expand(op.Constant(value_float=3e38), op.Shape(x))
    row = op.Constant(value_ints=[0])
    rows = op.Identity(row)
    steps = op.Constant(value_int=count) - 1
    for _ in range(steps):
        dx = x - op.Gather(x, row, axis=1)
        dy = y - op.Gather(y, row, axis=1)
        dz = z - op.Gather(z, row, axis=1)
        gap = op.Min(gap, dx * dx + dy * dy + dz * dz)
        row = op.ArgMax(gap, axis=1, keepdims=0)
        rows = op.Concat(rows, row, axis=0)
    return op.Unsqueeze(rows, [0])


@script()
def _shortest_paths(lengths: FLOAT) -> FLOAT:
    """`ops.shortest_paths`, as a loop likewise."""
    for via in range(op.Gather(op.Shape(lengths), 0)):
        at = op.Unsqueeze(via, [0])
        lengths = op.Min(lengths, op.Gather(lengths, at, axis=1) + op.Gather(lengths, at, axis=0))
    return lengths


class _OneShape(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return [each[0] for each in as_outputs(self.network(*(each[None] for each in inputs)))]


def as_outputs(result: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [result] if isinstance(result, Tensor) else result


def batched_graph(
    network: nn.Module, example: dict[str, Tensor], outputs: Sequence[str]
) -> onnx.ModelProto:
    """`example` has the network's named inputs, for a batch."""
    with (
        quietened("torch.onnx", "onnxscript"),
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
    ):
        program = torch.onnx.export(
            _OneShape(network).eval(),
            tuple(batch[0].clone() for batch in example.values()),
            input_names=[f"one_{name}" for name in example],
            output_names=[f"one_{name}" for name in outputs],
            opset_version=op.version,
            dynamo=True,
            custom_translation_table={
                traced_farthest_points(): _farthest_points,
                traced_shortest_paths(): _shortest_paths,
            },
            optimize=False,
            verbose=False,
        )
        assert program
        if len(program.model.graph) <= _MOST_NODES_TO_OPTIMISE:
            program.optimize()
        else:
            optimizer.inline(program.model)
    model = program.model_proto
    body = model.graph
    _forget_sources(body.node)
    del body.metadata_props[:]
    scan = helper.make_node("Scan", list(example), outputs, body=body, num_scan_inputs=len(example))
    inputs = list(map(_with_batch, body.input, example))
    results = list(map(_with_batch, body.output, outputs))
    model.graph.CopyFrom(helper.make_graph([scan], "pointel", inputs, results))
    return model


def _with_batch(one: onnx.ValueInfoProto, name: str) -> onnx.ValueInfoProto:
    kind = one.type.tensor_type
    shape = ["batch", *(size.dim_value for size in kind.shape.dim)]
    return helper.make_tensor_value_info(name, kind.elem_type, shape)


def _forget_sources(nodes: Sequence[onnx.NodeProto]) -> None:
    """The exporter notes stack traces, which name the user's folders."""
    for node in nodes:
        del node.metadata_props[:]
        node.doc_string = ""
        for attribute in node.attribute:
            _forget_sources(attribute.g.node)
