"""The plot that shows whether the chains of a multiple imputation have settled."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from logitkit.display.canvas import GUIDE, SIZE, axes, caption, colour, legend, literal, tidy
from logitkit.errors import DataError, UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.formula.levels import as_level
from logitkit.imputation.tables import Completed
from logitkit.text import level_name, preview

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CHAINS = 20  # more would only cover each other
MOST_PANELS, PANEL_SIZE = 12, (3.8, 2.9)


def chains_of(fitted: Fitted) -> Completed:
    completed = fitted.imputations and fitted.imputations.completed
    if not completed:
        raise UnavailableError(
            "The chains are kept only by a model that imputed its own data, until it is saved. "
            "Fit it with missing=lk.MultipleImputation()."
        )
    if not completed.variables:
        raise UnavailableError("No value was missing, so nothing was imputed.")
    return completed


def most_missing(completed: Completed, most: int = MOST_PANELS) -> list[str]:
    return sorted(completed.gaps, key=lambda name: -completed.gaps[name])[:most]


def draw_imputations(fitted: Fitted, variable: str | None, ax: Axes | None) -> Axes:
    completed = chains_of(fitted)
    names = most_missing(completed) if variable is None else [variable]
    if names[0] not in completed.gaps or (ax is not None and len(names) > 1):
        raise DataError(f"Name one of the imputed variables: {preview(completed.gaps, 12)}.")
    if len(names) == 1:
        return draw_chains(completed, names[0], axes(ax))
    from matplotlib import pyplot

    columns = 2 if len(names) in (2, 4) else 3
    rows = -(-len(names) // columns)
    size = max(columns * PANEL_SIZE[0], SIZE[0]), rows * PANEL_SIZE[1]
    figure = pyplot.figure(figsize=size, layout="constrained")
    for place, name in enumerate(names, 1):
        draw_chains(completed, name, tidy(figure.add_subplot(rows, columns, place)), place == 1)
    return figure.axes[0]


def draw_chains(completed: Completed, name: str, ax: Axes, has_legend: bool = True) -> Axes:
    place = [one.name for one in completed.variables].index(name)
    variable, means = completed.variables[place], completed.means[place]
    steps, seen = np.arange(1, means.shape[1] + 1), variable.sources[variable.known]
    # A single variable needs one iteration, and a line of one point cannot be seen.
    marker = "o" if len(steps) == 1 else None
    style: dict[str, Any] = {"color": colour(0), "alpha": 0.35, "linewidth": 0.8, "marker": marker}
    ax.plot(steps, means[:MOST_CHAINS].T, **style)[0].set_label("Chains")
    ax.plot(steps, means.mean(axis=0), color=colour(1), linewidth=2, marker=marker, label="Average")
    ax.axhline(np.delete(variable.shown, variable.gaps).mean(), **GUIDE, label="Observed")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    if has_legend:
        ax.margins(y=0.22)
        legend(ax, "upper center", ncols=3, columnspacing=1.0, handlelength=1.4)
    measure = "Mean" if variable.method == "predictive mean matching" else "Mean level, from 0"
    if variable.method == "logistic":
        column = completed.rows.features.rename(columns=str)[name]
        level = as_level(column.iloc[seen[variable.shown[seen].argmax()]])
        measure = f"Share of {literal(level_name(level), 20)}"
    title = f"{literal(name, 24)}: {completed.gaps[name]:,} imputed"
    return caption(ax, title, "Iteration", measure)
