"""Plots of an evaluation: how predictions compare with what was observed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.display.canvas import (
    GUIDE,
    axes,
    caption,
    colour,
    legend,
    legend_below,
    literal,
    next_colour,
    split_by_class,
    thinned,
)
from logitkit.errors import UnavailableError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from logitkit.evaluation.metrics import Evaluation

MOST_NUMBERED_CLASSES = 12
MOST_NAMED_CLASSES = 30
UNIT = (-0.02, 1.02)


def draw_roc(evaluation: Evaluation, ax: Axes | None) -> Axes:
    curves = _usable_curves(evaluation.curve)
    ax = axes(ax)
    ax.plot([0, 1], [0, 1], **GUIDE)
    for label, curve in curves:
        x, y = curve["false_positive_rate"].to_numpy(), curve["recall"].to_numpy()
        area = np.trapezoid(y, x)
        name = f"AUC {evaluation.auc:.3f}" if label is None else f"{label} (AUC {area:.3f})"
        ax.plot(*thinned(x, y), color=next_colour(ax), label=name)
    legend(ax, "lower right")
    ax.set(xlim=UNIT, ylim=UNIT)
    title = _title("ROC curve", evaluation)
    return caption(ax, title, "False positive rate", "True positive rate (recall)")


def draw_precision_recall(evaluation: Evaluation, ax: Axes | None) -> Axes:
    curves = _usable_curves(evaluation.curve)
    ax = axes(ax)
    for label, curve in curves:
        curve = curve.dropna(subset="precision")
        recall, precision = curve["recall"].to_numpy(), curve["precision"].to_numpy()
        name = f"Average precision {evaluation.average_precision:.3f}" if label is None else label
        points = thinned(np.r_[0, recall], np.r_[precision[:1], precision])
        ax.plot(*points, drawstyle="steps-pre", color=next_colour(ax), label=name)
        if label is None:  # flagging every row has the precision of chance
            ax.axhline(precision[-1], **GUIDE)
    legend(ax, "lower left" if evaluation.average_precision > 0.45 else "upper right")
    ax.set(xlim=UNIT, ylim=UNIT)
    return caption(ax, _title("Precision and recall", evaluation), "Recall", "Precision")


def draw_calibration(evaluation: Evaluation, ax: Axes | None) -> Axes:
    curves = _usable_curves(evaluation.calibration)
    ax = axes(ax)
    ax.plot([0, 1], [0, 1], **GUIDE)
    for name, bins in curves:
        if name is None:
            slope = evaluation.calibration_slope
            name = f"Slope {slope:.2f}" if np.isfinite(slope) else "Groups of rows"
        points = bins["predicted"], bins["observed"]
        ax.plot(*points, "o-", markersize=4.5, linewidth=1.2, color=next_colour(ax), label=name)
    # Rare events would otherwise huddle in one corner.
    largest = max(np.max(line.get_xydata()) for line in ax.get_lines() if line.get_marker() == "o")
    top = min(1.0, 1.15 * float(largest)) or 1.0
    limits = (-0.02 * top, 1.02 * top)
    ax.set(xlim=limits, ylim=limits)
    legend(ax, "upper left" if len(curves) == 1 else "best")
    return caption(ax, _title("Calibration", evaluation), "Predicted probability", "Observed share")


def draw_thresholds(evaluation: Evaluation, ax: Axes | None) -> Axes:
    if evaluation.threshold is None:
        raise UnavailableError(
            "No threshold decides these predictions: only a binary model has one. Use `plot.roc` "
            "or `plot.confusion`."
        )
    ((_, curve),) = _usable_curves(evaluation.curve)
    curve = curve[curve["threshold"].between(0, 1)]
    ax = axes(ax)
    names = {"precision": "Precision", "recall": "Recall", "f1": "F1", "accuracy": "Accuracy"}
    for index, (column, name) in enumerate(names.items()):
        points = thinned(curve["threshold"].to_numpy(), curve[column].to_numpy())
        ax.plot(*points, drawstyle="steps-post", color=colour(index), label=name)
    ax.axvline(evaluation.threshold, **GUIDE)
    ax.set(ylim=UNIT)
    legend_below(ax, handlelength=1.2)
    return caption(ax, _title("Choice of threshold", evaluation), "Threshold")


def draw_confusion(evaluation: Evaluation, ax: Axes | None) -> Axes:
    from matplotlib.colors import LinearSegmentedColormap

    table = evaluation.confusion
    counts = table.to_numpy(float)
    totals = counts.sum(axis=1, keepdims=True)
    # Shading by share of the row keeps a rare class visible.
    shares = counts / np.where(totals > 0, totals, 1)
    size = len(counts)
    ax = axes(ax, (5.6, 4.6) if size <= 6 else (7.5, 6.5))
    shades = LinearSegmentedColormap.from_list("share", ["#f3f7fb", "#00507f"])
    edges = np.arange(size + 1) - 0.5
    mesh = ax.pcolormesh(edges, edges, shares, cmap=shades, vmin=0, vmax=1, edgecolors="white")
    mesh.set(linewidth=1.5 * (size <= MOST_NUMBERED_CLASSES), rasterized=size > MOST_NAMED_CLASSES)
    ax.set_ylim(size - 0.5, -0.5)
    if size <= MOST_NUMBERED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            text, share = f"{count:,.0f}" if count >= 100 else f"{count:.3g}", shares[row, column]
            text, font = (f"{text}\n{share:.0%}", "medium") if size <= 4 else (text, "x-small")
            ink = "white" if share > 0.6 else "black"
            ax.text(column, row, text, ha="center", va="center", color=ink, fontsize=font)
    else:
        ax.figure.colorbar(mesh, ax=ax, label="Share of the observed class")
    places = range(0, size, -(-size // MOST_NAMED_CLASSES))
    labels = [table.index[place] for place in places]
    is_crowded = len(labels) > 3 and len(labels) * max(len(str(name)) for name in labels) > 36
    width, lines = (32 // max(size, 2), 3) if size <= 3 else (16, 1)
    names = [literal(name, width, lines) for name in labels]
    font = "medium" if size <= 6 else "small"
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(places, names, fontsize=font, **(slant if is_crowded else {}))
    ax.set_yticks(places, names, fontsize=font)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    return caption(ax, _title("Confusion matrix", evaluation), "Predicted", "Observed")


def _title(what: str, evaluation: Evaluation) -> str:
    return f"{what}, in-sample" if evaluation.in_sample else what


def _usable_curves(table: pd.DataFrame) -> list[tuple[str | None, pd.DataFrame]]:
    rates = [name for name in ("recall", "false_positive_rate") if name in table]
    usable = [
        (name, part) for name, part in split_by_class(table) if len(part.dropna(subset=rates))
    ]
    if not usable:
        raise UnavailableError("A curve needs rows of two classes, but these are all of one.")
    return usable
