"""`python -m benchmarks.precision RUN DATA`: how many labels does the default precision change?"""

import sys
from pathlib import Path

import numpy as np

import pointel
from pointel.data.dataset import Dataset
from pointel.evaluation.held_out import rows_to_score
from pointel.runtime.batching import infer


def main(run, data):
    models = [pointel.load(run, precision=precision) for precision in ("auto", "float32")]
    dataset = Dataset.open(Path(data), models[0].preparation)
    points = dataset.cache.take(rows_to_score(dataset, models[0]))
    changed = np.count_nonzero(np.subtract(*(infer(m.network, points).argmax(1) for m in models)))
    print(f"the default precision changes {changed:,} of {len(points):,} test shapes' labels")


if __name__ == "__main__":
    main(*sys.argv[1:])
