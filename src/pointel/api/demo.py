"""The demo: the whole product on generated shapes."""

from pathlib import Path
from typing import Any

from pointel.api.inference import predict
from pointel.api.training import train
from pointel.config.keywords import StrPath


def demo(out: StrPath = "pointel-demo", minutes: float = 1) -> dict[str, Any]:
    """Generate synthetic meshes, learn classes and parts from a few labels, and predict new files.

    Args:
        out: The folder for the meshes, the runs and their reports.
        minutes: The most time that the segmenter may take. The classifier takes a few seconds.

    Returns:
        The paths that were written, the cross-validated `scores`, the `count` and `accuracy` of
        the `unlabelled` shapes, a `prediction`, and the same for `segmentation`.
    """
    from pointel.data.synthetic.demo import write_demo_files

    files = write_demo_files(Path(out))
    run, parts_run, labelled = (Path(out) / n for n in ("run", "parts-run", "labelled-chair.ply"))
    model = train(files.table, run, overwrite=True)
    labelled_files = {Path(name).name for name in model.splits["train"]}
    rest = [p for p in model.predict(files.shapes) if Path(p.file).name not in labelled_files]
    right = sum(prediction.label == Path(prediction.file).parent.name for prediction in rest)
    segmenter = train(files.chairs, parts_run, task="segment", minutes=minutes, overwrite=True)
    (parts,) = predict(segmenter, files.scan, out=labelled, colour=True)
    return {
        "data": str(files.shapes),
        "run": str(run),
        "scores": model.metrics["test"],
        "unlabelled": {"count": len(rest), "accuracy": right / len(rest)},
        "prediction": model.predict(files.new_file)[0],
        "segmentation": {
            "run": str(parts_run),
            "scores": segmenter.metrics["test"],
            "file": parts.file,
            "points": len(parts.labels),
            "parts": parts.counts,
            "out": str(labelled),
            "report": str(parts_run / "report.html"),
        },
        "report": str(run / "report.html"),
    }
