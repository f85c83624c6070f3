"""The summary of a fit, as text and as HTML: its facts, its coefficients and its warnings."""

import math
import textwrap
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from logitkit.display.formatting import format_interval, format_p, format_ratio, render
from logitkit.display.random_effects import random_facts, random_tables
from logitkit.errors import UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.percentiles import curved_variables
from logitkit.inference.conditions import refuse, why_no_intervals
from logitkit.inference.intervals import prefers_profile, usual_method, wald_table, with_profile
from logitkit.inference.terms import model_terms
from logitkit.text import Spelling, aligned, level_name, paragraph, plural, preview, printable

MOST_ROWS = 250
MOST_WITH_ZEROS = 30  # a longer table leaves out what a lasso removed


@dataclass(frozen=True)
class Account:
    """What a summary says, before it is laid out."""

    title: str
    facts: list[tuple[str, str]]
    warnings: list[str]
    headings: list[str]
    sections: list[tuple[str, list[list[str]]]]  # a caption, and rows of cells
    fit: list[tuple[str, str]]
    remarks: list[str]

    def headings_of(self, caption: str, rows: list[list[str]]) -> list[str]:
        """A further table, such as of variances, does not head the columns that it leaves empty."""
        columns = zip(self.headings, *rows, strict=False)
        return [heading if any(cells) or not caption else "" for heading, *cells in columns]

    def as_text(self) -> str:
        lines = [paragraph(self.title, "  ")]
        width = max(len(label) for label, _ in self.facts) + 2
        lines += [
            paragraph(f"{name + ':':<{width}}{text}", " " * width) for name, text in self.facts
        ]
        lines += ["\n" + paragraph(f"Note: {warning}") for warning in self.warnings]
        tables = [[self.headings_of(caption, rows), *rows] for caption, rows in self.sections]
        table = map(str.rstrip, aligned([row for rows in tables for row in rows]))
        for caption, rows in self.sections:
            lines += ["", *filter(None, [printable(caption)]), *islice(table, len(rows) + 1)]
        lines += ["", *filter(None, ["   ".join(f"{label} {text}" for label, text in self.fit)])]
        return "\n".join([*lines, *map(paragraph, self.remarks)])


class Summary(str):
    """Text that also shows itself well at a prompt, in a notebook and through Rich."""

    account: Account

    @classmethod
    def of(cls, account: Account) -> "Summary":
        summary = cls(account.as_text())
        summary.account = account
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return render("summary.html", **vars(self.account), headings_of=self.account.headings_of)


def describe(fitted: Fitted, level: float = 0.95) -> Account:
    """Gather the facts of a fit, and write its coefficients as cells."""
    facts, family = fitted.facts, fitted.family
    table, remark = _coefficients(fitted, level)
    if facts.separation and not fitted.is_finite[fitted.shown].any():
        table, remark = table[["estimate"]], ""
    remarks, is_cutpoint = [remark] if remark else [], fitted.shown >= fitted.predictor.coef.size
    zeros = table["estimate"] == 0
    if (
        (fitted.estimator.is_sparse or "fixed" in facts.active)
        and zeros.any()
        and len(table) > MOST_WITH_ZEROS
    ):
        remarks.append(f"{plural(int(zeros.sum()), 'coefficient')} of exactly zero are not shown.")
        table, is_cutpoint = table[~zeros], is_cutpoint[~zeros]
    if len(table) > MOST_ROWS:
        remarks.append(
            f"The first {MOST_ROWS} of {len(table):,} coefficients are shown; `coef` has them all."
        )
    names = {"estimate": "coef", "se": "std err", "lower": f"{100 * level:g}% lower"}
    names["z"] = (
        "t" if "df" in table or ("z" in table and fitted.covariance().df < math.inf) else "z"
    )
    headings = ["", *table.rename(columns=names).columns, "odds ratio"]
    headings += [f"{100 * level:g}% interval"] * ("lower" in table)
    curved = curved_variables(fitted.predictor.encoder)
    terms = (term for term in model_terms(fitted) if set(curved) & set(term.variables))
    of_curves = (
        {fitted.predictor.names[at] for term in terms for at in term.positions} if curved else ()
    )
    if curved:
        remarks.append(
            f"The columns of {preview(curved)} form a curve, so they have no odds ratios singly."
        )
    sections: dict[str, list[list[str]]] = {}
    sides = fitted.active_bounds()
    for (key, row), cutpoint in zip(table[:MOST_ROWS].iterrows(), is_cutpoint, strict=False):
        label, name = key if isinstance(key, tuple) else (None, key)
        caption = (
            "Cutpoints" if cutpoint else "" if label is None else family.describe_equation(label)
        )
        no_ratio = (
            cutpoint or name in of_curves or (name == "Intercept" and fitted.predictor.intercept)
        )
        cells = _cells(fitted, str(name), row, no_ratio)
        if side := sides.get(key):
            cells[0] += " (fixed)" if side == "fixed" else f" (at {side} bound)"
        sections.setdefault(caption, []).append(cells)
    if fitted.predictor.random:
        tables, about = random_tables(fitted, level)
        remarks += about
        for caption, part in tables.items():
            rows = part.reindex(columns=table.columns).iterrows()
            sections[caption] = [_cells(fitted, str(name), row, True) for name, row in rows]
    loglik = round(facts.loglik, 3) + 0.0  # never -0.000
    fit = [("Log-likelihood", f"{loglik:,.3f}"), ("Null", f"{facts.null_loglik:,.3f}")]
    if fitted.estimator.has_tests:  # a shrunken coefficient is not a whole parameter
        fit += [("AIC", f"{facts.aic:,.2f}"), ("BIC", f"{facts.bic:,.2f}")]
    fit.append(("Pseudo-R² (McFadden)", f"{facts.pseudo_r2:z.4f}"))
    if fitted.why_no_likelihood:
        fit = []
    title = family.title + (f": {facts.formula}" if facts.formula else f" of {family.response}")
    notes = [*facts.notes, *filter(None, [fitted.covariance_caution(level)])]
    return Account(title, _facts(fitted), notes, headings, list(sections.items()), fit, remarks)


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


def _cells(fitted: Fitted, name: str, row: "pd.Series[float]", no_ratio: bool) -> list[str]:
    estimate = row["estimate"]
    if math.isnan(estimate):
        return [
            name,
            "aliased" if name in fitted.facts.aliased else "unknown",
            *[""] * (len(row) + ("lower" in row)),
        ]
    forms = {"z": lambda z: f"{z:.2f}", "df": lambda df: f"{df:.1f}", "p": format_p}
    cells = ["" if math.isnan(x) else forms.get(str(key), _number)(x) for key, x in row.items()]
    with np.errstate(over="ignore"):
        ratios = [format_ratio(np.exp(estimate))]
        if "lower" in row:
            ratios.append(format_interval(*np.exp([row["lower"], row["upper"]])))
    return [name, *cells, *("" if no_ratio else ratio for ratio in ratios)]


def _number(value: float) -> str:
    if value == 0 or math.isinf(value):
        return f"{value + 0:g}"
    if not 1e-3 <= abs(value) < 1e6:
        return f"{value:.3e}"
    return f"{value:.4f}" if abs(value) < 1000 else f"{value:.1f}"


def _count_facts(fitted: Fitted) -> list[tuple[str, str]]:
    facts, family, lines = fitted.facts, fitted.family, []
    if (counts := facts.class_counts) and family.is_two_class:
        basis = ", unweighted" if facts.weight_kind == "sampling" else ""
        share = f" ({counts[1] / (sum(counts) or 1):.1%}{basis})"
        lines.append(("Events", f"{counts[1]:,.10g} of {sum(counts):,.10g}{share}"))
    elif counts:
        each = (
            f"{level_name(one)} {n:,.10g}" for one, n in zip(family.classes, counts, strict=True)
        )
        lines.append(("Counts", textwrap.shorten("; ".join(each), 300)))
    imputed = facts.imputation.variables if facts.imputation else {}  # which has its own line
    gaps = [pair for pair in (facts.gaps or {}).items() if pair[0] not in imputed]
    if gaps := sorted(gaps, key=lambda pair: -pair[1]):
        lines.append(("Missing", textwrap.shorten("; ".join(f"{v} {n:,}" for v, n in gaps), 600)))
    return lines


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
    dropped = f"dropped {reasons}" if reasons else "none dropped"
    lines.append(("Rows", f"{facts.nobs:,} used, {dropped}"))
    if family.is_stratified and facts.sum_weights < sum(facts.class_counts or ()):
        informative = f"{facts.sum_weights:,.0f} observations are in strata with both outcomes"
        lines.append(("Informative", f"{informative}; the rest add nothing"))
    lines += _count_facts(fitted)
    if facts.correlation:
        lines.append(("Correlation", facts.correlation.describe(facts.columns)))
    lines += facts.survey.describe() if facts.survey else []
    lines += random_facts(fitted.predictor.random) if fitted.predictor.random else []
    for option, column in facts.columns.items():
        total = f" (sum {facts.sum_weights:,.10g})" if option == "weights" else ""
        lines.append((option.capitalize(), (column or "given") + total))
    if (encoder := fitted.predictor.encoder) and encoder.imputed:
        lines.append(("Missing values", "imputed: the median, or a level of their own"))
    lines += facts.imputation.describe() if facts.imputation else []
    lines.append(("Penalty", facts.penalty))
    if facts.bounds:
        lines.append(("Bounds", facts.bounds))
    if not fitted.why_no_errors():
        errors = fitted.cov_type.describe(fitted.known_covariance, facts.dispersion)
        if (random := fitted.predictor.random) and random.own_df is not None:
            errors += ", with t on degrees of freedom that count the groups"
        lines.append(("Standard errors", errors))
    return lines
