"""Trace a network for one shape or a few, and loop that graph over a batch of any size.

The loop bounds the memory, which for 40 views is already large. Taking one shape at a time also
spares every image model from having to trace with a symbolic size.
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
_SHAPES_AT_ONCE = 16


@script()
def _farthest_points(points: FLOAT, count: int) -> INT64:
    """`ops.farthest_points`, as a loop rather than `count` copies of a step."""
    axes = op.Transpose(points, perm=[0, 2, 1])
    ones = op.Expand(op.Constant(value_float=1.0), op.Constant(value_ints=[1, 3]))
    gap = op.Constant(value_float=3e38)
    gap = op.Expand(gap, op.Shape(op.Slice(axes, [0], [1], [1])))
    row = op.ArgMax(gap, axis=2, keepdims=1)
    rows = op.Identity(row)
    steps = op.Constant(value_int=count) - 1
    for _ in range(steps):
        offsets = axes - op.GatherElements(axes, op.Concat(row, row, row, axis=1), axis=2)
        gap = op.Min(gap, op.MatMul(ones, offsets * offsets))
        row = op.ArgMax(gap, axis=2, keepdims=1)
        rows = op.Concat(rows, row, axis=2)
    return op.Squeeze(rows, [1])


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


class _FewShapes(_OneShape):
    def forward(self, points: Tensor) -> list[Tensor]:  # type: ignore[override]
        return list(as_outputs(self.network(points)))


def as_outputs(result: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [result] if isinstance(result, Tensor) else result


def batched_graph(
    network: nn.Module, example: dict[str, Tensor], outputs: Sequence[str], in_batches: bool
) -> onnx.ModelProto:
    """`example` has the network's named inputs, for a batch. `in_batches` takes one input."""
    with (
        quietened("torch.onnx", "onnxscript", "onnx_ir"),
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
    ):
        program = torch.onnx.export(
            (_FewShapes if in_batches else _OneShape)(network).eval(),
            tuple((batch if in_batches else batch[0]).clone() for batch in example.values()),
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},) if in_batches else None,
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
    inputs = [_with_batch(*pair, in_batches) for pair in zip(body.input, example)]
    results = [_with_batch(*pair, in_batches) for pair in zip(body.output, outputs)]
    if in_batches:
        nodes = _over_batches(body, *example, outputs=outputs)
    else:
        count = len(example)
        nodes = [helper.make_node("Scan", list(example), outputs, body=body, num_scan_inputs=count)]
    model.graph.CopyFrom(helper.make_graph(nodes, "pointel", inputs, results))
    return model


def _over_batches(body: onnx.GraphProto, name: str, *, outputs: Sequence[str]) -> list[Any]:
    """Nodes that run `body` on slices of the input, and join its outputs."""
    node, value, kinds = helper.make_node, helper.make_tensor_value_info, onnx.TensorProto
    empty, before, after = [], [], []
    for one, output in zip(body.output, outputs):
        kind, rest = one.type.tensor_type.elem_type, _sizes(one)[1:]
        nothing = helper.make_tensor("", kind, [0, *rest], [])
        empty.append(node("Constant", [], [f"no_{output}"], value=nothing))
        before.append(value(f"{output}_before", kind, [None, *rest]))
        after.append(value(f"{output}_after", kind, [None, *rest]))
    steps = [
        node("Mul", ["turn", "at_once"], ["first_shape"]),
        node("Add", ["first_shape", "at_once"], ["last_shape"]),
        node("Slice", [name, "first_shape", "last_shape"], [body.input[0].name]),
        *body.node,
        *(
            node("Concat", [old.name, one.name], [new.name], axis=0)
            for old, one, new in zip(before, body.output, after)
        ),
        node("Identity", ["goes_on"], ["still_goes_on"]),
    ]
    taken = [value("turn", kinds.INT64, []), value("goes_on", kinds.BOOL, []), *before]
    given = [value("still_goes_on", kinds.BOOL, []), *after]
    loop = helper.make_graph(steps, "batch", taken, given, body.initializer, None, body.value_info)
    return [
        node("Constant", [], ["at_once"], value_ints=[_SHAPES_AT_ONCE]),
        node("Constant", [], ["to_round_up"], value_ints=[_SHAPES_AT_ONCE - 1]),
        node("Shape", [name], ["shapes"], end=1),
        node("Add", ["shapes", "to_round_up"], ["rounded_up"]),
        node("Div", ["rounded_up", "at_once"], ["turns"]),
        node("Squeeze", ["turns"], ["turn_count"]),
        *empty,
        node("Loop", ["turn_count", "", *(each.output[0] for each in empty)], outputs, body=loop),
    ]


def _sizes(value: onnx.ValueInfoProto) -> list[int]:
    return [size.dim_value for size in value.type.tensor_type.shape.dim]


def _with_batch(one: onnx.ValueInfoProto, name: str, has_one: bool) -> onnx.ValueInfoProto:
    shape: list[str | int] = ["batch", *_sizes(one)[has_one:]]
    return helper.make_tensor_value_info(name, one.type.tensor_type.elem_type, shape)


def _forget_sources(nodes: Sequence[onnx.NodeProto]) -> None:
    """The exporter notes stack traces, which name the user's folders."""
    for node in nodes:
        del node.metadata_props[:]
        node.doc_string = ""
        for attribute in node.attribute:
            _forget_sources(attribute.g.node)
