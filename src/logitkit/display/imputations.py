"""Multiple imputation as a reader sees it: plots of the chains, and the report's section."""

from typing import Any

import numpy as np

from logitkit.display.canvas import (
    GUIDE,
    SIZE,
    Axes,
    axes,
    caption,
    colour,
    legend,
    literal,
    tidy,
)
from logitkit.display.names import Names
from logitkit.display.report_checks import terms_table
from logitkit.display.report_parts import MOST_PICTURES, fixed, picture
from logitkit.errors import DataError, UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.formula.levels import as_level
from logitkit.imputation.tables import Completed
from logitkit.inference.conditions import training_features
from logitkit.inference.terms import model_terms
from logitkit.text import preview

MOST_CHAINS = 20  # more would only cover each other
MOST_PANELS = 12  # a figure of imputations shows no more variables
PANEL_SIZE = (3.8, 2.9)  # inches


def observed_features(fitted: Fitted, what: str) -> Any:
    """The predictors of the training rows, with gaps where any values were imputed."""
    completed = fitted.completed
    return completed.rows.features if completed else training_features(fitted, what)


def most_missing(completed: Completed, most: int = MOST_PANELS) -> list[str]:
    return sorted(completed.gaps, key=lambda name: -completed.gaps[name])[:most]


def draw_imputations(fitted: Fitted, variable: str | None, ax: Axes | None) -> Axes:
    completed = fitted.completed
    if not completed:
        raise UnavailableError(
            "The chains are kept only by a model that imputed its own data, until it is saved. "
            "Fit it with missing=lk.MultipleImputation()."
        )
    if not completed.variables:
        raise UnavailableError("No value was missing, so nothing was imputed.")
    reader, names = Names(fitted), most_missing(completed) if variable is None else [variable]
    if names[0] not in completed.gaps or (ax is not None and len(names) > 1):
        raise DataError(f"Name one of the imputed variables: {preview(completed.gaps, 12)}.")
    if len(names) == 1:
        return draw_chains(completed, names[0], reader, axes(ax))
    from matplotlib import pyplot

    columns = 2 if len(names) in (2, 4) else 3
    rows = -(-len(names) // columns)
    size = max(columns * PANEL_SIZE[0], SIZE[0]), rows * PANEL_SIZE[1]
    figure = pyplot.figure(figsize=size, layout="constrained")
    for place, name in enumerate(names, 1):
        panel = tidy(figure.add_subplot(rows, columns, place))
        draw_chains(completed, name, reader, panel, has_legend=place == 1)
    return figure.axes[0]


def draw_chains(
    completed: Completed, name: str, names: Names, ax: Axes, has_legend: bool = True
) -> Axes:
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
        measure = f"Share of {literal(names.level(name, level), 20)}"
    title = f"{literal(names.term(name), 24)}: {completed.gaps[name]:,} imputed"
    return caption(ax, title, "Iteration", measure)


def imputation_section(fitted: Fitted, names: Names) -> dict[str, Any] | None:
    """What the missing values cost, and a picture of the chains of the variables with most gaps."""
    imputation, table = fitted.facts.imputation, fitted.pooling_table()
    if imputation is None or table is None:
        return None
    completed = fitted.completed
    owners = {fitted.predictor.names[j]: t.name for t in model_terms(fitted) for j in t.positions}
    worst = table["fmi"].groupby(table.index.get_level_values(-1).map(owners)).max()
    drawn = most_missing(completed, MOST_PICTURES) if completed else []
    lost = worst.dropna().sort_values(ascending=False, kind="stable").to_frame()
    return {
        "count": imputation.m,
        "table": terms_table(lost, names, {"fmi": ("information missing", fixed(".0%"))}),
        "pictures": {name: picture(draw_chains, completed, name, names) for name in drawn},
    }
