"""The section of checks: which terms matter, which overlap, and which rows sway the fit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from logitkit.display.plots.canvas import brief
from logitkit.display.plots.fit import draw_influence
from logitkit.display.plots.naming import term_name
from logitkit.display.report.parts import NO_ROWS, Section, Table
from logitkit.display.summary import format_p
from logitkit.errors import UnavailableError
from logitkit.inference.conditions import require_likelihood
from logitkit.inference.terms import model_terms

if TYPE_CHECKING:
    from logitkit.model import Model

MOST_TERMS = 20
# Rows times squared coefficients, summed over the passes: a few seconds of work.
MOST_WORK = 2e10
PASSES_PER_FIT = 6
HIGH_INFLATION = 5.0


def diagnostics_section(model: Model) -> Section:
    section = Section("Checks")
    terms = len(model_terms(model._fitted))
    if terms:
        with section.if_defined("the test of each term"):
            _require_affordable(model, passes=PASSES_PER_FIT * terms, or_firth=True)
            _test_terms(section, model)
    if terms > 1:
        with section.if_defined("the check for overlapping variables"):
            _check_overlap(section, model)
    with section.if_defined("the search for influential rows"):
        _require_affordable(model, passes=1)
        _find_influence(section, model)
    return section


def _require_affordable(model: Model, passes: int, or_firth: bool = False) -> None:
    fitted = model._fitted
    if not fitted.has_rows:
        raise UnavailableError(NO_ROWS)
    require_likelihood(fitted, "This", or_firth=or_firth)  # the better reason, if both apply
    if passes * model.nobs * max(len(fitted.shown), 10) ** 2 > MOST_WORK:
        raise UnavailableError("It would take too long for a model and data of this size.")


def _test_terms(section: Section, model: Model) -> None:
    if model._fitted.cov_type.is_robust:
        raise UnavailableError("It would ignore the robust standard errors that this fit uses.")
    tests = model.anova().sort_values(["p", "lr"], ascending=[True, False], kind="stable")
    section.say("Which terms matter", "heading")
    section.say(
        "The model was fitted again without each term. A small p-value means that the loss of fit "
        "is more than chance would explain."
    )
    _add_table(
        section,
        tests,
        ["term", "loss of fit", "df", "p-value"],
        lambda row: [
            brief(row["lr"]),
            f"{row['df']:.0f}",
            format_p(row["p"]) if row["df"] else "–",
        ],
    )


def _check_overlap(section: Section, model: Model) -> None:
    factors = model.vif().dropna()
    # The root puts a term of several columns on the scale of a single one.
    factors["each"] = factors["gvif"] ** (1 / factors["df"].clip(lower=1))
    factors = factors.sort_values("each", ascending=False, kind="stable")
    is_high = (factors["each"] > HIGH_INFLATION).any()
    section.say("Whether variables overlap", "heading")
    section.say(
        "When variables carry the same information, their separate effects are uncertain, though "
        "predictions need not suffer. A factor of 1 means no overlap. "
        + (
            f"Those above {HIGH_INFLATION:g} here deserve a look."
            if is_high
            else f"None here is above {HIGH_INFLATION:g}, the usual level for concern."
        )
    )
    _add_table(section, factors, ["term", "inflation per column"], lambda row: [brief(row["each"])])


def _find_influence(section: Section, model: Model) -> None:
    influence = model.influence()
    section.say("Whether single rows sway the fit", "heading")
    section.say(
        "Cook's distance is how far the estimates would move without a row. The largest here is "
        f"{brief(influence['cooks'].max())}; a row near 1 or above should be checked for mistakes."
    )
    caption = (
        "Each circle is a row: to the right if its variables are unusual, and far from zero if it "
        "is predicted badly. The three most influential carry their label in the table, which "
        "is usually the row's number, counted from 0."
    )
    section.show("Influence of each row", caption, partial(draw_influence, influence))


def _add_table(
    section: Section,
    table: pd.DataFrame,
    headings: list[str],
    cells: Callable[[pd.Series[Any]], list[str]],
) -> None:
    rows = []
    for key, row in table.head(MOST_TERMS).iterrows():
        name = (
            f"{term_name(key[1])} (for {key[0]})" if isinstance(key, tuple) else term_name(str(key))
        )
        rows.append([name, *cells(row)])
    section.parts.append(Table(headings, rows))
    if len(table) > MOST_TERMS:
        section.say(f"These are the first {MOST_TERMS} of {len(table):,}.", "small")
