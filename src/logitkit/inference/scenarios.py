"""The training rows with one variable changed, over which effects are averaged."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from logitkit.arrays import Floats
from logitkit.design.base import Matrix
from logitkit.design.explicit import as_dense
from logitkit.errors import DataError
from logitkit.fitting.problem import shaped_offset
from logitkit.formula.expression import Level
from logitkit.formula.table import Kind, Table
from logitkit.inference.conditions import require_probabilities
from logitkit.inference.probabilities import (
    chunks,
    model_matrix,
    scores_of,
    shown_classes,
    slopes,
    some_rows,
    summed_gradient,
)
from logitkit.inference.terms import alias_relations
from logitkit.results.fitted import Fitted
from logitkit.text import closest, preview


class Chunk(NamedTuple):
    rows: slice
    features: Any
    matrix: Matrix
    offset: Floats | None
    shares: Floats  # of all individuals


class Scenarios:
    def __init__(self, fitted: Fitted, what: str) -> None:
        require_probabilities(fitted, what)
        observations, training = fitted.require_rows(what), fitted.require_training(what)
        self.predictor = predictor = fitted.predictor
        self._encoder = predictor.encoder
        self._features: Any = observations.features
        self.variables = predictor.variables
        if self._encoder:
            self._features = self._features.rename(columns=str)[self.variables]
        counts = observations.counts()
        self._shares = counts / counts.sum()
        offset = observations.offset
        self._offset = None if offset is None else shaped_offset(offset, predictor.outcome)
        self._relations = alias_relations(fitted)
        source = training.problem.source
        self._width = max(source.entries // source.rows, len(predictor.outcome.classes) ** 2)

    def require(self, variable: str) -> None:
        if variable not in self.variables:
            close = closest(str(variable), self.variables)
            hint = f"Did you mean {close!r}?" if close else f"Use {preview(self.variables, 12)}."
            raise DataError(f"The model has no variable {variable!r}. {hint}")

    def kind(self, variable: str) -> Kind:
        if self._encoder is None:
            return "number"
        if variable in self._encoder.levels:
            return "category"
        return Table(self._features[[variable]]).kind(variable)

    def levels(self, variable: str) -> list[Level]:
        assert self._encoder is not None
        if variable in self._encoder.levels:
            return self._encoder.levels[variable]
        return sorted(Table(self._features[[variable]]).distinct(variable).values)

    def numbers(self, variable: str) -> Floats:
        """A variable's values as the model reads them: gaps imputed, and time in days."""
        if self._encoder:
            return self._encoder.state.open(self._features[[variable]]).numbers(variable)
        column = self._features[:, [self.variables.index(variable)]]
        return as_dense(column).ravel().astype(np.float64)

    def chunks(self) -> Iterator[Chunk]:
        for rows in chunks(len(self._shares), self._width):
            features = some_rows(self._features, rows)
            offset = None if self._offset is None else self._offset[rows]
            matrix = model_matrix(self.predictor, features)[0]
            yield Chunk(rows, features, matrix, offset, self._shares[rows])

    def changed(self, chunk: Chunk, variable: str, values: Any) -> Matrix | None:
        """The chunk's columns with `variable` set to `values`; None if a term is then undefined."""
        if self._encoder:
            features = chunk.features.copy(deep=False)
            features[variable] = values
            matrix, is_defined = model_matrix(self.predictor, features)
            return matrix if is_defined else None
        place = self.predictor.names.index(variable)
        change = values - as_dense(chunk.matrix[:, [place]]).ravel()
        return chunk.matrix + one_column(change, place, chunk.matrix.shape[1])

    def is_estimable(self, change: Matrix) -> bool:
        """Whether a `change` of columns has the same effect whichever aliased one was dropped."""
        broken = np.abs(change @ self._relations).max(axis=0)
        return bool((broken <= 1e-5 * (abs(change) @ np.abs(self._relations)).max(axis=0)).all())

    def average(
        self, chunk: Chunk, matrix: Matrix, with_gradient: bool
    ) -> tuple[Floats, Floats | float]:
        """The chunk's part of every class's mean probability, and of the shown ones' gradients."""
        predictor = self.predictor
        scores = scores_of(matrix, predictor.coef, chunk.offset)
        along = None if predictor.direction is None else scores_of(matrix, predictor.direction)
        means = chunk.shares @ predictor.probabilities(scores, along)
        if not with_gradient:
            return means, 0.0
        by_link = slopes(predictor, scores) * chunk.shares[:, None, None]
        return means, summed_gradient(predictor, matrix, by_link)

    def blank(self, count: int, with_gradient: bool = True) -> tuple[Floats, Floats]:
        """Zeros in which to add up `count` results of `average`."""
        predictor = self.predictor
        size = predictor.coef.size + len(predictor.cutpoints) if with_gradient else 0
        means = np.zeros((count, len(predictor.outcome.classes)))
        return means, np.zeros((count, len(shown_classes(predictor)), size))


def as_kind(numbers: Floats, kind: Kind) -> Any:
    """Undo the reading of dates and durations as days."""
    if kind not in ("date", "duration"):
        return numbers
    durations = np.round(numbers * 86_400e6).astype("timedelta64[us]")
    return durations if kind == "duration" else np.datetime64(0, "us") + durations


def one_column(values: Floats, place: int, width: int) -> Matrix:
    rows = len(values)
    return sp.csr_array((values, np.full(rows, place), np.arange(rows + 1)), (rows, width))
