"""`python -m benchmarks.view_counts RUN DATA`: a P2P classifier's accuracy by its grid of views.

Each grid here is part of the 10 x 4 one, so one pass gives what `pointel eval --views` would.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import pointel
from pointel.data.dataset import Dataset
from pointel.evaluation.held_out import rows_to_score

PHIS = {1: [0], 2: [0, 3], 4: [0, 1, 2, 3]}


@torch.no_grad()
def main(run, data):
    model = pointel.load(run, views=(10, 4), device="cpu")
    dataset = Dataset.open(Path(data), model.preparation)
    rows = rows_to_score(dataset, model)
    truth = torch.tensor([model.classes.index(dataset.entries[row].label) for row in rows])
    logits = []
    for some in np.array_split(rows, len(rows) // 12 + 1):
        votes = model.network.encoder.votes(torch.from_numpy(dataset.cache.take(some)))
        logits.append(model.network.head(votes.flatten(0, 1)).unflatten(0, (-1, 4, 10)))
    for phis, rings in PHIS.items():
        for thetas in 1, 2, 5, 10:
            predicted = torch.cat(logits)[:, rings, :: 10 // thetas].mean((1, 2)).argmax(1)
            print(f"{thetas} x {phis}: {(predicted == truth).float().mean():.2%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
