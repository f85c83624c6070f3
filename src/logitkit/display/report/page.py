"""Put the report's sections in order, and write the page."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logitkit import __version__
from logitkit.display.plots.naming import describe_event
from logitkit.display.report.diagnostics import diagnostics_section
from logitkit.display.report.effects import effects_section
from logitkit.display.report.parts import Section, Table
from logitkit.display.report.performance import judge, performance_section
from logitkit.display.report.ratios import odds_ratios_section
from logitkit.display.summary import Account, describe
from logitkit.errors import DataError
from logitkit.fitted.fitted import Fitted
from logitkit.problem.observations import MISSING
from logitkit.tables.atomic import replacing
from logitkit.text import plural

if TYPE_CHECKING:
    from logitkit.model import Model

NOT_PAGES = (".csv", ".tsv", ".gz", ".xlsx", ".parquet", ".json", ".pdf", ".docx")
MANY_DROPPED = 0.1  # as a share of all rows


def write_report(
    model: Model, path: str | os.PathLike[str], data: Any, y: Any, unseen: str
) -> None:
    if not isinstance(path, str | os.PathLike):
        raise DataError(
            f"`report` takes the file to write first, as in report('report.html', data), but was "
            f"given a {type(path).__name__}."
        )
    if Path(path).suffix.lower() in NOT_PAGES:  # it may well be the data, given first by mistake
        raise DataError(
            f"The report is an HTML page, so it will not be written to {str(path)!r}. Choose a "
            "name such as 'report.html'; a browser can print it as a PDF."
        )
    # Entered first, so that a path that cannot be written fails before the work is done.
    with replacing(path) as scratch:
        scratch.write_text(
            _render(model, data, y, unseen), encoding="utf-8", errors="backslashreplace"
        )


def _render(model: Model, data: Any, y: Any, unseen: str) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    fitted = model._fitted
    verdict = judge(model, data, y, unseen)
    account = describe(fitted)
    sections = [
        odds_ratios_section(model),
        performance_section(model, verdict),
        effects_section(model),
        diagnostics_section(model),
        _coefficients_section(account),
    ]
    family, formula = fitted.family, fitted.facts.formula
    templates = Environment(
        loader=PackageLoader("logitkit.display.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    page = templates.get_template("page.html").render(
        kind=family.title,
        title=f"A model of {family.response}",
        lead=_lead(fitted),
        warnings=[
            *_in_short(fitted),
            *account.warnings,
            *_about_dropped_rows(fitted),
            *verdict.warnings,
        ],
        facts=[*([("Formula", formula)] if formula else []), *account.facts],
        sections=sections,
        version=__version__,
    )
    return page.lstrip()


def _lead(fitted: Fitted) -> str:
    predictor = fitted.predictor
    family, names = predictor.family, predictor.variables
    what = f"the chance of each value of {family.response}"
    if family.is_two_class:
        measure = "chance" if family.has_threshold else "odds"
        what = f"the {measure} of “{describe_event(fitted)}”"
    source = f"from {plural(len(names), 'variable')}" if names else "without any variables"
    if 0 < len(names) <= 6:
        source = "from " + " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    return f"It estimates {what} {source}. It was fitted to {plural(fitted.facts.nobs, 'row')}."


def _in_short(fitted: Fitted) -> list[str]:
    """The fit's own warnings are for its author, so first say what the gravest mean."""
    if fitted.facts.separation:
        return [
            "Some effects have no finite estimate, because the variables predict some or all rows "
            "perfectly. The model is certain about such rows, and new data may prove it wrong."
        ]
    if not fitted.facts.converged:
        return ["The fit stopped before it found the best answer, so its numbers may be off."]
    return []


def _about_dropped_rows(fitted: Fitted) -> list[str]:
    facts = fitted.facts
    missing = sum(count for reason, count in facts.dropped.items() if reason.startswith(MISSING))
    if (share := missing / (missing + facts.nobs)) < MANY_DROPPED:
        return []
    return [
        f"Missing values kept {plural(missing, 'row')} ({share:.0%}) out of the fit. If such rows "
        "differ from the rest, the results may not hold for them."
    ]


def _coefficients_section(account: Account) -> Section:
    section = Section("For the statistician")
    section.say("The coefficients, on the log-odds scale.")
    headings = ["column", *account.headings[1:-1]]
    for caption, rows in account.sections:
        section.parts.append(Table(headings, [row[:-1] for row in rows], caption))
    for remark in account.remarks:
        section.say(remark, "small")
    section.parts.append(Table(["measure of fit", "value"], [list(pair) for pair in account.fit]))
    return section
