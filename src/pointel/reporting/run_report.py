"""A run's report. What cannot be shown is left out, with a note that says why."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from pointel.data.dataset import Dataset
from pointel.data.entry import IN_MEMORY
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.models.base import ViewEncoder
from pointel.reporting import charts, drawing, evidence, gallery, tables
from pointel.reporting.budget import ReportBudget
from pointel.reporting.page import asset, render_sections, require_page_name, write_page
from pointel.reporting.shapes import find_shapes, open_data, require_some
from pointel.runtime.run_dir import RunFolder
from pointel.utils.logging import logger

_NAME_THE_DATA = "Name it with `pointel report RUN --data DATA`."


def write_report(
    model: Model, run: Path, data: Path | None = None, out: Path | None = None
) -> Path:
    """The report of `model`, loaded from `run`. `data` is where the run's data is now."""
    folder = RunFolder(run)
    out = _destination(folder, out)
    metadata = folder.read_config()[1]
    objects = metadata.settings.get("objects")
    dataset, notes = open_data(model, data, objects) if data else None, []
    recorded = None if data else metadata.data
    if recorded and Path(recorded).name == IN_MEMORY.name:
        notes.append("The run was trained on data in memory, so no shape is drawn.")
    elif recorded:
        try:
            dataset = open_data(model, Path(recorded), objects)
        except PointelError:
            notes.append(f"The data is no longer at {recorded}, so no shape is drawn.")
    elif not data:
        notes.append("The run does not record where its data is, so no shape is drawn.")
    report = _Report(
        model, folder, dataset, ReportBudget(), [f"{n} {_NAME_THE_DATA}" for n in notes]
    )
    if data:
        require_some(report.shapes, data, run)
    report.write(out)
    for note in report.notes:
        logger.info(note)
    return out


def report_after_training(
    model: Model, folder: RunFolder, dataset: Dataset, budget: ReportBudget
) -> None:
    try:
        out = _destination(folder, None)
        _Report(model, folder, dataset, budget, []).write(out)
        logger.info(f"Report: {out}")
    except Exception as error:  # whatever it is, the caller must still get the trained model
        cause = error if isinstance(error, PointelError) else repr(error)
        logger.info(
            f"The run is saved, but not its report ({cause}). `pointel report` tries again."
        )


def _destination(folder: RunFolder, out: Path | None) -> Path:
    if out is None and folder.report.exists() and not folder.has_report:
        raise PointelError(
            f"{folder.report}: was not written by pointel; move it, or name another file with --out"
        )
    require_page_name(out := out or folder.report)
    return out


class _Report:
    def __init__(
        self,
        model: Model,
        folder: RunFolder,
        dataset: Dataset | None,
        budget: ReportBudget,
        notes: list[str],
    ) -> None:
        self.model, self.folder, self.budget, self.notes = model, folder, budget, notes
        self.origin, self.shapes = folder.read_config()[1], find_shapes(model, dataset)
        self.figures: list[charts.Figure] = []

    def write(self, out: Path) -> None:
        from plotly.offline import get_plotlyjs

        model, shapes, scored, images = self.model, self.shapes, None, []
        if shapes.dataset and (gone := int((shapes.rows < 0).sum())):
            self.notes.append(
                f"{gone:,} of the {len(shapes.names):,} {shapes.kind} shapes have changed or gone "
                f"from {shapes.dataset.path}, and are not drawn."
            )
        with self._or_note("The worst mistakes are left out"):
            scored = evidence.score(model, self.folder, shapes, self.budget)
        if isinstance(model.network.encoder, ViewEncoder):
            with self._or_note("The image model's views are left out"):
                images = gallery.seen_images(model, shapes, self.budget)
        stored = model.metrics.get("test")
        if stored and scored and not model.task.is_current(stored):
            stored = None
        scores = stored or (scored and scored.scores)
        if scored and not stored and len(scored.shapes) < len(shapes.names):
            self.notes.append(
                f"The scores are of {len(scored.shapes):,} of the {len(shapes.names):,} "
                f"{shapes.kind} shapes, taken from each class in turn. `pointel eval` scores all."
            )
        tiles = gallery.tiles(model, shapes, scored)
        wrong = gallery.mistaken(model, shapes, scored)
        looked_at = len(scored.shapes) if scored else 0
        of_all = f" of the {len(shapes.names):,}" if looked_at < len(shapes.names) else ""
        values: dict[str, Any] = {
            "title": self.folder.path.resolve().name,
            "config": model.config,
            "origin": self.origin,
            "is_supervised": model.task.is_supervised,
            "is_frozen": model.network.encoder.is_frozen,
            "metrics": model.metrics,
            "num_views": model.network.encoder.num_views,
            "shapes": shapes,
            "scores": scores,
            "looked_at": looked_at,
            "among": f"{looked_at:,}{of_all} {shapes.kind} shapes",
            "mistakes": int(wrong.sum()),
            "headlines": tables.headlines(model, scores, shapes.kind),
            "estimate": tables.estimate(model),
            "curves": self._curves(),
            "draw_confusion": self._confusion,
            "draw": self._add,
            "figures": self._task_figures(scored),
            "maps": self._maps(scored, wrong),
            "tiles": tiles,
            "images": images,
            "class_colours": drawing.colours(len(shapes.classes)),
            "part_colours": drawing.colours(len(model.classes)),
            "sizes": tables.split_sizes(model.splits),
            "settings": tables.settings(model, self.origin.settings),
            "written": f"pointel {version('pointel')} on {date.today()}",
        }
        embedded = {
            "figures": self.figures,
            "clouds": [tile.cloud for tile in tiles],
            "colours": {"parts": values["part_colours"], "wrong": drawing.WRONG},
            "pose": [drawing.AZIMUTH, drawing.ELEVATION],
        }
        # A task's template adds its figures as it is rendered, so it goes first.
        values["sections"] = render_sections(f"{model.task.name}.html", values)
        scripts = [asset("viewer.js"), *([get_plotlyjs(), asset("charts.js")] * bool(self.figures))]
        write_page(out, "report.html", scripts, notes=self.notes, embedded=embedded, **values)

    @contextmanager
    def _or_note(self, loss: str) -> Iterator[None]:
        try:
            yield
        except PointelError as error:
            self.notes.append(f"{loss}. {error}.")

    def _add(self, figure: charts.Figure) -> int:
        self.figures.append(figure)
        return len(self.figures) - 1

    def _task_figures(self, scored: evidence.Scored | None) -> dict[str, charts.Figure]:
        if not scored:
            return {}
        names = [charts.literal(self.shapes.names[shape]) for shape in scored.shapes]
        return self.model.task.figures(scored.outputs, names)

    def _curves(self) -> dict[str, int]:
        history, chosen = [], self.model.metrics.get("chosen") or {}
        with self._or_note("The learning curves are left out"):
            history = self.folder.read_history()
        drawn = charts.curves(history, chosen.get("epoch"), self.model.task.score_titles)
        return {title: self._add(figure) for title, figure in drawn.items()}

    def _confusion(self, scores: dict[str, Any]) -> dict[str, Any]:
        figure = charts.confusion(np.array(scores["confusion"]), scores["classes"])
        return {
            "figure": self._add(figure),
            "cells": figure["cells"],
            "classes": tables.per_class(scores),
            "pairs": tables.confused_pairs(scores),
        }

    def _maps(self, scored: evidence.Scored | None, wrong: np.ndarray) -> list[dict[str, Any]]:
        model, shapes, origin = self.model, self.shapes, self.origin
        after = evidence.features(model, shapes, scored, self.budget)
        stages = {"": (after, wrong)}
        is_still = origin.settings.get("freeze") or model.network.encoder.is_frozen
        if origin.init and len(shapes.present) and not is_still:
            with self._or_note("The features before fine-tuning are left out"):
                before = evidence.features_before(model, origin, shapes, after, self.budget)
                stages = {
                    "Before fine-tuning": (before, np.zeros_like(wrong)),
                    "After fine-tuning": (after, wrong),
                }
        maps = (self._map(title, *stage, scored) for title, stage in stages.items())
        return [drawn for drawn in maps if drawn]

    def _map(
        self,
        title: str,
        features: evidence.Features,
        crossed: np.ndarray,
        scored: evidence.Scored | None,
    ) -> dict[str, Any] | None:
        shapes, own = self.shapes, features.shapes
        if len(own) < charts.LEAST_MAPPED:
            if len(shapes.present) >= charts.LEAST_MAPPED:
                self.notes.append(
                    f"There was no time to map the features {title.lower()}".rstrip()
                    + ". `pointel report` allows more than training does."
                )
            return None
        names, places = [shapes.names[shape] for shape in own], shapes.indices(shapes.classes)
        figure = charts.feature_map(
            features.values, names, places[own], shapes.classes, crossed[own]
        )
        each = self.model.task.shape_scores(scored.outputs) if scored else None
        if scored and each is not None and len(figure["data"]) == 1:
            shades = np.full(len(shapes.names), np.nan)
            shades[scored.shapes] = each
            charts.shade(figure, shades[own], *self.model.task.shading)
        return {"title": title, "count": len(own), "figure": self._add(figure)}
