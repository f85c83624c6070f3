"""One self-contained page or Word document about a model, for a reader who is no programmer."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from logitkit.display import forest, formatting
from logitkit.display import report_checks as checks
from logitkit.display import report_sections as sections
from logitkit.display.bins import bins_section
from logitkit.display.forest_rows import forest_table
from logitkit.display.imputations import imputation_section
from logitkit.display.names import Labels, Names
from logitkit.display.odds_table import has_weighted_counts
from logitkit.display.random_effects import groups_section
from logitkit.display.report_parts import attempt, drawing_bitmaps, picture
from logitkit.display.report_performance import approvals, drift, performance, validated
from logitkit.display.report_word import WordReport
from logitkit.display.scorecard import scorecard_section, usual_card
from logitkit.display.subgroups import Subgroups
from logitkit.display.summary import describe
from logitkit.display.writers.files import check_report_name
from logitkit.errors import DataError, LogitkitError
from logitkit.evaluation.rows import Request, read_once
from logitkit.evaluation.scorecard import Card
from logitkit.evaluation.validation import Validation
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.parts import parts_of
from logitkit.inference.fingerprint import fingerprint
from logitkit.inference.sampling.spread import LEVEL
from logitkit.inference.study import OddsRequest
from logitkit.inference.terms import model_terms
from logitkit.tables.atomic import replacing
from logitkit.text import for_reader, plural
from logitkit.version import __version__

# In inches: the width of a forest plot, the height of its titles and notes, and that of a row.
FOREST_SIZE = (8.0, 1.4, 0.17)


@dataclass(frozen=True)
class Contents:
    """What the user chose for the page, besides its data."""

    title: str | None
    labels: Labels | None
    validation: Validation | None
    ratios: OddsRequest
    subgroups: pd.DataFrame | None = None
    scorecard: Card | None = None
    identify: bool = False  # whether pictures may name groups and rows

    def __post_init__(self) -> None:
        if self.title is not None and not isinstance(self.title, str):
            raise DataError(f"`title` must be text, not {self.title!r}.")
        if self.validation is not None and not isinstance(self.validation, Validation):
            raise DataError(
                f"`validation` takes the result of model.validate(), not {self.validation!r:.80}."
            )
        if self.subgroups is not None and not isinstance(self.subgroups, Subgroups):
            raise DataError(
                "`subgroups` takes the result of model.subgroups(), not "
                f"{type(self.subgroups).__name__}."
            )
        if not isinstance(self.identify, bool):
            raise DataError(f"`identify` must be True or False, not {self.identify!r}.")

    def require_own(self, fitted: Fitted) -> None:
        """Refuse results of another model, which the page would present as this one's."""
        if self.validation is not None and not self.validation.belongs_to(fitted):
            raise DataError(
                "This validation is of another model. Pass validation=model.validate(), of the "
                "model that is reported."
            )
        if self.subgroups is not None and self.subgroups.attrs.get("model") != fingerprint(fitted):
            raise DataError(
                "This table of subgroups is of another model. Pass the result of subgroups() of "
                "the model that is reported, or save the table by itself."
            )


def write_report(
    fitted: Fitted,
    evaluate: Callable[..., Any],
    path: Any,
    rows: Request,
    contents: Contents,
) -> None:
    """Write the page. `evaluate` is the model's method, which is to measure the `rows`."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(
            f"`report` takes the file to write first, as in report('report.html', data), but was "
            f"given a {type(path).__name__}."
        )
    check_report_name(path)
    contents.require_own(fitted)
    facts, terms, names = fitted.facts, len(model_terms(fitted)), Names(fitted, contents.labels)
    in_word, given_card = Path(path).suffix.lower() == ".docx", contents.scorecard
    # The writer and the file are opened first, so that either fails before the work is done.
    word = WordReport() if in_word else None
    with replacing(path, "report") as scratch, drawing_bitmaps(in_word):
        rows = replace(rows, data=read_once(fitted, rows, outcomes=True))
        measured = attempt(performance, fitted, evaluate, rows, names, given_card)
        is_own = rows.data is None or (
            isinstance(measured, dict) and measured["evaluation"].in_sample
        )
        card = given_card or usual_card(fitted)
        page = formatting.render(
            "report.html",
            measured=measured,
            drift=None if is_own else attempt(drift, fitted, rows, names, given_card),
            approvals=attempt(approvals, given_card, rows, names),
            proportional=attempt(checks.proportional_odds, fitted, names) if terms else None,
            account=describe(fitted, reader=names, with_ratios=False),
            ratios=sections.ratios(fitted, odds := forest_table(fitted, contents.ratios, names)),
            forest_picture=attempt(_forest_picture, fitted, odds) if in_word else None,
            curves=sections.curves(fitted, odds, contents.ratios, names),
            validated=contents.validation and validated(fitted, contents.validation, given_card),
            title=contents.title or f"A model of {names.response}",
            reader=names,
            effects=attempt(sections.effects, fitted, odds, names),
            risks=attempt(
                sections.risk_ratios, fitted, contents.ratios, names, errors=LogitkitError
            ),
            subgroups=sections.subgroups(contents.subgroups, names),
            bins=bins_section(fitted, names),
            card=attempt(scorecard_section, card, names) if card else None,
            groups=attempt(groups_section, fitted, contents.identify),
            tests=attempt(checks.term_tests, fitted, terms, names) if terms else None,
            factors=attempt(checks.inflation, fitted, names) if terms > 1 else None,
            influence=attempt(checks.influence, fitted, contents.identify),
            residuals=attempt(checks.residuals, fitted, names) if terms else None,
            goodness=checks.goodness_of_fit(fitted) if terms else None,
            identify=contents.identify,
            missing=facts.incomplete_rows,
            imputation=imputation_section(fitted, names),
            fitted=fitted,
            cautions=parts_of(fitted).notes("report"),
            has_weighted_counts=has_weighted_counts(fitted),
            version=__version__,
            # The functions that the template calls.
            formatting=formatting,
            forest=forest,
            plural=plural,
            for_reader=for_reader,
            finite=math.isfinite,
            failed=lambda result: isinstance(result, LogitkitError),
        )
        if word:
            word.write(page, scratch)
        else:
            scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


def _forest_picture(fitted: Fitted, odds: pd.DataFrame) -> str:
    """The page draws its forest plot with its style sheet, so Word needs it as a picture."""
    width, margins, each = FOREST_SIZE
    height = margins + each * min(len(odds), forest.MOST_ROWS)
    return picture(forest.draw_forest, fitted, odds, LEVEL, size=(width, height))
