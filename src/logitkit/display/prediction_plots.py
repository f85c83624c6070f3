"""The plots of a prediction study, and of drift."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.display.canvas import (
    GREY,
    GUIDE,
    axes,
    caption,
    colour,
    legend,
    legend_below,
    literal,
    next_colour,
    split_by_class,
)
from logitkit.errors import UnavailableError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from logitkit.evaluation.metrics import Evaluation

# Below the curve, the histogram of each outcome takes this share of the probability axis.
HISTOGRAM_HEIGHT = 0.09
BAND: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}


def in_sample_title(what: str, evaluation: Evaluation) -> str:
    return f"{what}, in-sample" if evaluation.in_sample else what


def draw_calibration(evaluation: Evaluation, ax: Axes | None) -> Axes:
    """A smooth curve for each class. For two classes, also the groups of rows and a histogram."""
    curves, groups = split_by_class(evaluation.calibration_curve), evaluation.calibration
    ax = axes(ax)
    is_first = not ax.get_lines()
    ax.plot([0, 1], [0, 1], **GUIDE)
    for name, curve in curves:
        ink = next_colour(ax)
        if name is None:
            slope = evaluation.calibration_slope
            name = f"Slope {slope:.2f}" if np.isfinite(slope) else "Smoothed"
            points = groups["predicted"], groups["observed"]
            ax.plot(*points, "o", markersize=4, color=ink, markerfacecolor="white", zorder=3)
        ax.fill_between(curve["predicted"], curve["lower"], curve["upper"], color=ink, **BAND)
        ax.plot(curve["predicted"], curve["observed"], color=ink, label=name)
    # The histograms of models that share the axes would cover each other.
    _frame_calibration(ax, evaluation._histogram if is_first else None)
    legend(ax, "upper left" if len(curves) == 1 else "best")
    title = in_sample_title("Calibration", evaluation)
    return caption(ax, title, "Predicted probability", "Observed share")


def draw_validation(
    table: pd.DataFrame | None, histogram: pd.DataFrame | None, method: str, ax: Axes | None
) -> Axes:
    """`table` is `Validation.calibration`."""
    if table is None:
        raise UnavailableError("This validation has no calibration curve. Validate again.")
    ax = axes(ax)
    ax.plot([0, 1], [0, 1], **GUIDE)
    corrected = "Corrected for optimism" if method == "bootstrap" else "Cross-validated"
    for name, curve in split_by_class(table):
        ink, x = next_colour(ax), curve["predicted"]
        ax.fill_between(x, curve["lower"], curve["upper"], color=ink, **BAND)
        ax.plot(x, curve["validated"], color=ink, label=name or corrected)
        ax.plot(x, curve["apparent"], "--", color=ink, lw=1, label=None if name else "Apparent")
    _frame_calibration(ax, histogram)
    legend(ax, "upper left")
    title = "Validated calibration" + " (dashed: apparent)" * ("class" in table)
    return caption(ax, title, "Predicted probability", "Observed share")


def _frame_calibration(ax: Axes, histogram: pd.DataFrame | None) -> None:
    """Fit the axes to the curves, since rare events would otherwise huddle in one corner."""
    drawn = [line.get_xydata() for line in ax.get_lines() if line.get_linestyle() != ":"]
    top = min(1.0, 1.15 * max(float(np.nanmax(points, initial=0)) for points in drawn)) or 1.0
    bottom = min(-0.02 * top, ax.get_ylim()[0] if ax.patches else 0)
    if histogram is not None:
        height = HISTOGRAM_HEIGHT * top
        middle, edges = -height - 0.03 * top, [0.0, *histogram["upper"]]
        for name, side, ink in (("events", 1, colour(1)), ("others", -1, GREY)):
            # Each has its own scale, or rare events would not show.
            tops = middle + side * height * histogram[name] / (histogram[name].max() or 1)
            label = "Events" if side > 0 else "Non-events"
            ax.stairs(tops, edges, baseline=middle, fill=True, color=ink, alpha=0.6, label=label)
        bottom = middle - 1.15 * height
    ax.set(xlim=(-0.02 * top, 1.02 * top), ylim=(0, 1.02 * top))
    ax.set_yticks([tick for tick in ax.get_yticks() if 0 <= tick <= 1.02 * top])
    ax.set_ylim(bottom, 1.02 * top)


def draw_decision_curve(
    evaluation: Evaluation, ax: Axes | None, thresholds: Any = None, label: str | None = None
) -> Axes:
    if thresholds is None:  # up to where the model flags hardly any row
        evaluation.net_benefit(0.5)  # says why not, for several classes
        (ranking,) = evaluation._rankings.values()
        flagged = ranking.hits + ranking.false_alarms
        high = float(ranking.scores[np.searchsorted(flagged, flagged[-1] / 100)])
        thresholds = np.linspace(0, min(1.2 * high, 0.95), 120)
    table = evaluation.net_benefit(thresholds).sort_values("threshold")
    ax, x = axes(ax), table["threshold"]
    is_first = not ax.get_lines()
    ax.plot(x, table["model"], color=next_colour(ax), label=literal(label or "Model", 30), zorder=3)
    if is_first:
        ax.plot(x, table["all"], "--", color=GREY, linewidth=1.2, label="Treat all")
        ax.plot(x, table["none"], color="black", linewidth=0.8, label="Treat none")
    # Treating all falls without limit, and only its part above zero matters.
    top = float(table[["model", "all"]].to_numpy().max(initial=0)) or 0.1
    top = max(top, 0 if is_first else ax.get_ylim()[1] / 1.08)
    ax.set_ylim(-0.2 * top, 1.08 * top)
    legend(ax, "upper right")
    title = in_sample_title("Decision curve", evaluation)
    return caption(ax, title, "Threshold probability", "Net benefit")


def draw_drift(name: str, bins: pd.DataFrame, ax: Axes | None) -> Axes:
    """One variable's rows of ``stability(detail=True)``; of many, those that moved most."""
    from matplotlib.ticker import PercentFormatter

    most, psi = 12, bins["psi"].sum()
    shown = bins.iloc[np.sort(np.argsort(-bins["psi"].to_numpy(), kind="stable")[:most])]
    ax, places = axes(ax), np.arange(len(shown))
    ax.barh(places - 0.2, shown["expected"], 0.4, color=GREY, label="Training rows")
    ax.barh(places + 0.2, shown["actual"], 0.4, color=colour(0), label="New rows")
    ax.set_yticks(places, [literal(label, 22) for label in shown.index], fontsize="small")
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.locator_params(axis="x", nbins=5)
    legend_below(ax)
    title = f"{literal(name, 22)}: PSI {psi:.3f}"
    title += f"\n{most} of {len(bins):,} bins" * (len(bins) > most)
    return caption(ax, title, "Share of the rows")
