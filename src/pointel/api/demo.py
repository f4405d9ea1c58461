"""The demo: the whole product on generated shapes."""

from pathlib import Path
from typing import Any

from pointel.api.inference import predict
from pointel.api.training import train
from pointel.config.keywords import StrPath


def demo(out: StrPath = "pointel-demo", minutes: float = 1) -> dict[str, Any]:
    """Generate synthetic meshes, learn their classes and then their parts, and predict new files.

    Args:
        out: The folder for the meshes, the runs and their reports.
        minutes: The time to spend on the classifier. The segmenter gets a third of that.

    Returns:
        The paths that were written, the `scores`, a `prediction`, and the same for `segmentation`.
    """
    from pointel.data.synthetic.demo import write_demo_files

    files = write_demo_files(Path(out))
    run, parts_run, labelled = (Path(out) / n for n in ("run", "parts-run", "labelled-chair.ply"))
    model = train(files.shapes, run, model="vipformer-tiny", minutes=minutes, resume=True)
    segmenter = train(
        files.chairs, parts_run, task="segment", init=run, minutes=minutes / 3, resume=True
    )
    (parts,) = predict(segmenter, files.scan, out=labelled, colour=True)
    return {
        "data": str(files.shapes),
        "run": str(run),
        "scores": model.metrics["test"],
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
