"""Results as tables, JSON and CSV. Names from users' files stay text in each."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from pointel.errors import PointelError
from pointel.utils.csv import as_csv
from pointel.utils.fs import write_text
from pointel.utils.logging import abridged, is_main_process, printable

Row = dict[str, Any]
Lines = Iterator[str]
_MOST_CLASSES_IN_MATRIX = 12


def emit(rows: list[Row], as_json: bool, show: Callable[[list[Row]], Lines]) -> None:
    if is_main_process():
        lines = map(json.dumps, rows) if as_json else map(printable, show(rows))
        text = "".join(f"{line}\n" for line in lines)
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def _table(header: Sequence[object], rows: Iterable[Sequence[object]], left: int = 1) -> Lines:
    """Never cut or wrapped, so that it can be piped. Columns after the first `left` align right."""
    cells = [[printable(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*cells)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths)]
        parts = (c + g if i < left else g + c for i, (c, g) in enumerate(zip(row, gaps)))
        yield "  ".join(parts).rstrip()


def predictions(rows: list[Row]) -> Lines:
    def cells(row: Row) -> list[str]:
        second, chance = list(row["probabilities"].items())[1]
        return [row["file"], row["label"], f"{row['probability']:.3f}", f"{second} {chance:.3f}"]

    if good := [cells(row) for row in rows if "error" not in row]:
        yield from _table(["file", "label", "probability", "runner-up"], good, left=4)


def _as_csv(rows: list[Row]) -> str:
    return as_csv(
        rows, ["file", "label", "probability"] + ["error"] * any("error" in r for r in rows)
    )


def predictions_csv(rows: list[Row]) -> Lines:
    yield from _as_csv(rows).removesuffix("\n").split("\n")


_SAVED_AS: dict[str, Callable[[list[Row]], str]] = {
    ".csv": _as_csv,
    ".json": lambda rows: json.dumps(rows, indent=2) + "\n",
    ".jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in rows),
}


def check_suffix(out: Path) -> None:
    if out.suffix.lower() not in _SAVED_AS:
        raise PointelError(f"{out}: predictions are saved as {', '.join(_SAVED_AS)}; name one")


def save_predictions(rows: list[Row], out: Path) -> None:
    if is_main_process():
        write_text(out, _SAVED_AS[out.suffix.lower()](rows))


def part_row(prediction: Any, out: Path | None) -> Row:
    row = {"file": prediction.file, "points": len(prediction.labels), "parts": prediction.counts}
    return row | ({"out": str(out)} if out else {})


def parts(rows: list[Row]) -> Lines:
    for row in rows:
        if "error" not in row:
            counts = ", ".join(f"{name} ({count:,})" for name, count in row["parts"].items())
            yield f"{row['file']}: {row['points']:,} points: {counts}"
            yield from written([row])


def parts_csv(rows: list[Row]) -> Lines:
    counts = [
        {"file": row["file"], "part": name, "points": count}
        for row in rows
        for name, count in row.get("parts", {}).items()
    ]
    yield from as_csv(counts, ["file", "part", "points"]).removesuffix("\n").split("\n")


def written(rows: list[Row]) -> Lines:
    yield from (f"Wrote {row['out']}" for row in rows if "out" in row)


def indexed(rows: list[Row]) -> Lines:
    row = rows[-1]
    changes = ", ".join(f"{row[kind]:,} {kind}" for kind in ("added", "changed", "removed"))
    yield f"{row['out']} holds {row['count']:,} shapes: {changes}"


def matches(rows: list[Row]) -> Lines:
    for row in rows:
        if "matches" in row:
            yield row["query"]
            yield from (f"  {match['score']:7.4f}  {match['name']}" for match in row["matches"])


def embedded(rows: list[Row]) -> Lines:
    for row in rows:
        if "out" in row:
            yield f"Wrote {row['count']:,} embeddings of width {row['width']} to {row['out']}"


def _headline(score: Row) -> str:
    if "instance_miou" in score:
        is_benchmark = score.get("miou_convention") != "present-parts"
        return (
            f"instance mIoU {score['instance_miou']:.1%}, class mIoU {score['class_miou']:.1%}, "
            f"point accuracy {score['accuracy']:.1%}, on {score['count']:,} shapes"
            + " (ShapeNetPart's convention: absent parts count as 1)"
            * is_benchmark
        )
    return (
        f"accuracy {score['accuracy']:.1%}, mean-class accuracy "
        f"{score['mean_class_accuracy']:.1%}, on {score['count']:,} shapes"
    )


def scores(rows: list[Row]) -> Lines:
    (score,) = rows
    yield from _scores(score)
    if copies := score.get("perturbed"):
        names = list(next(iter(copies.values())))
        body = [[kind, *(f"{each[n]:.1%}" for n in names)] for kind, each in copies.items()]
        yield ""
        yield from _table(["copies", *(name.replace("_", " ") for name in names)], body)


def _scores(score: Row) -> Lines:
    if "std" in score:
        yield (
            f"{score['ways']}-way {score['shots']}-shot accuracy {score['accuracy']:.1%} "
            f"+/- {score['std']:.1%} over {score['runs']} runs"
        )
        return
    headline = _headline(score)
    if "mean_average_precision" in score:
        headline = f"top match: {headline}; mAP {score['mean_average_precision']:.1%}"
    if "calibration_error" in score:
        headline += f"; calibration error {score['calibration_error']:.3f}"
    yield from (headline[0].upper() + headline[1:], "")
    if "per_part_iou" in score:
        ious = [[name, f"{iou:.1%}"] for name, iou in score["per_part_iou"].items()]
        yield from _table(["part", "IoU"], ious)
        if len(mious := score["per_category_miou"]) > 1:
            yield ""
            yield from _table(["category", "mIoU"], [[k, f"{v:.1%}"] for k, v in mious.items()])
        if unknown := score["unknown_points"]:
            yield f"{unknown:,} points are of parts that the model lacks, and count as mistakes"
        return
    classes, whole = score["classes"], len(score["classes"]) <= _MOST_CLASSES_IN_MATRIX
    body = []
    for name, counts in zip(classes, score["confusion"]):
        if name in score["per_class_accuracy"]:
            wrong = sorted((-n, other) for other, n in zip(classes, counts) if n and other != name)
            confusion = counts if whole else [", ".join(f"{other} {-n}" for n, other in wrong)]
            body.append([name, sum(counts), f"{score['per_class_accuracy'][name]:.1%}", *confusion])
    columns = [f"as {name}" for name in classes] if whole else ["taken for"]
    yield from _table(["class", "shapes", "accuracy", *columns], body, left=1 if whole else 4)


def run(rows: list[Row]) -> Lines:
    (result,) = rows
    chosen = result["chosen"] or {}
    for key in "val_accuracy", "val_instance_miou", "probe_accuracy":
        if key in chosen:
            kept = f"Kept epoch {chosen['epoch']:g} of {result['epochs']:g}"
            score = f"{key.replace('_', ' ')} {chosen[key]:.1%}"
            yield f"{kept if result['steps'] else 'Fitted a head'}: {score}"
    if result["test"]:
        yield f"Test {_headline(result['test'])}"
    yield f"Saved in {result['run']}"


def demo(rows: list[Row]) -> Lines:
    (result,) = rows
    yield from ("", f"Held-out shapes of {result['data']} (synthetic, so easier than scans):")
    yield from scores([result["scores"]])
    yield from ("", "A new file:")
    yield from predictions([result["prediction"]])
    yield from ("", "Parts of held-out chairs:")
    yield from scores([result["segmentation"]["scores"]])
    yield from ("", "A new scan:")
    yield from parts([result["segmentation"]])
    again = shlex.join(["pointel", "predict", result["run"], result["prediction"]["file"]])
    yield from (
        "",
        f"To repeat that:   {again}",
        "On your own data: pointel train FOLDER --out RUN",
        f"Open the reports: {result['segmentation']['report']} and {result['report']}",
    )


def inspection(rows: list[Row]) -> Lines:
    (report,) = rows
    faults = ("problems", "unreadable")
    for key, value in report.items():
        title = key.replace("_", " ")
        if not value:
            continue
        if key in faults or key.startswith("identical_"):
            yield f"{title} ({len(value):,}):"
            yield from (f"  {item if key in faults else ' = '.join(item)}" for item in value)
        elif key == "identical":
            yield f"identical shapes: {abridged([' = '.join(same) for same in value])}"
        elif key == "left_out_by_file":
            files = [f"{name} ({sum(counts.values()):,})" for name, counts in value.items()]
            yield f"outliers or withheld points are left out of: {abridged(files, 20)}"
        elif key == "imbalance":
            yield f"imbalance: the largest class is {value:.1f} times the smallest"
        elif isinstance(value, dict):
            yield f"{title}: " + ", ".join(f"{name} {count:,}" for name, count in value.items())
        else:
            yield f"{title}: {abridged(value, 20) if isinstance(value, list) else value}"


def grid(rows: list[Row]) -> Lines:
    settings = [key for key in rows[0] if key not in ("score", "mean", "std", "values")]
    body = [
        [*(row[key] for key in settings), row["score"], f"{row['mean']:.1%}", f"{row['std']:.1%}"]
        for row in rows
    ]
    cells = [["-" if cell is None else cell for cell in line] for line in body]
    yield from _table([*settings, "score", "mean", "std"], cells, left=len(settings) + 1)
