"""Heights from a few labels: `python -m benchmarks.regression $DATA/lidar_objects`.

A shape's height is the range of its z. Each draw trains on some shapes and scores all the others.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import pointel


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--labels", type=int, default=100)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="fine-tune the built-in network for this long")
    arguments = parser.parse_args()
    files = np.array(sorted(str(f) for f in arguments.folder.rglob("*.xyz")), object)
    heights = np.array([np.ptp(pointel.read(file).points[:, 2]) for file in files])
    tuned = {"init": "builtin", "epochs": arguments.epochs} if arguments.epochs else {}
    for inputs in (), ("size",):
        for draw in range(arguments.draws):
            order = np.random.default_rng(draw).permutation(len(files))
            known, rest = np.split(order, [arguments.labels])
            with tempfile.TemporaryDirectory() as run:
                model = pointel.train(
                    (files[known], heights[known]), run, task="regress", inputs=inputs,
                    test_fraction=0, report=False, **tuned,
                )  # fmt: skip
                scores = pointel.evaluate(model, (files[rest], heights[rest]))
            print(
                f"{'with' if inputs else 'without'} size, draw {draw}: "
                f"{model.task.score_summary(scores)}; intervals hold {scores['coverage']:.0%}"
            )


if __name__ == "__main__":
    main()
