"""The methods of `Model` for scoring outside Python."""

import os
from collections.abc import Sequence

from logitkit.fitted.fitted import Fitted


class ExportMethods:
    _fitted: Fitted

    def to_sql(
        self,
        table: str | Sequence[str],
        dialect: str = "postgres",
        *,
        threshold: float | None = None,
        offset: str | None = None,
        unseen: str = "missing",
        prefix: str = "",
    ) -> str:
        """Return one SELECT that gives the columns of `table`, its probabilities and `prediction`.

        `table` is a name such as ``"clinic.patients"``, or a list of its parts. `dialect` is
        ``"postgres"``, ``"sqlite"`` or ``"duckdb"``. A row that Python cannot score gets NULL, as
        does a level not seen at fitting; ``unseen="baseline"`` scores that as the baseline level.
        `offset` names the offset's column, if not as at fitting. `prefix` goes before the added
        columns' names. Terms whose coefficients are all zero are left out.
        """
        from logitkit.export.sql import to_sql

        return to_sql(self._fitted.predictor, table, dialect, threshold, offset, unseen, prefix)

    def to_onnx(
        self, path: str | os.PathLike[str], *, offset: str | None = None, unseen: str = "missing"
    ) -> None:
        """Write an ONNX graph from the raw columns to the `probabilities` of `predict_proba`.

        Each column is an input of doubles (NaN if missing) or strings (empty if missing). A model
        of an array has the one input ``X``. `offset` and `unseen` are as for `to_sql`.
        """
        from logitkit.export.onnx import to_onnx

        to_onnx(self._fitted.predictor, path, offset, unseen)
