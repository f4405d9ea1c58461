"""A query against a million memory-mapped vectors, beside a bare product and top-k."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional as F

import pointel
from benchmarks.timing import in_turns, report
from benchmarks.vipformer import clouds
from pointel.searching.geometry.descriptor import DESCRIPTOR
from pointel.searching.store import Item, write_store

COUNT = 1_000_000


def main():
    model, cloud = pointel.create("vipformer-tiny", classes=2, device="cpu"), clouds(1).numpy()
    query = torch.from_numpy(model.embed(cloud))
    vectors = F.normalize(torch.randn(COUNT, query.shape[1]))
    descriptors = np.zeros(COUNT, DESCRIPTOR)
    descriptors["axes"], descriptors["log_radius"] = 3**-0.5, torch.randn(COUNT).numpy()
    items = (Item(f"parts/{row}.ply", f"/parts/{row}.ply", None, row, row) for row in range(COUNT))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "index"
        write_store(path, vectors, descriptors, items, model.config, model.network.state_dict())
        index = pointel.Index(path, device="cpu")
        calls = {
            "pointel": lambda: index.search(cloud, 10),
            "opening the index and its model too": lambda: pointel.search(
                path, cloud, 10, device="cpu"
            ),
            "a bare product and top-k": lambda: (query @ vectors.T).topk(10),
        }
        report(f"search among {COUNT:,} vectors", in_turns(calls, 1))
