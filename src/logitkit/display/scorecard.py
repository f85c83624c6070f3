"""A scorecard's table and notes, for a reader."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from logitkit.display.names import Names
from logitkit.display.paper import PaperTable
from logitkit.errors import UnavailableError
from logitkit.evaluation.scorecard import Card
from logitkit.fitted.fitted import Fitted
from logitkit.text import preview

# A scorecard in the report or at a prompt stops after this many rows.
MOST_ROWS = 250


def notes(card: Card, reader: Names | None = None) -> list[str]:
    """What a reader must know of the table."""
    points, odds, pdo = card.scale
    compared = "their best" if card.against == "best" else "their average in the training rows"
    event = (reader or Names(card.fitted)).event
    lines = [
        f"A score is the base plus the points of each variable. At {points:g} points the odds "
        f"against {event} are {odds:g} to 1, and they double with every "
        f"{pdo:g} more.",
        about_rounding(card),
        f"Reason codes name the variables whose points are furthest below {compared}.",
    ]
    if any(part.labels is None for part in card.characteristics):
        lines.append("Points per unit are multiplied by the value. Only the product is rounded.")
    if "weights" in card.fitted.facts.columns or card.fitted.facts.weight_kind == "sampling":
        lines.append("Shares of the rows and event rates are weighted.")
    if card.fitted.facts.class_weighted:
        lines.append("Class weights were applied, so these are not the observed odds.")
    if card.fitted.predictor.null_direction is not None:
        lines.append(
            f"Aliased columns have no points: {preview(card.fitted.facts.aliased)}. The table "
            "holds only for rows in which they repeat the other terms as they did in the training "
            "rows. Any other row has no score."
        )
    if not card.fitted.facts.converged:
        lines.append("The fit stopped before it found the best answer, so its points may be off.")
    return lines


def about_rounding(card: Card) -> str:
    error = card.largest_rounding_error()
    return (
        f"Rounding to whole points moves a score by at most {error:.2f}, and its odds by at most "
        f"{card.odds_error(error):.1%}."
    )


def paper_table(
    card: Card, rounded: bool, exact: bool = False, reader: Names | None = None
) -> PaperTable:
    """With `exact`, cells are numbers, and the points keep every digit for formulas to read."""
    table, reader = card.table(), reader or Names(card.fitted)
    names, is_slope = table["variable"].map(reader.term), table["rounded"].isna()

    def written(values: "pd.Series[float]", digits: int) -> "pd.Series[Any]":
        return values.round(digits) if exact else values.map(f"{{:z.{digits}f}}".format, "ignore")

    points, wholes = table["points"], written(table["rounded"], 0)
    if not exact:
        points = written(points, 2).mask(is_slope, points.map("{:.6g}".format))
    columns = {
        "Variable": names.mask(table["variable"] == table["variable"].shift(), ""),
        "Bin": pd.Series(map(reader.level, table["variable"], table["bin"]), table.index),
        "Rows (%)": written(100 * table["share"], 1),
        "Event rate (%)": written(100 * table["event_rate"], 1),
        "WoE": written(table["woe"], 3),
        "Points": wholes.mask(is_slope, points) if rounded else points,
    }
    cells = pd.DataFrame(columns if rounded or exact else columns | {"Rounded": wholes})
    cells = cells.dropna(axis=1, how="all")
    rows = cells.to_numpy(object).tolist()
    return PaperTable(
        "Scorecard", list(cells.columns), rows, notes(card, reader), 2, sheet="Scorecard"
    )


def scorecard_section(fitted: Fitted, card: Card | None, names: Names) -> dict[str, Any] | None:
    """The report's section: the `card` given or, for a model with learned bins, the usual one."""
    if card is None and fitted.predictor.learned_bins:
        with suppress(UnavailableError):
            card = Card.of(fitted, 600, 50, 20, None)
    if card is None:
        return None
    table = paper_table(card, rounded=False, reader=names)
    scale, *rest = table.notes
    return {"scale": scale, "table": replace(table, notes=rest).head(MOST_ROWS)}
