"""A scorecard's table and notes, for a reader."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.display.names import Names
from logitkit.display.paper import PaperTable
from logitkit.errors import UnavailableError
from logitkit.evaluation.rebinning import broken_trends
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
    if len(card.causes) < len(card.variables):
        lines.append("Variables with the same wording are one reason, and their points are added.")
    if card.cutoff is not None:
        lines.append(f"A score of {card.cutoff:.15g} or more is approved.")
    lines += broken_trends(card.fitted).values()
    if any(part.labels is None for part in card.characteristics):
        lines.append("Points per unit are multiplied by the value. Only the product is rounded.")
    if card.fitted.facts.survey:
        lines.append("Shares, event rates and weights of evidence ignore the sampling weights.")
    elif "weights" in card.fitted.facts.columns:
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
        "Reason": table.get("reason", pd.Series(np.nan, table.index)),
        "Rows (%)": written(100 * table["share"], 1),
        "Event rate (%)": written(100 * table["event_rate"], 1),
        "WoE": written(table["woe"], 3),
        "Points": wholes.mask(is_slope, points) if rounded else points,
    }
    cells = pd.DataFrame(columns if rounded or exact else columns | {"Rounded": wholes})
    cells = cells.dropna(axis=1, how="all")
    rows = cells.to_numpy(object).tolist()
    headings, texts = list(cells.columns), 3 if "Reason" in cells else 2
    return PaperTable("Scorecard", headings, rows, notes(card, reader), texts, sheet="Scorecard")


def usual_card(fitted: Fitted) -> Card | None:
    """The card that the report shows of a model with learned bins, unless it is given another."""
    with suppress(UnavailableError):
        return Card.of(fitted, 600, 50, 20, None) if fitted.predictor.learned_bins else None
    return None


def scorecard_section(card: Card, names: Names) -> dict[str, Any]:
    table = paper_table(card, rounded=False, reader=names)
    scale, *rest = table.notes
    table = replace(table, notes=rest)
    if "Reason" in table.headings:
        table = _without_repeated_reasons(table)
    return {"scale": scale, "table": table.head(MOST_ROWS)}


def _without_repeated_reasons(table: PaperTable) -> PaperTable:
    """Give a variable's wording once, and again only where it changes."""
    rows, at = [list(row) for row in table.rows], table.headings.index("Reason")
    for row, above in zip(rows[1:], table.rows, strict=False):
        if not row[0] and row[at] == above[at]:
            row[at] = "″"
    return replace(table, rows=rows)
