"""Figures for plotly.js. Axes are numbered and only labelled with names, so "007" stays "007"."""

import html
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pointel.reporting.drawing import WRONG, colours
from pointel.utils.logging import printable

Figure = dict[str, Any]

LEAST_MAPPED, MOST_CONFUSED = 5, 60
_BLUE, _LONGEST_LABEL, _MOST_LABELS = "#0072b2", 22, 50
_LOSSES = {"loss": "loss", "imc": "IMC", "cmc": "CMC"}
_SHARES = {"tickformat": ".1~%", "autorangeoptions": {"clipmin": 0, "clipmax": 1.01}}
_OTHERS = {"spread": "Spread of embeddings", "rank": "Rank of embeddings"}


def literal(name: str, most: int | None = None) -> str:
    """plotly reads tags and entities in any label. charts.js turns off its reading of `$`."""
    name = printable(name)
    return html.escape(name[: most - 1] + "…" if most and len(name) > most else name, quote=False)


def curves(
    history: Sequence[Mapping[str, float]], chosen: float | None, scores: Mapping[str, str]
) -> dict[str, Figure]:
    """By title. `scores` names the validation scores, and a dotted line marks the kept epoch."""
    panels = {"Training loss": _LOSSES}
    for key, title in {**scores, **_OTHERS, "learning_rate": "Learning rate"}.items():
        panels[title] = {key: title}
    line = {"type": "line", "x0": chosen, "x1": chosen, "yref": "paper", "y0": 0, "y1": 1}
    marks = [line | {"line": {"dash": "dot", "width": 1, "color": "#667"}}] if chosen else []
    figures = {}
    for title, series in panels.items():
        drawn = (_curve(history, *pair, tint) for pair, tint in zip(series.items(), colours(3)))
        if traces := [trace for trace in drawn if trace["x"]]:
            is_share = any(key.endswith(("accuracy", "miou")) for key in series)
            layout = {
                "xaxis": {"title": {"text": "epoch"}, "rangemode": "tozero"},
                "yaxis": _SHARES if is_share else {"tickformat": ".3~g"},
                "shapes": marks,
                "showlegend": len(traces) > 1,
                "legend": {"x": 1, "xanchor": "right"},
            }
            figures[title] = {"data": traces, "layout": layout}
    return figures


def _curve(history: Sequence[Mapping[str, float]], key: str, name: str, colour: str) -> Figure:
    rows = [row for row in history if "epoch" in row and math.isfinite(row.get(key, math.nan))]
    return {
        "x": [row["epoch"] for row in rows],
        "y": [row[key] for row in rows],
        "name": name,
        "mode": "lines+markers" if len(rows) < 30 else "lines",
        "line": {"color": colour, "width": 2},
        "marker": {"size": 5},
        "hovertemplate": "epoch %{x}: %{y}<extra></extra>",
    }


def confusion(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """Blue on the diagonal and red off it. Of very many classes, those most often confused."""
    totals, errors = counts.sum(1), counts - np.diag(counts.diagonal())
    shown = np.sort((-errors.sum(0) - errors.sum(1)).argsort(stable=True)[:MOST_CONFUSED]).tolist()
    places = list(range(len(shown)))
    shades: list[list[float | None]] = [[None] * len(shown) for _ in shown]
    hovers, numbers = [[""] * len(shown) for _ in shown], []
    for y, x in np.argwhere(counts[np.ix_(shown, shown)]).tolist():
        true, given = shown[y], shown[x]
        count = int(counts[true, given])
        shade = 0.1 + 0.9 * math.sqrt(count / totals[true])  # so that a single mistake shows
        shades[y][x] = round(shade if x == y else -shade, 3)
        hovers[y][x] = (
            f"{count:,} of {totals[true]:,} {literal(classes[true])}<br>"
            f"predicted as {literal(classes[given])}"
        )
        numbers.append((x, y, str(count), "#fff" if shade > 0.65 else "#1c2430"))
    cells = {
        "type": "heatmap",
        "z": shades,
        "zmin": -1,
        "zmax": 1,
        "colorscale": [[0, WRONG], [0.5, "#fff"], [1, _BLUE]],
        "showscale": False,
        "text": hovers,
        "hoverinfo": "text",
        "hoverongaps": False,
        "xgap": 1,
        "ygap": 1,
    }
    xs, ys, texts, inks = zip(*numbers) if numbers else ((),) * 4
    font = {"color": inks, "size": 13 if len(shown) <= 20 else 9}
    labels = {"x": xs, "y": ys, "text": texts, "mode": "text", "textfont": font}
    axis = {
        "tickvals": places,
        "ticktext": [literal(classes[place], _LONGEST_LABEL) for place in shown],
        "tickfont": {"size": 12 if len(shown) <= 20 else 10},
        "showgrid": False,
    }
    ends = [-0.5, len(shown) - 0.5]
    layout = {
        "xaxis": axis | {"title": {"text": "predicted"}, "range": ends},
        "yaxis": axis | {"title": {"text": "true"}, "range": ends[::-1]},
        "plot_bgcolor": "#f6f7f9",
    }
    return {"data": [cells, labels | {"hoverinfo": "skip"}], "layout": layout, "cells": len(shown)}


def feature_map(
    features: np.ndarray,
    names: Sequence[str],
    places: np.ndarray,
    classes: Sequence[str],
    wrong: np.ndarray,
) -> Figure:
    """A t-SNE map with a trace for each class, whose place charts.js finds in `group`."""
    spots, tints, traces, labels = _tsne(features), colours(len(classes)), [], []
    for place in np.unique(places).tolist():
        own = np.flatnonzero(places == place)
        name = classes[place] if place >= 0 else "no label" if classes else ""
        marker = {
            "color": tints[place] if classes else _BLUE,
            "size": 6 if len(spots) > 200 else 9,
            "symbol": np.where(wrong[own], "x", "circle").tolist(),
        }
        x, y = spots[own].T.tolist()
        hovers = [f"{literal(names[shape])}<br>{literal(name)}" for shape in own.tolist()]
        trace = {"x": x, "y": y, "text": hovers, "marker": marker, "group": place}
        traces.append(trace | {"mode": "markers", "hoverinfo": "text"})
        if place >= 0 and 1 < len(classes) <= _MOST_LABELS:
            # At a member, as the mean of a split class may lie in another's cluster.
            middle = np.linalg.norm(spots[own, None] - spots[own], axis=2).sum(1).argmin()
            text = literal(name, _LONGEST_LABEL)
            labels.append({"x": x[middle], "y": y[middle], "text": text, "showarrow": False})
    style = {"font": {"size": 10}, "yshift": 11, "bgcolor": "#ffffffa0", "borderpad": 0}
    hidden = {"visible": False}
    layout = {"xaxis": hidden, "yaxis": hidden, "annotations": [a | style for a in labels]}
    return {"data": traces, "layout": layout | {"margin": dict.fromkeys("lrtb", 4)}}


def shade(figure: Figure, scores: np.ndarray, title: str, form: str) -> None:
    """Colours a map of one trace by each shape's score, where no classes tell its shapes apart."""
    (trace,) = figure["data"]
    trace["marker"] |= {
        "color": [None if math.isnan(x) else float(f"{x:.3g}") for x in scores.tolist()],
        "colorscale": [[0, WRONG], [0.5, "#d5dae1"], [1, _BLUE]],
        "colorbar": {"title": {"text": title}, "tickformat": form, "thickness": 10, "len": 0.6},
    }


def _tsne(features: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE

    values = np.nan_to_num(features - features.mean(0))
    # t-SNE divides by zero where all shapes embed alike.
    noise = np.random.default_rng(0).normal(0, 1e-5, values.shape)
    values = values / (values.std() or 1) + noise
    perplexity = min(30, (len(values) - 1) / 3)
    spots = TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(values)
    return spots.astype(float).round(2)
