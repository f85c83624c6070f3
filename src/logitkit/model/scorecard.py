"""`Scorecard`: a binary model as points, in Python, SQL and Excel."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.display.frames import ResultFrame
from logitkit.display.scorecard import MOST_ROWS, notes, paper_table
from logitkit.display.scorecard_workbook import write_workbook
from logitkit.display.writers.files import save_tables, table_format
from logitkit.display.writers.markup import as_markup
from logitkit.display.writers.terminal import as_text
from logitkit.errors import DataError
from logitkit.evaluation.scorecard import Card
from logitkit.fitted.fitted import Fitted
from logitkit.inference.conditions import with_notes

if TYPE_CHECKING:
    from logitkit.model import Model


class Scorecard:
    """The result of `Model.scorecard`. More points mean less chance of the event.

    With ``rounded=True``, a method rounds the base and each term's points before adding them, as a
    printed card does. `unseen` is as for `Model.predict_proba`.
    """

    def __init__(
        self, model: "Model", points: float, odds: float, pdo: float, against: Any
    ) -> None:
        self._model, self._card = model, Card.of(model._fitted, points, odds, pdo, against)

    @property
    def table(self) -> pd.DataFrame:
        """The base, then the `points` of each `variable` and `bin`, and those points `rounded`.

        A plain number has one row, with its points per unit. `share`, `event_rate` and `woe`
        describe the training rows, as far as the model knows them.
        """
        return ResultFrame.of(with_notes(self._card.table(), notes(self._card)))

    def score(self, data: Any, *, rounded: bool = False, unseen: str = "error") -> Floats:
        """Return each row's score; NaN if the model cannot score it."""
        return self._card.scores(data, rounded, unseen)

    def reasons(
        self, data: Any, top: int = 3, *, rounded: bool = False, unseen: str = "error"
    ) -> pd.DataFrame:
        """Return each row's `score`, and as `reason_1` and so on the variables that cost it most.

        A reason is missing where no further variable falls short.
        """
        top = self._card.reason_count("top", top, 1)
        scores, points = self._card.term_points(data, rounded, unseen)
        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame({"score": scores} | self._card.reasons(points, top, rounded), index)

    def rounding_error(self, data: Any = None, *, unseen: str = "error") -> pd.DataFrame:
        """Return how far whole points move the score, in `points` and as a share of the `odds`.

        The row `possible` is the worst case. With `data` there are also its `largest` and `mean`.
        """
        errors = {"possible": self._card.largest_rounding_error()}
        if data is not None:
            exact, rounded = (self.score(data, rounded=how, unseen=unseen) for how in (False, True))
            gaps = pd.Series(np.abs(rounded - exact))
            errors |= {"largest": gaps.max(), "mean": gaps.mean()}
        points = pd.Series(errors)
        return pd.DataFrame({"points": points, "odds": points.map(self._card.odds_error)})

    def to_sql(
        self,
        table: str | Sequence[str] = "data",
        dialect: str = "postgres",
        *,
        reasons: int = 0,
        rounded: bool = False,
        unseen: str = "missing",
        prefix: str = "",
    ) -> str:
        """Return one SELECT that gives the columns of `table`, `score` and that many `reasons`.

        The other arguments are as for `Model.to_sql`.
        """
        from logitkit.export.scorecard import scorecard_sql

        return scorecard_sql(self._card, table, dialect, reasons, rounded, unseen, prefix)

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
        into it. The rows of any `data` are filled in.
        """
        if table_format(path) == "xlsx":
            return write_workbook(self._card, path, data, reasons, rounded, unseen)
        if data is not None:
            raise DataError("Only a workbook can score rows. End the name with .xlsx.")
        return save_tables([paper_table(self._card, rounded)], path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model as it pickles itself, and so no training rows."""
        return Scorecard, (self._model, *self._card.scale, self._card.against)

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
    return card
