"""`python -m benchmarks.exported RUN DATA`: does an exported classifier agree with pointel?"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import pointel
from pointel.data.dataset import Dataset
from pointel.evaluation.held_out import rows_to_score
from pointel.runtime.batching import infer


def main(run, data):
    model = pointel.load(run, device="cpu")
    dataset = Dataset.open(Path(data), model.preparation)
    points = dataset.cache.take(rows_to_score(dataset, model))
    with tempfile.TemporaryDirectory() as folder:
        session = onnxruntime.InferenceSession(pointel.export(model, f"{folder}/model.onnx")["out"])
    exported = session.run(None, {"points": points})[0].argmax(1)
    same = np.count_nonzero(exported == infer(model.network, points).argmax(1))
    print(f"the export gives pointel's label to {same:,} of {len(points):,} test shapes")


if __name__ == "__main__":
    main(*sys.argv[1:])
