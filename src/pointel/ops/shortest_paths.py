"""The shortest paths between all nodes of a graph (Floyd, 1962), as for geodesic distances."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from pointel.kernels import dispatch


def shortest_paths(lengths: Tensor) -> Tensor:
    """The length of the shortest path between each pair of nodes.

    Args:
        lengths: [M, M], of the edges, with zeros on the diagonal. M is a few hundred.

    Returns:
        [M, M].
    """
    if torch.compiler.is_exporting():
        return traced_shortest_paths()(lengths)
    kernels = dispatch.cpu("floyd_warshall", lengths)
    if not kernels or len(lengths) % kernels.LANES:
        return plain_shortest_paths(lengths)
    paths = lengths.detach().clone(memory_format=torch.contiguous_format)
    kernels.floyd_warshall(paths.numpy())
    return paths


def plain_shortest_paths(lengths: Tensor) -> Tensor:
    """`shortest_paths` in plain torch."""
    for via in range(len(lengths)):
        lengths = torch.minimum(lengths, lengths[:, via, None] + lengths[via])
    return lengths


@cache
def traced_shortest_paths() -> Any:
    """The whole loop as one operator, so that an exported graph does not unroll it."""
    name = "pointel::shortest_paths"
    torch.library.define(name, "(Tensor lengths) -> Tensor")
    torch.library.impl(name, "default", plain_shortest_paths)
    torch.library.register_fake(name, torch.empty_like)
    return torch.ops.pointel.shortest_paths.default
