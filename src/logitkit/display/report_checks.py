"""The report's checks of a model: tests of its terms, overlap among them, and influential rows."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import pandas as pd

from logitkit.display.diagnostic_plots import draw_influence
from logitkit.display.formatting import brief, format_p_value
from logitkit.display.names import Names
from logitkit.display.paper import PaperTable
from logitkit.display.random_effects import cost_of_a_pass
from logitkit.display.report_parts import (
    NO_ROWS,
    TOO_SLOW,
    frame_table,
    picture,
)
from logitkit.display.residual_plots import draw_residuals
from logitkit.errors import UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.parts import parts_of
from logitkit.inference.anova import likelihood_ratio_tests, wald_tests
from logitkit.inference.conditions import (
    refuse,
    require_likelihood,
    why_no_intervals,
)
from logitkit.inference.goodness import FAILED_BELOW, goodness_of_fit_table, proportional_odds_table
from logitkit.inference.influence import inflation_factors, influence_table

# A check is left out if its passes times rows times squared coefficients exceed this, which is a
# few seconds of work.
MOST_WORK = 2e10
# A fit without one term takes about this many passes over the rows.
PASSES_PER_FIT = 6
# A table of terms stops after this many rows.
MOST_TERMS = 20
# The Hosmer-Lemeshow test has this many groups, as is usual.
FIT_GROUPS = 10

# The heading and the writer of each column that a table of tests may have.
TEST_COLUMNS = {
    "lr": ("loss of fit", brief),
    "f": ("F", brief),
    "chi2": ("chi-squared", brief),
    "df": ("df", lambda df: brief(df) if df % 1 else f"{df:,.0f}"),  # a smooth's is fractional
    "df_denominator": ("df of the error", brief),
    "p": ("p-value", format_p_value),
}


def terms_table(
    frame: pd.DataFrame, names: Names, columns: Mapping[str, Any] = TEST_COLUMNS
) -> PaperTable:
    """Lay out a frame with a row for each term. If one lacks its test, the notes say why."""

    def name(key: Any) -> str:
        if isinstance(key, str):
            return names.column(key)
        return f"{names.column(key[1])} (for {names.outcome(key[0])})"

    notes = frame.attrs.get("notes", ()) if "p" in frame and frame["p"].isna().any() else ()
    return frame_table(frame, "term", name, columns, MOST_TERMS, notes)


def term_tests(fitted: Fitted, terms: int, names: Names) -> dict[str, Any]:
    refuse(why_no_intervals(fitted))
    if fitted.prefers_wald:
        tests = wald_tests(fitted).sort_values("p", kind="stable")
    else:
        _require_affordable(fitted, PASSES_PER_FIT * terms, or_firth=True)
        tests = likelihood_ratio_tests(fitted)
        tests["p"] = tests["p"].where(tests["df"] > 0)
        tests = tests.sort_values(["p", "lr"], ascending=[True, False], kind="stable")
    return {"is_wald": fitted.prefers_wald, "table": terms_table(tests, names)}


def proportional_odds(fitted: Fitted, names: Names) -> dict[str, Any] | None:
    classes = len(fitted.family.classes)
    if not (fitted.family.has_cumulative_logits and classes > 2) or fitted.family.equation_labels:
        return None
    _require_affordable(fitted, passes=2 * classes)
    tests = proportional_odds_table(fitted)
    terms = tests["p"].iloc[1:].sort_values(kind="stable")
    return {
        "p": tests["p"].iloc[0],
        "suspects": [names.column(str(term)) for term in terms.index[terms < FAILED_BELOW]],
        "has_failed": tests["p"].iloc[0] < FAILED_BELOW,
        "table": terms_table(tests, names),
    }


def goodness_of_fit(fitted: Fitted) -> dict[str, Any] | None:
    """The Hosmer-Lemeshow test, if the model has one."""
    with suppress(UnavailableError):
        _require_affordable(fitted, passes=1)
        p = goodness_of_fit_table(fitted, FIT_GROUPS)["p"].get("Hosmer-Lemeshow", math.nan)
        return None if math.isnan(p) else {"p": p, "has_failed": p < FAILED_BELOW}
    return None


def residuals(fitted: Fitted, names: Names) -> str:
    refuse(None if fitted.has_rows else NO_ROWS)
    return picture(draw_residuals, fitted, None, None, names)


def inflation(fitted: Fitted, names: Names) -> dict[str, Any]:
    factors = inflation_factors(fitted).dropna()
    # The root puts a term of several columns on the scale of a single one.
    factors = factors.assign(each=factors["gvif"] ** (1 / factors["df"].clip(lower=1)))
    factors = factors.sort_values("each", ascending=False, kind="stable")
    table = terms_table(factors, names, {"each": ("inflation per column", brief)})
    return {"largest": factors["each"].max(), "table": table}


def influence(fitted: Fitted, identify: bool) -> dict[str, Any]:
    # A model without residuals is refused for that reason, and not for its size.
    _require_affordable(fitted, passes=0 if parts_of(fitted).why_no("residuals") else 1)
    table = influence_table(fitted)
    drawing = picture(partial(draw_influence, identify=identify), table)
    return {"largest": table["cooks"].max(), "picture": drawing}


def _require_affordable(fitted: Fitted, passes: int, or_firth: bool = False) -> None:
    refuse(None if fitted.has_rows else NO_ROWS)
    # Checked before the size, since a smaller model would be refused too.
    require_likelihood(fitted, "This", or_firth=or_firth)
    passes *= cost_of_a_pass(fitted)
    if passes * fitted.facts.nobs * max(len(fitted.shown), 10) ** 2 > MOST_WORK:
        raise UnavailableError(TOO_SLOW)
