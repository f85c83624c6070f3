"""The summary of a fit, as text and as HTML: its facts, its coefficients and its warnings."""

import math
import textwrap
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from logitkit.errors import UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.inference.conditions import why_no_intervals
from logitkit.inference.intervals import (
    confidence_intervals,
    prefers_profile,
    usual_method,
    wald_table,
)
from logitkit.inference.profile import profile_p_values
from logitkit.text import paragraph, plural, printable

MOST_ROWS = 250


@dataclass(frozen=True)
class Account:
    title: str
    facts: list[tuple[str, str]]
    warnings: list[str]
    headings: list[str]
    sections: list[tuple[str, list[list[str]]]]  # a caption, and rows of cells
    fit: list[tuple[str, str]]
    remarks: list[str]


class Summary(str):
    """Text that also shows itself well at a prompt, in a notebook and through Rich."""

    account: Account

    @classmethod
    def of(cls, account: Account) -> "Summary":
        summary = cls(_as_text(account))
        summary.account = account
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return _as_html(self.account)


def _as_text(account: Account) -> str:
    lines = [paragraph(account.title, "  ")]
    label_width = max(len(label) for label, _ in account.facts) + 2
    lines += [
        paragraph(f"{label + ':':<{label_width}}{text}", " " * label_width)
        for label, text in account.facts
    ]
    for warning in account.warnings:
        lines += ["", paragraph(f"Note: {warning}")]
    sections = [
        (caption, [[printable(cell) for cell in row] for row in rows])
        for caption, rows in account.sections
    ]
    every_row = [account.headings, *(row for _, rows in sections for row in rows)]
    widths = [max(map(len, column)) for column in zip(*every_row, strict=True)]

    def line(cells: list[str]) -> str:
        numbers = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True))
        return "  ".join([cells[0].ljust(widths[0]), *numbers]).rstrip()

    for caption, rows in sections:
        lines += [
            "",
            *([printable(caption)] if caption else []),
            line(account.headings),
            *map(line, rows),
        ]
    lines += ["", "   ".join(f"{label} {text}" for label, text in account.fit)]
    return "\n".join(lines + [paragraph(remark) for remark in account.remarks])


def _as_html(account: Account) -> str:
    def row(cells: list[str], tag: str) -> str:
        numbers = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells[1:])
        return f'<tr><th style="text-align:left">{escape(cells[0])}</th>{numbers}</tr>'

    def pairs(lines: list[tuple[str, str]], separator: str) -> str:
        return (
            "<p>"
            + separator.join(f"<b>{escape(label)}:</b> {escape(text)}" for label, text in lines)
            + "</p>"
        )

    parts = [f"<h4>{escape(account.title)}</h4>", pairs(account.facts, "<br>")]
    parts += [pairs([("Note", warning)], "") for warning in account.warnings]
    for caption, rows in account.sections:
        body = "".join(row(cells, "td") for cells in rows)
        head = f"<caption>{escape(caption)}</caption>{row(account.headings, 'th')}"
        parts.append(f"<table>{head}{body}</table>")
    parts += [
        pairs(account.fit, " &nbsp; "),
        *(f"<p>{escape(remark)}</p>" for remark in account.remarks),
    ]
    # The classes stop Jupyter from reading a pair of dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def describe(fitted: Fitted, level: float = 0.95) -> Account:
    facts, family = fitted.facts, fitted.family
    table, remarks = _coefficients(fitted, level)
    title = family.title + (f": {facts.formula}" if facts.formula else f" of {family.response}")
    is_cutpoint = fitted.shown >= fitted.predictor.coef.size
    if fitted.estimator.is_sparse and (zeros := (table["estimate"] == 0)).sum() and len(table) > 30:
        remarks.append(f"{plural(int(zeros.sum()), 'coefficient')} of exactly zero are not shown.")
        table, is_cutpoint = table[~zeros], is_cutpoint[~zeros]
    if len(table) > MOST_ROWS:
        remarks.append(
            f"The first {MOST_ROWS} of {len(table):,} coefficients are shown; `coef` has them all."
        )
        table, is_cutpoint = table.iloc[:MOST_ROWS], is_cutpoint[:MOST_ROWS]

    percent = f"{100 * level:g}%"
    columns = {
        "estimate": "coef",
        "se": "std err",
        "z": "t" if fitted.known_covariance and fitted.known_covariance.df < math.inf else "z",
        "p": "p",
        "lower": f"{percent} lower",
        "upper": "upper",
    }
    headings = ["", *(heading for name, heading in columns.items() if name in table), "odds ratio"]
    sections: dict[str, list[list[str]]] = {}
    for (key, row), cutpoint in zip(table.iterrows(), is_cutpoint, strict=True):
        label, name = key if isinstance(key, tuple) else (None, key)
        caption = "Cutpoints" if cutpoint else "" if label is None else family.describe_score(label)
        no_ratio = cutpoint or (name == "Intercept" and fitted.predictor.intercept)
        sections.setdefault(caption, []).append(_cells(fitted, str(name), row, no_ratio))
    notes = [*facts.notes, *filter(None, [fitted.covariance_caution(level)])]
    return Account(
        title, _facts(fitted), notes, headings, list(sections.items()), _fit(fitted), remarks
    )


def _coefficients(fitted: Fitted, level: float) -> tuple[pd.DataFrame, list[str]]:
    try:
        if reason := why_no_intervals(fitted):
            raise UnavailableError(reason)
        table = wald_table(fitted, level)
    except UnavailableError as error:
        estimates = {"estimate": fitted.estimates[fitted.shown]}
        return pd.DataFrame(estimates, fitted.shown_index()), [str(error)]
    if not fitted.estimator.has_tests:
        return table.drop(columns=["z", "p"]), [fitted.estimator.interval_remark]
    if prefers_profile(fitted, level):
        if usual_method(fitted, level) == "profile":
            table[["lower", "upper"]] = confidence_intervals(fitted, level, "profile")
            table["p"] = profile_p_values(fitted)
            return table.drop(columns="z"), [
                "Intervals and p-values are from the profile penalised likelihood."
            ]
        return table, [
            "Wald intervals and p-values; conf_int(method='profile') is slower but better."
        ]
    return table, [fitted.estimator.interval_remark]


def _cells(fitted: Fitted, name: str, row: "pd.Series[float]", no_ratio: bool) -> list[str]:
    estimate = row["estimate"]
    if math.isnan(estimate):
        return [name, "aliased" if name in fitted.facts.aliased else "unknown", *[""] * len(row)]
    forms = {"z": lambda z: f"{z:.2f}", "p": format_p}
    cells = [
        ("" if math.isnan(value) else forms.get(str(key), format_number)(value))
        for key, value in row.items()
    ]
    with np.errstate(over="ignore"):
        return [name, *cells, "" if no_ratio else format_number(float(np.exp(estimate)))]


def format_number(value: float) -> str:
    if value == 0 or math.isinf(value):
        return f"{value + 0:g}"
    if not 1e-3 <= abs(value) < 1e6:
        return f"{value:.3e}"
    return f"{value:.4f}" if abs(value) < 1000 else f"{value:.1f}"


def format_p(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"


def _facts(fitted: Fitted) -> list[tuple[str, str]]:
    facts, family = fitted.facts, fitted.family
    classes = [str(label) for label in family.classes]
    if "trials" in facts.columns:
        lines = [("Event", f"{'' if family.event else 'not '}counted by {family.response}")]
    elif family.event is not None:
        event, other = classes[family.event], classes[1 - family.event]
        lines = [("Event", f"{family.response} = {event} (against {other})")]
    else:
        listed = (" < " if family.is_ordered else ", ").join(classes)
        reference = "" if family.reference is None else f" (reference: {classes[family.reference]})"
        lines = [("Classes", textwrap.shorten(listed, 300) + reference)]
    reasons = "; ".join(f"{count:,} for {reason}" for reason, count in facts.dropped.items())
    lines.append(
        ("Rows", f"{facts.nobs:,} used, " + (f"dropped {reasons}" if reasons else "none dropped"))
    )
    for option, column in facts.columns.items():
        total = f" (sum {facts.sum_weights:,.10g})" if option == "weights" else ""
        lines.append((option.capitalize(), (column or "given") + total))
    if (encoder := fitted.predictor.encoder) and encoder.imputed:
        lines.append(("Missing values", "imputed: the median, or a level of their own"))
    lines.append(("Penalty", facts.penalty))
    if fitted.cov_type.is_robust:
        count = fitted.known_covariance and fitted.known_covariance.clusters
        clusters = f" ({plural(count, 'cluster')})" if count else ""
        lines.append(("Standard errors", fitted.cov_type.title + clusters))
    return lines


def _fit(fitted: Fitted) -> list[tuple[str, str]]:
    facts = fitted.facts
    lines = [("Log-likelihood", f"{facts.loglik:,.3f}"), ("Null", f"{facts.null_loglik:,.3f}")]
    if fitted.estimator.has_tests:  # a shrunken coefficient is not a whole parameter
        lines += [("AIC", f"{facts.aic:,.2f}"), ("BIC", f"{facts.bic:,.2f}")]
    return [*lines, ("Pseudo-R² (McFadden)", f"{facts.pseudo_r2:.4f}")]
