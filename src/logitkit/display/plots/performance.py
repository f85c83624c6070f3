"""Pictures of an evaluation: how predictions compare with what was observed."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.display.plots.canvas import (
    GREY,
    axes,
    caption,
    colour,
    legend,
    legend_below,
    literal,
    next_colour,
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
    curves = _by_class(evaluation.curve)
    ax = axes(ax)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    for label, curve in curves:
        x, y = curve["false_positive_rate"].to_numpy(), curve["recall"].to_numpy()
        name = (
            f"AUC {evaluation.auc:.3f}"
            if label is None
            else f"{literal(label, 24)} (AUC {np.trapezoid(y, x):.3f})"
        )
        ax.plot(*thinned(x, y), color=next_colour(ax), label=name)
    legend(ax, "lower right")
    ax.set(xlim=UNIT, ylim=UNIT)
    title = _title("ROC curve", evaluation)
    return caption(ax, title, "False positive rate", "True positive rate (recall)")


def draw_precision_recall(evaluation: Evaluation, ax: Axes | None) -> Axes:
    curves = _by_class(evaluation.curve)
    ax = axes(ax)
    for label, curve in curves:
        curve = curve.dropna(subset="precision")
        recall, precision = curve["recall"].to_numpy(), curve["precision"].to_numpy()
        name = (
            f"Average precision {evaluation.average_precision:.3f}"
            if label is None
            else literal(label, 24)
        )
        points = thinned(np.r_[0, recall], np.r_[precision[:1], precision])
        ax.plot(*points, drawstyle="steps-pre", color=next_colour(ax), label=name)
        if label is None:  # flagging every row has the precision of chance
            ax.axhline(precision[-1], color=GREY, linestyle=":", linewidth=1)
    legend(ax, "lower left" if evaluation.average_precision > 0.45 else "upper right")
    ax.set(xlim=UNIT, ylim=UNIT)
    return caption(ax, _title("Precision and recall", evaluation), "Recall", "Precision")


def draw_calibration(evaluation: Evaluation, ax: Axes | None) -> Axes:
    curves = _by_class(evaluation.calibration)
    ax = axes(ax)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", linewidth=1)
    for label, bins in curves:
        name = literal(label, 24)
        if label is None:
            slope = evaluation.calibration_slope
            name = f"Slope {slope:.2f}" if np.isfinite(slope) else "Groups of rows"
        ax.plot(
            bins["predicted"],
            bins["observed"],
            "o-",
            markersize=4.5,
            linewidth=1.2,
            color=next_colour(ax),
            label=name,
        )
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
    ((_, curve),) = _by_class(evaluation.curve)
    curve = curve[curve["threshold"].between(0, 1)]
    ax = axes(ax)
    names = {"precision": "Precision", "recall": "Recall", "f1": "F1", "accuracy": "Accuracy"}
    for index, (column, name) in enumerate(names.items()):
        points = thinned(curve["threshold"].to_numpy(), curve[column].to_numpy())
        ax.plot(*points, drawstyle="steps-post", color=colour(index), label=name)
    ax.axvline(evaluation.threshold, color=GREY, linestyle=":", linewidth=1)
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
    mesh = ax.pcolormesh(
        np.arange(size + 1) - 0.5,
        np.arange(size + 1) - 0.5,
        shares,
        cmap=shades,
        vmin=0,
        vmax=1,
        edgecolors="white",
        linewidth=1.5 * (size <= MOST_NUMBERED_CLASSES),
        rasterized=size > MOST_NAMED_CLASSES,
    )
    ax.set_ylim(size - 0.5, -0.5)
    if size <= MOST_NUMBERED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            text = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
            ax.text(
                column,
                row,
                f"{text}\n{shares[row, column]:.0%}" if size <= 4 else text,
                ha="center",
                va="center",
                color="white" if shares[row, column] > 0.6 else "black",
                fontsize="medium" if size <= 4 else "x-small",
            )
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


def _by_class(table: pd.DataFrame) -> list[tuple[Any, pd.DataFrame]]:
    """Return each class's rows of a table; for two classes, the one table with no label."""
    parts = table.groupby("class", sort=False) if "class" in table else [(None, table)]
    rates = [name for name in ("recall", "false_positive_rate") if name in table]
    usable = [(label, part) for label, part in parts if len(part.dropna(subset=rates))]
    if not usable:
        raise UnavailableError("A curve needs rows of two classes, but these are all of one.")
    return usable
