"""The summary of a fit: its facts, its tables and its warnings, for a terminal or a notebook."""

import sys
import textwrap
from dataclasses import dataclass

from logitkit.display.coefficients import coefficient_tables
from logitkit.display.formatting import render
from logitkit.display.names import Names
from logitkit.display.paper import PaperTable
from logitkit.display.writers.terminal import PAGE_WIDTH, as_rich, as_text, text_width
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.parts import Line, parts_of
from logitkit.text import for_reader, level_name, paragraph, printable

# Rich draws the tables only if the terminal has this many columns to spare beside the widest row.
SPARE_COLUMNS = 10


@dataclass(frozen=True)
class Account:
    """What a summary says, before it is laid out."""

    title: str
    facts: list[Line]
    warnings: list[str]
    tables: list[PaperTable]
    fit: list[Line]
    remarks: list[str]

    def fit_table(self) -> PaperTable:
        return PaperTable("", ["measure of fit", "value"], self.fit)

    def _fit_lines(self) -> list[str]:
        """The measures of fit side by side, in as many lines as keep each beside its label."""
        lines: list[str] = []
        for measure in (f"{label} {text}" for label, text in self.fit):
            if lines and len(joined := f"{lines[-1]}   {measure}") <= PAGE_WIDTH:
                lines[-1] = joined
            else:
                lines.append(measure)
        return lines

    def as_text(self) -> str:
        width = max(len(label) for label, _ in self.facts) + 2
        facts = [
            paragraph(f"{name + ':':<{width}}{text}", " " * width) for name, text in self.facts
        ]
        lines = [paragraph(self.title, "  "), *facts]
        lines += ["\n" + paragraph(f"Note: {warning}") for warning in self.warnings]
        lines += ["", as_text(*self.tables, fit_names=True)] if self.tables else []
        lines += ["", *self._fit_lines()]
        return "\n".join([*lines, *map(paragraph, self.remarks)])

    def show(self) -> None:
        """Draw tables on a terminal that is wide enough for them; otherwise print plain text."""
        if not sys.stdout.isatty():  # checked first, since Rich is slow to import
            return print(self.as_text())
        from rich.console import Console
        from rich.table import Table
        from rich.text import Text

        console = Console()
        widest = max(map(text_width, self.tables), default=0)
        if widest + SPARE_COLUMNS > console.width:
            return print(self.as_text())

        def text(words: str, style: str = "") -> Text:
            return Text(printable(words), style)  # never parsed as markup

        def pairs(lines: list[Line]) -> Table:
            grid = Table.grid(padding=(0, 2))
            for label, value in lines:
                grid.add_row(text(label, "dim"), text(value))
            return grid

        console.print(text(self.title, "bold"), pairs(self.facts))
        for table in self.tables:
            console.print(as_rich(table))
        console.print(pairs(self.fit), *(text(one, "dim") for one in self.remarks), sep="\n")
        for warning in self.warnings:
            console.print(text(f"Note: {warning}", "yellow"))


class Summary(str):
    """Text that also shows itself well at a prompt and in a notebook."""

    account: Account

    @classmethod
    def of(cls, account: Account) -> "Summary":
        summary = cls(account.as_text())
        summary.account = account
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return render("summary.html", **vars(self.account))


def describe(
    fitted: Fitted, level: float = 0.95, reader: Names | None = None, with_ratios: bool = True
) -> Account:
    """Gather what there is to say of a fit. With a `reader`, the rows have that reader's names."""
    facts, family = fitted.facts, fitted.family
    tables, remarks = coefficient_tables(fitted, level, reader, with_ratios)
    if reader and (baselines := reader.baselines()):
        remarks.insert(0, f"Levels are compared with {textwrap.shorten(baselines, 600)}.")
    measures, about_measures = _measures_of_fit(fitted)
    title = family.title + (f": {facts.formula}" if facts.formula else f" of {family.response}")
    # Read after the tables are made, since computing the covariance can add notes.
    notes = [*fitted.facts.notes, *filter(None, [fitted.covariance_caution(level)])]
    return Account(title, _facts(fitted), notes, tables, measures, remarks + about_measures)


def _measures_of_fit(fitted: Fitted) -> tuple[list[Line], list[str]]:
    """The measures, and a remark if some that a reader expects are withheld."""
    if fitted.why_no_likelihood:
        return [], []
    facts, remarks = fitted.facts, []
    lines = [("Log-likelihood", f"{facts.loglik:z,.3f}"), ("Null", f"{facts.null_loglik:,.3f}")]
    if fitted.estimator.has_tests:  # a shrunken coefficient is not a whole parameter
        if reason := fitted.why_no_criteria:
            remarks.append(for_reader(reason))
        else:
            lines += [("AIC", f"{facts.aic:,.2f}"), ("BIC", f"{facts.bic:,.2f}")]
    return [*lines, ("Pseudo-R² (McFadden)", f"{facts.pseudo_r2:z.4f}")], remarks


def _count_facts(fitted: Fitted) -> list[Line]:
    facts, family, lines = fitted.facts, fitted.family, []
    counts, basis = facts.class_counts, ", unweighted" if facts.weight_kind == "sampling" else ""
    if counts and family.is_fractional:
        lines.append(("Mean share", f"{counts[1] / (sum(counts) or 1):.4g}{basis}"))
    elif counts and family.is_two_class:
        share = f" ({counts[1] / (sum(counts) or 1):.1%}{basis})"
        lines.append(("Events", f"{counts[1]:,.10g} of {sum(counts):,.10g}{share}"))
    elif counts:
        each = (
            f"{level_name(one)} {n:,.10g}" for one, n in zip(family.classes, counts, strict=True)
        )
        lines.append(("Counts", textwrap.shorten("; ".join(each), 300)))
    explained = parts_of(fitted).explained_gaps()
    gaps = [pair for pair in (facts.gaps or {}).items() if pair[0] not in explained]
    if gaps := sorted(gaps, key=lambda pair: -pair[1]):
        lines.append(("Missing", textwrap.shorten("; ".join(f"{v} {n:,}" for v, n in gaps), 600)))
    return lines


def _facts(fitted: Fitted) -> list[Line]:
    facts, family, parts = fitted.facts, fitted.family, parts_of(fitted)
    classes = [str(label) for label in family.classes]
    if family.is_fractional:
        lines = [("Response", f"{family.response}, a share from 0 to 1")]
    elif "trials" in facts.columns:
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
    lines += parts.lines("design")
    for option, column in facts.columns.items():
        total = f" (sum {facts.sum_weights:,.10g})" if option == "weights" else ""
        lines.append((option.replace("_", " ").capitalize(), (column or "given") + total))
    if (encoder := fitted.predictor.encoder) and encoder.imputed:
        lines.append(("Missing values", "imputed: the median, or a level of their own"))
    lines += [*parts.lines("missing"), ("Penalty", facts.penalty), *parts.lines("constraints")]
    if not fitted.why_no_errors():
        errors = fitted.cov_type.describe(fitted.known_covariance, facts.dispersion)
        lines.append(("Standard errors", ", ".join([errors, *parts.about_errors()])))
    return lines
