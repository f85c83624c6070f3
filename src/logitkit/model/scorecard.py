"""`Scorecard`: a binary model as points, in Python, SQL and Excel."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.display.approvals import Approvals
from logitkit.display.frames import ResultFrame
from logitkit.display.scorecard import MOST_ROWS, notes, paper_table
from logitkit.display.scorecard_workbook import write_workbook
from logitkit.display.writers.files import save_tables, table_format
from logitkit.display.writers.markup import as_markup
from logitkit.display.writers.terminal import as_text
from logitkit.errors import DataError
from logitkit.evaluation import in_points
from logitkit.evaluation.rows import Request
from logitkit.evaluation.scorecard import Card
from logitkit.fitted.fitted import Fitted
from logitkit.inference.conditions import with_notes
from logitkit.tables.memory import fetched

if TYPE_CHECKING:
    from logitkit.model import Model


class Scorecard:
    """The result of `Model.scorecard`. More points mean less chance of the event.

    With ``rounded=True``, a method rounds the base and each term's points before adding them, as a
    printed card does; halves are rounded up. `unseen` is as for `Model.predict_proba`. Terms whose
    coefficients are all zero are left out.
    """

    def __init__(
        self,
        model: "Model",
        points: float,
        odds: float,
        pdo: float,
        against: Any,
        wording: Mapping[str, str] | None = None,
        cutoff: float | None = None,
    ) -> None:
        card = Card.of(model._fitted, points, odds, pdo, against)
        self._model, self._card = model, card.with_policy(wording, cutoff)
        self._wording = None if wording is None else dict(wording)

    @property
    def table(self) -> pd.DataFrame:
        """The base, then the `points` of each `variable` and `bin`, and those points `rounded`.

        A plain number has one row, with its points per unit. `share`, `event_rate` and `woe`
        describe the training rows, as far as the model knows them. With `wording`, `reason` is the
        text that each row would give.
        """
        return ResultFrame.of(with_notes(self._card.table(), notes(self._card)))

    def score(self, data: Any, *, rounded: bool = False, unseen: str = "error") -> Floats:
        """Return each row's score; NaN if the model cannot score it."""
        return self._card.scores(data, rounded, unseen)

    def reasons(
        self, data: Any, top: int = 3, *, rounded: bool = False, unseen: str = "error"
    ) -> pd.DataFrame:
        """Return each row's `score`, and as `reason_1` and so on the variables that cost it most.

        Each is given in the card's `wording`, if it has one. A reason is missing where
        no further variable falls short.
        """
        top = self._card.reason_count("top", top, 1)
        scores, points = self._card.term_points(data, rounded, unseen)
        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame({"score": scores} | self._card.reasons(points, top, rounded), index)

    def bands(
        self,
        data: Any = None,
        y: Any = None,
        *,
        edges: Sequence[float] | None = None,
        rounded: bool = False,
        weights: Any = None,
        trials: Any = None,
        unseen: str = "error",
    ) -> pd.DataFrame:
        """Return bands of the score, the lowest first, for rows given as to `Model.evaluate`.

        Each starts at `from_score`, and has its `count` and `events`, and the `observed` and
        `predicted` rates. `approval_rate` and `approved_event_rate` are what a cutoff there would
        give. By default the `edges` are the deciles, in whole points.
        """
        request = Request(data, y, weights, trials, unseen=unseen)
        table = in_points.bands(self._card, request, edges, rounded)
        return self._model._result(table, "Score bands", hidden=("from_score",))

    def stability(
        self,
        data: Any,
        *,
        against: Any = None,
        detail: bool = False,
        weights: Any = None,
        trials: Any = None,
        unseen: str = "missing",
    ) -> pd.DataFrame:
        """Return the table of `Model.stability`, with the change in each row's mean `points`.

        With `detail`, the bins of the score are labelled in points.
        """
        request = Request(data, None, weights, trials, unseen=unseen)
        table, bins = in_points.stability(self._card, request, against)
        return self._model._result(bins if detail else table, "Population stability")

    def approvals(
        self,
        data: Any = None,
        y: Any = None,
        *,
        by: Any,
        reference: Any = None,
        rounded: bool = False,
        weights: Any = None,
        trials: Any = None,
        unseen: str = "error",
        cluster: Any = None,
        independent: str | None = None,
    ) -> pd.DataFrame:
        """Return each group's approval rate at the card's `cutoff`, its ratio, and its error rates.

        The table and the other arguments are those of `Model.evaluate` with `approve`.
        """
        request = Request(
            data, y, weights, trials, unseen=unseen, cluster=cluster, by=by, independent=independent
        )
        table = in_points.approvals_at_cutoff(self._card, request, reference, rounded)
        return Approvals.of_model(table, self._card.fitted)

    def rounding_error(self, data: Any = None, *, unseen: str = "error") -> pd.DataFrame:
        """Return how far whole points move the score, in `points` and as a share of the `odds`.

        The row `possible` is the worst case. With `data` there are also its `largest` and `mean`.
        """
        errors = {"possible": self._card.largest_rounding_error()}
        if data is not None:
            data = fetched(data)
            exact, rounded = (self.score(data, rounded=how, unseen=unseen) for how in (False, True))
            gaps = pd.Series(np.abs(rounded - exact))
            errors |= {"largest": gaps.max(), "mean": gaps.mean()}
        points = pd.Series(errors)
        table = pd.DataFrame({"points": points, "odds": points.map(self._card.odds_error)})
        return ResultFrame.of(table, title="Error from rounding to whole points", index="error")

    def to_sql(
        self,
        table: str | Sequence[str] = "data",
        dialect: str = "postgres",
        *,
        reasons: int = 0,
        rounded: bool = False,
        unseen: str = "missing",
        prefix: str = "",
        coefficients: str | os.PathLike[str] | None = None,
    ) -> str:
        """Return one SELECT that gives the columns of `table`, `score` and that many `reasons`.

        The other arguments are as for `Model.to_sql`.
        """
        from logitkit.export.scorecard import scorecard_sql

        return scorecard_sql(
            self._card, table, dialect, reasons, rounded, unseen, prefix, coefficients
        )

    def save(
        self,
        path: str | os.PathLike[str],
        data: Any = None,
        *,
        reasons: int = 3,
        rounded: bool = False,
        unseen: str = "missing",
    ) -> None:
        """Write the table as `.xlsx`, `.docx`, `.md`, `.tex`, `.html` or `.csv`.

        A workbook also has a sheet whose formulas give the score and `reasons` of the values typed
        into it. The rows of any `data` are filled in. A truth value is typed as 1, 0, True or
        False, and a date as a date. An aliased column has an input too, and a row gets no score if
        that is filled in and disagrees with the terms that it repeats.
        """
        if table_format(path) == "xlsx":
            return write_workbook(self._card, path, data, reasons, rounded, unseen)
        if data is not None:
            raise DataError("Only a workbook can score rows. End the name with .xlsx.")
        return save_tables([paper_table(self._card, rounded)], path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model as it pickles itself, and so no training rows."""
        card = self._card
        return Scorecard, (self._model, *card.scale, card.against, self._wording, card.cutoff)

    def __repr__(self) -> str:
        return as_text(paper_table(self._card, rounded=False).head(MOST_ROWS))

    def _repr_html_(self) -> str:
        return as_markup(paper_table(self._card, rounded=False).head(MOST_ROWS), "html")


def card_of(given: Any, fitted: Fitted) -> Card | None:
    """Check the `scorecard` of a report."""
    if given is None:
        return None
    card = given._card if isinstance(given, Scorecard) else None
    if card is None or not np.array_equal(card.fitted.predictor.coef, fitted.predictor.coef):
        raise DataError("`scorecard` takes the result of scorecard() of this model.")
    # It may be of a copy, which lacks the training rows or has another threshold.
    return replace(card, fitted=fitted)
