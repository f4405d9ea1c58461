"""The baseline's weights under pointel's names."""

import re

import torch

_RENAMED = {
    r"^local\.0": "embedding.local_in",
    r"^local\.1": "embedding.local_norm",
    r"^local\.3": "embedding.local_out",
    r"^mixed\.0": "embedding.mixed_in",
    r"^mixed\.1": "embedding.mixed_norm",
    r"^mixed\.3": "embedding.mixed_out",
    r"^context\.3": "context_out",
    r"^context\.": "context_in.",
    r"^embed\.": "embedding.",
    r"^encoder\.blocks": "transformer",
}


def from_baseline(weights):
    """A state dict of `plain.PointBranch` or `plain.ImageBranch`, for pointel's branch."""
    converted = {}
    for name, tensor in weights.items():
        if name.endswith((".k.weight", ".v.weight")):
            continue
        if name.endswith(".q.weight"):
            tensor = torch.cat([weights[name.replace(".q.", f".{part}.")] for part in "qkv"])
            name = name.replace(".q.", ".qkv.")
        for old, new in _RENAMED.items():
            name = re.sub(old, new, name)
        converted[name] = tensor.squeeze(-1) if name.startswith("embedding") else tensor
    return converted


_HEAD = {
    "spread.0": "spread_in.linear",
    "spread.1": "spread_in.norm",
    "spread.3": "spread_out.linear",
    "spread.4": "spread_out.norm",
    "decide.0": "decide_in.linear",
    "decide.1": "decide_in.norm",
    "decide.4": "decide_out.linear",
    "decide.5": "decide_out.norm",
    "decide.7": "out",
}


def from_baseline_segmenter(weights):
    """A state dict of `plain.PartSegmenter`, for pointel's segmenter."""
    branch = {k.removeprefix("branch."): v for k, v in weights.items() if k.startswith("branch.")}
    converted = {f"encoder.{name}": tensor for name, tensor in from_baseline(branch).items()}
    for name, tensor in weights.items():
        if not name.startswith("branch."):
            layer, _, kind = name.rpartition(".")
            converted[f"head.{_HEAD.get(layer, layer)}.{kind}"] = tensor.squeeze(-1)
    return converted
