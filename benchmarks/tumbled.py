"""`python -m benchmarks.tumbled DATA`: default settings, with every shape rotated at random.

DATA has the layout class/split/file.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import pointel


def rotated(data, split, random):
    """The shapes and their labels."""
    files = sorted(Path(data).glob(f"*/{split}/*"))
    turns = Rotation.random(len(files), random_state=random).as_matrix()
    shapes = [
        replace(s, points=s.points @ turn) for s, turn in zip(map(pointel.read, files), turns)
    ]
    return shapes, [file.parts[-3] for file in files]


def main(data):
    for seed in range(3):
        random = np.random.default_rng(seed)
        with tempfile.TemporaryDirectory() as run:
            model = pointel.train(rotated(data, "train", random), run, report=False)
            scores = pointel.evaluate(model, rotated(data, "test", random))
        uses_up = model.metrics["head"]["uses_up"]
        print(f"draw {seed}: {scores['accuracy']:.1%} of {scores['count']}; uses up: {uses_up}")


if __name__ == "__main__":
    main(*sys.argv[1:])
