"""The tables of a summary: coefficients, cutpoints, variances of random effects, and smooths."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from logitkit.arrays import Mask
from logitkit.display.formatting import format_p, ratio_and_interval
from logitkit.display.names import Names
from logitkit.display.paper import PaperTable
from logitkit.display.random_effects import random_tables
from logitkit.display.smooths import smooth_tables
from logitkit.errors import UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.percentiles import curved_variables
from logitkit.inference.conditions import refuse, why_no_intervals
from logitkit.inference.intervals import prefers_profile, usual_method, wald_table, with_profile
from logitkit.inference.smooths import has_smooth
from logitkit.inference.terms import model_terms, smooth_curves
from logitkit.text import Spelling, plural, preview

# A table of coefficients stops after this many rows.
MOST_ROWS = 250
# A table of more rows than this leaves out the coefficients that a lasso removed.
MOST_WITH_ZEROS = 30


def coefficient_tables(
    fitted: Fitted, level: float, reader: Names | None, with_ratios: bool
) -> tuple[list[PaperTable], list[str]]:
    """Return the tables, in the `reader`'s names if there is one, and remarks on them."""
    table, is_cutpoint, remarks = _listed(fitted, level)
    without_ratio = {"Intercept"} if fitted.predictor.intercept else set()
    curved = curved_variables(fitted.predictor.encoder)
    terms = [term for term in model_terms(fitted) if set(curved) & set(term.variables)]
    without_ratio |= {fitted.predictor.names[at] for term in terms for at in term.positions}
    listed = [term for term in terms if not has_smooth(fitted, term.positions)]
    if curved := [name for name in curved if any(name in term.variables for term in listed)]:
        remarks.append(
            f"The columns of {preview(curved)} form a curve, so they have no odds ratios singly."
        )

    def line(name: str, row: "pd.Series[float]", has_ratio: bool) -> list[str]:
        shown = reader.column(name) if reader else name
        if math.isnan(row["estimate"]):
            return [shown, "aliased" if name in fitted.facts.aliased else "unknown"]
        return [shown, *_cells(row), *(_ratio_cells(row) if has_ratio and with_ratios else ())]

    sections: dict[str, list[list[str]]] = {}
    sides = fitted.active_bounds()
    for (key, row), cutpoint in zip(table.iterrows(), is_cutpoint, strict=True):
        label, name = key if isinstance(key, tuple) else (None, key)
        cells = line(str(name), row, not cutpoint and name not in without_ratio)
        if side := sides.get(key):
            cells[0] += " (fixed)" if side == "fixed" else f" (at {side} bound)"
        title = "Cutpoints" if cutpoint else _equation_title(fitted, label, reader)
        sections.setdefault(title, []).append(cells)
    variances, about_variances = random_tables(fitted, level)
    for title, part in variances.items():
        rows = part.reindex(columns=table.columns).iterrows()
        sections[title] = [line(str(name), row, False) for name, row in rows]
    headings = _headings(fitted, table, level, with_ratios)
    tables = [_laid_out(title, headings, rows) for title, rows in sections.items()]
    smooths, about_smooths = smooth_tables(fitted, len(headings), reader)
    return tables + smooths, remarks + about_variances + about_smooths


def _listed(fitted: Fitted, level: float) -> tuple[pd.DataFrame, Mask, list[str]]:
    """The rows to show, which of them are cutpoints, and remarks on them."""
    table, remark = _coefficients(fitted, level)
    if not fitted.is_finite[fitted.shown].any():
        table, remark = table[["estimate"]], ""
    remarks = [remark] if remark else []
    is_cutpoint = fitted.parameters.cutpoints.holds(fitted.shown)
    # The coefficients of a smooth mean nothing to a reader, who gets a table of the curves instead.
    of_smooths = [place for curve, _ in smooth_curves(fitted) for place in curve.places]
    is_listed = ~np.isin(fitted.shown, of_smooths)
    table, is_cutpoint = table[is_listed], is_cutpoint[is_listed]
    zeros = table["estimate"] == 0
    has_exact_zeros = fitted.estimator.is_sparse or "fixed" in fitted.facts.active
    if has_exact_zeros and zeros.any() and len(table) > MOST_WITH_ZEROS:
        remarks.append(f"{plural(int(zeros.sum()), 'coefficient')} of exactly zero are not shown.")
        table, is_cutpoint = table[~zeros], is_cutpoint[~zeros]
    if len(table) > MOST_ROWS:
        remarks.append(
            f"The first {MOST_ROWS} of {len(table):,} coefficients are shown; "
            f"{'--json' if Spelling.as_flags else '`coef`'} has them all."
        )
    return table[:MOST_ROWS], is_cutpoint[:MOST_ROWS], remarks


def _headings(fitted: Fitted, table: pd.DataFrame, level: float, with_ratios: bool) -> list[str]:
    has_t = "df" in table or ("z" in table and fitted.covariance().df < math.inf)
    names = {"estimate": "coef", "se": "std err", "lower": f"{100 * level:g}% lower"}
    numbers = table.rename(columns=names | {"z": "t" if has_t else "z"}).columns
    if not with_ratios:
        return ["column", *numbers]
    interval = [f"{100 * level:g}% interval"] if "lower" in table else []
    return ["", *numbers, "odds ratio", *interval]


def _equation_title(fitted: Fitted, label: object, reader: Names | None) -> str:
    if label is None:
        return ""
    response = reader.response if reader else fitted.family.response
    return replace(fitted.family, response=response).describe_equation(label)


def _coefficients(fitted: Fitted, level: float) -> tuple[pd.DataFrame, str]:
    """The table, and a remark on its intervals."""
    try:
        refuse(why_no_intervals(fitted))
        table = wald_table(fitted, level)
    except UnavailableError as error:
        estimates = {"estimate": fitted.estimates[fitted.shown]}
        return pd.DataFrame(estimates, fitted.shown_index()), str(error)
    if not prefers_profile(fitted, level):
        untested = [] if fitted.estimator.has_tests else ["z", "p"]
        return table.drop(columns=untested), fitted.estimator.interval_remark
    if usual_method(fitted, level) != "profile":
        advice = "" if Spelling.as_flags else "; conf_int(method='profile') is slower but better"
        return table, f"Wald intervals and p-values{advice}."
    try:
        table = with_profile(fitted, table, level)
    except UnavailableError:
        return table, "Wald intervals and p-values: the profile likelihood could not be maximised."
    return table, "Intervals and p-values are from the profile penalised likelihood."


def _cells(row: "pd.Series[float]") -> list[str]:
    forms = {"z": lambda z: f"{z:.2f}", "df": lambda df: f"{df:.1f}", "p": format_p}
    return ["" if math.isnan(x) else forms.get(str(key), _number)(x) for key, x in row.items()]


def _ratio_cells(row: "pd.Series[float]") -> list[str]:
    with np.errstate(over="ignore"):
        values = np.exp([row.get(name, np.nan) for name in ("estimate", "lower", "upper")])
    ratio, interval = ratio_and_interval(*values)
    return [ratio, interval] if "lower" in row else [ratio]


def _laid_out(title: str, headings: list[str], rows: list[list[str]]) -> PaperTable:
    """A further table, such as of variances, does not head the columns that it leaves empty."""
    rows = [row + [""] * (len(headings) - len(row)) for row in rows]
    if title:
        first, *columns = zip(headings, *rows, strict=True)
        headings = [first[0], *(heading if any(cells) else "" for heading, *cells in columns)]
    return PaperTable(title, headings, rows)


def _number(value: float) -> str:
    if value == 0 or math.isinf(value):
        return f"{value + 0:g}"
    if not 1e-3 <= abs(value) < 1e6:
        return f"{value:.3e}"
    return f"{value:.4f}" if abs(value) < 1000 else f"{value:.1f}"
