"""The command that shows the whole product on generated shapes."""

import shlex
from pathlib import Path

import pointel
from pointel.cli.app import Json, command
from pointel.cli.output import Lines, Row, emit, score_lines


@command(sort_key=0)
def demo(*, out: Path = Path("pointel-demo"), minutes: float = 1, json: Json = False) -> None:
    """Generate synthetic meshes, learn classes and parts from a few labels, and predict files.

    Args:
        out: The folder for the meshes, the runs and their reports.
        minutes: The most time that the segmenter may take.
    """
    result = pointel.demo(out, minutes)
    prediction = result["prediction"].as_row()
    emit([result | {"prediction": prediction}], json, _lines)


def _lines(rows: list[Row]) -> Lines:
    from pointel.tasks import score_text
    from pointel.tasks.class_decoder import class_lines
    from pointel.tasks.part_decoder import part_lines

    (result,) = rows
    parts, rest = result["segmentation"], result["unlabelled"]
    yield from ("", f"The labelled shapes of {result['data']} (synthetic, so easier than scans):")
    yield from score_lines(result["scores"], score_text.class_summary, score_text.class_details)
    yield from ("", "Of its {count} unlabelled shapes, {accuracy:.1%} are right.".format(**rest))
    yield from ("", "A new file:")
    yield from class_lines([result["prediction"]])
    yield from ("", "Parts of the labelled chairs:")
    yield from score_lines(parts["scores"], score_text.part_summary, score_text.part_details)
    yield from ("", "A new scan:")
    yield from part_lines([parts])
    again = shlex.join(["pointel", "predict", result["run"], result["prediction"]["file"]])
    yield from (
        "",
        f"To repeat that:   {again}",
        "On your own data: pointel train FOLDER --out RUN",
        f"Open the reports: {parts['report']} and {result['report']}",
    )
