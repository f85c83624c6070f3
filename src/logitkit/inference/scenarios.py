"""The training rows with one variable changed, over which effects are averaged."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from logitkit.arrays import Floats, Integers
from logitkit.design.design import Matrix
from logitkit.design.explicit import as_dense
from logitkit.errors import DataError
from logitkit.fitted.fitted import Fitted
from logitkit.formula import Encoder
from logitkit.formula.expression import Level
from logitkit.formula.table import Kind, Table
from logitkit.inference.conditions import (
    require_probabilities,
    rows_of,
    why_no_probability_intervals,
)
from logitkit.inference.probabilities import (
    chunks,
    links_of,
    model_matrix,
    part_matrix,
    scores_of,
    some_rows,
    summed_gradient,
)
from logitkit.inference.recession import recession
from logitkit.inference.terms import alias_relations
from logitkit.text import closest, preview

NOT_ESTIMABLE = (
    "Aliased columns tie {} to other terms, so the data cannot say what changing it alone does. "
    "See `aliased_with`."
)
NO_LIMIT = (
    "The classes are separated, and the data does not determine what changing {} does to some "
    "rows. lk.Firth() gives finite estimates."
)


class Chunk(NamedTuple):
    rows: slice
    features: Any
    matrix: Matrix
    scores: Floats  # their finite part, with the offset
    along: Floats | None  # their part along the direction of separation
    shares: Floats  # of all individuals


class Scenarios:
    def __init__(self, fitted: Fitted, what: str) -> None:
        require_probabilities(fitted, what)
        training = fitted.require_training(what)
        observations = rows_of(fitted, training, what)
        self.predictor = predictor = fitted.predictor
        self._encoder = predictor.encoder
        self._features: Any = observations.features
        self.variables = predictor.variables
        if self._encoder:
            self._features = self._features.rename(columns=str)[self.variables]
        counts = observations.counts()
        self._shares = counts / counts.sum()
        offset = observations.offset
        self._offset = None if offset is None else predictor.family.shape_offset(offset)
        self._relations = alias_relations(fitted, training.problem)
        self.why_no_errors = why_no_probability_intervals(fitted)
        self.cone = None if self.why_no_errors else recession(fitted)
        source, classes = training.problem.source, len(predictor.family.classes)
        directions = self.cone.directions.shape[1] if self.cone else 0
        self._width = max(source.entries // source.rows, classes * max(classes, directions))
        self._columns: dict[str, list[Integers]] = {variable: [] for variable in self.variables}
        for term in self._encoder.terms if self._encoder else ():
            for variable in term.variables:
                self._columns[variable].append(term.positions)
        self._parts: dict[str, Encoder] = {}

    def part(self, variable: str) -> Encoder:
        """An encoder of just the terms that involve `variable`."""
        assert self._encoder is not None
        if variable not in self._parts:
            columns = np.zeros(len(self._encoder.names), bool)
            for positions in self._columns[variable]:
                columns[positions] = True
            self._parts[variable] = self._encoder.only(columns)
        return self._parts[variable]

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
            return self.part(variable).state.open(self._features[[variable]]).numbers(variable)
        column = self._features[:, [self.variables.index(variable)]]
        return as_dense(column).ravel().astype(np.float64)

    def chunks(self) -> Iterator[Chunk]:
        for rows in chunks(len(self._shares), self._width):
            features = some_rows(self._features, rows)
            offset = None if self._offset is None else self._offset[rows]
            matrix = model_matrix(self.predictor, features)[0]
            scores, direction = (
                scores_of(matrix, self.predictor.coef, offset),
                self.predictor.direction,
            )
            along = None if direction is None else scores_of(matrix, direction)
            yield Chunk(rows, features, matrix, scores, along, self._shares[rows])

    def terms(self, chunk: Chunk, variable: str, values: Any = None) -> Matrix | None:
        """The chunk's columns in the terms that involve `variable`, set to any `values`.

        Other columns do not depend on the data. Return None if a term is undefined.
        """
        if self._encoder:
            part = self.part(variable)
            features = chunk.features[part.variables].copy(deep=False)
            if values is not None:
                features[variable] = values
            return part_matrix(self.predictor, part, features)
        place = self.predictor.names.index(variable)
        if values is None:
            values = as_dense(chunk.matrix[:, [place]]).ravel()
        return one_column(values + np.zeros(len(chunk.shares)), place, chunk.matrix.shape[1])

    def is_estimable(self, change: Matrix) -> bool:
        """Whether a `change` of columns has the same effect whichever aliased one was dropped."""
        if not self._relations.size:
            return True
        broken = np.abs(change @ self._relations).max(axis=0)
        return bool((broken <= 1e-5 * (abs(change) @ np.abs(self._relations)).max(axis=0)).all())

    def blank(self, count: int, with_gradient: bool = True) -> tuple[Floats, Floats]:
        """Zeros in which to add up `count` mean probabilities and their gradients."""
        predictor = self.predictor
        size = predictor.coef.size + len(predictor.cutpoints) if with_gradient else 0
        means = np.zeros((count, len(predictor.family.classes)))
        return means, np.zeros((count, len(predictor.family.shown_classes), size))


class Means:
    """The mean probabilities with `variable` at each of `values`, added up chunk by chunk.

    `means` is values x classes, and NaN where `notes` says why. `gradients` are the shown classes'.
    """

    def __init__(self, scenarios: Scenarios, variable: str, values: list[Any]) -> None:
        self._scenarios, self._variable, self._values = scenarios, variable, values
        self.means, self.gradients = scenarios.blank(len(values), not scenarios.why_no_errors)
        self.notes: dict[int, str] = {}

    def add(self, chunk: Chunk) -> None:
        scenarios, variable = self._scenarios, self._variable
        predictor, cone = scenarios.predictor, scenarios.cone
        observed = scenarios.terms(chunk, variable)
        for place, value in enumerate(self._values):
            if (terms := scenarios.terms(chunk, variable, value)) is None:
                raise DataError(
                    f"A term of the model is undefined where {variable!r} is {preview([value])}. "
                    "Leave that out of `values`."
                )
            change = terms - observed
            if not scenarios.is_estimable(change):
                self._give_up(place, NOT_ESTIMABLE)
            elif cone and not cone.determines(predictor, chunk.matrix + change).all():
                self._give_up(place, NO_LIMIT)
            else:
                self._add(place, chunk, change)

    def _give_up(self, place: int, why: str) -> None:
        self.means[place] = self.gradients[place] = np.nan
        self.notes[place] = why.format(repr(self._variable))

    def _add(self, place: int, chunk: Chunk, change: Matrix) -> None:
        predictor, along = self._scenarios.predictor, chunk.along
        scores = chunk.scores + scores_of(change, predictor.coef)
        if along is not None and predictor.direction is not None:
            along = along + scores_of(change, predictor.direction)
        self.means[place] += chunk.shares @ predictor.probabilities(scores, along)
        if self.gradients.size:
            by_link = predictor.family.slopes(links_of(predictor, scores, along))
            by_link *= chunk.shares[:, None, None]
            gradient, size = self.gradients[place], predictor.coef.size
            gradient += summed_gradient(predictor, chunk.matrix, by_link)
            gradient[:, :size] += summed_gradient(predictor, change, by_link)[:, :size]


def as_kind(numbers: Floats, kind: Kind) -> Any:
    """Undo the reading of dates and durations as days."""
    if kind not in ("date", "duration"):
        return numbers
    durations = np.round(numbers * 86_400e6).astype("timedelta64[us]")
    return durations if kind == "duration" else np.datetime64(0, "us") + durations


def one_column(values: Floats, place: int, width: int) -> Matrix:
    rows = len(values)
    return sp.csr_array((values, np.full(rows, place), np.arange(rows + 1)), (rows, width))
