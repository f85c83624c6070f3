"""The training rows with one variable changed, over which effects are averaged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
import scipy.sparse as sp

from logitkit.arrays import Floats, Integers
from logitkit.design.design import Matrix, as_dense
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.formula import Encoder
from logitkit.formula.evaluator import FrameReader, Kind
from logitkit.formula.expression import Binned, Column, Factor, Level
from logitkit.inference.averaged import AveragedModel
from logitkit.inference.conditions import (
    require_probabilities,
    rows_of,
    why_no_probability_errors,
    why_no_probability_intervals,
)
from logitkit.inference.probabilities import chunks, model_matrix, part_matrix, some_rows
from logitkit.inference.recession import recession
from logitkit.inference.sampling import Units
from logitkit.inference.terms import model_terms
from logitkit.lazy import cached_property


@dataclass
class Rows:
    """A run of training rows, with the model's columns and both parts of their scores."""

    predictor: Predictor
    places: slice
    features: Any
    shares: Floats  # of all individuals
    matrix: Matrix
    scores: Floats
    along: Floats | None

    def changed(self, change: Matrix) -> "Rows":
        """The same rows with the scores, but not the `matrix`, after a `change` of columns."""
        coef, direction = self.predictor.coef, self.predictor.direction
        along = None if direction is None else self.along + change @ direction.T
        return replace(self, scores=self.scores + change @ coef.T, along=along)

    @cached_property
    def links(self) -> Floats:
        return self.predictor.family.limit(*self.predictor.links(self.scores, self.along))

    @cached_property
    def slopes(self) -> Floats:
        """Rows x links x shown classes: the derivatives of the mean probabilities by the links."""
        return self.predictor.family.slopes(self.links) * self.shares[:, None, None]

    def gradient(self, by_link: Floats, change: Matrix) -> Floats:
        """Chain `by_link` through `matrix` and `slopes` through `change`: classes x numbers."""
        count, links, classes = by_link.shape
        if len(self.predictor.cutpoints):  # their own columns do not change with a variable
            by_column = self.matrix.T @ by_link.sum(axis=1) + change.T @ self.slopes.sum(axis=1)
            return np.vstack([-by_column, by_link.sum(axis=0)]).T
        flat = self.matrix.T @ by_link.reshape(count, -1)
        flat = flat + change.T @ self.slopes.reshape(count, -1)
        return np.asarray(flat.reshape(-1, links, classes).T.reshape(classes, -1))


class Sum(Protocol):
    def add(self, rows: Rows) -> None: ...

    def finish(self) -> None: ...


class Scenarios:
    """The training rows with one variable changed, over which effects are averaged."""

    def __init__(self, fitted: Fitted, what: str) -> None:
        require_probabilities(fitted, what)
        training = fitted.require_training(what)
        observations = rows_of(fitted, training, what)
        self.fitted = fitted
        self.predictor = predictor = fitted.predictor
        self._encoder, self.variables = predictor.encoder, predictor.variables
        self.kind = predictor.kind
        self._features: Any = observations.features
        self.averaged = averaged = AveragedModel.of(fitted)
        if self._encoder:
            names = dict.fromkeys((*self.variables, *(averaged.variables if averaged else ())))
            self._features = self._features.rename(columns=str)[list(names)]
        counts, offset = observations.counts(), observations.offset
        self.shares = counts / counts.sum()
        self._offset = None if offset is None else predictor.family.shape_offset(offset)
        self.why_no_errors = why_no_probability_intervals(fitted)
        self.cone = None if why_no_probability_errors(fitted) else recession(fitted)
        self.units = None if self.why_no_errors else Units.of(fitted, observations)
        source, classes = training.problem.source, len(predictor.family.classes)
        directions = self.cone.directions.shape[1] if self.cone else 0
        self._width = max(source.entries // source.rows, classes * max(classes, directions))
        self._columns: dict[str, list[Integers]] = {variable: [] for variable in self.variables}
        for term in model_terms(fitted) if self._encoder else ():
            for variable in term.variables:
                self._columns[variable].append(term.positions)
        self._parts: dict[str, Encoder] = {}
        self._complete = set(self._encoder.structure.complete_variables if self._encoder else ())
        size = 0 if self.why_no_errors else len(fitted.estimates)
        if averaged:
            self.predictor = averaged.predictor()
            self.cone = self.cone and averaged.cone(self.cone)
            size = size and self.predictor.coef.size
            self._offset = None if offset is None else np.outer(offset, [1.0, 0.0])
        self.gradient_shape = len(predictor.family.shown_classes), size

    def average(self, sums: Sequence[Sum]) -> None:
        """Add every run of rows to each of the `sums`, in one pass."""
        for places in chunks(len(self.shares), self._width):
            predictor, features = self.predictor, some_rows(self._features, places)
            matrix, shares = model_matrix(predictor, features), self.shares[places]
            matrix = self.averaged.extended(matrix, features) if self.averaged else matrix
            zeros = np.zeros((len(shares), len(predictor.coef)))
            offset = zeros if self._offset is None else self._offset[places].reshape(zeros.shape)
            rows = Rows(predictor, places, features, shares, matrix, offset, zeros).changed(matrix)
            for total in sums:
                total.add(rows)
        for total in sums:
            total.finish()

    def part(self, variable: str) -> Encoder:
        """An encoder of just the terms that involve `variable`."""
        if variable not in self._parts:
            part = self.fitted.predictor.part(np.concatenate(self._columns[variable]))
            assert part is not None
            self._parts[variable] = part
        return self._parts[variable]

    def levels(self, variable: str) -> list[Level]:
        levels = self._encoder and self._encoder.levels.get(variable)
        return levels or sorted(FrameReader(self._features[[variable]]).distinct(variable).values)

    def numbers(self, variable: str) -> Floats:
        """A variable's values as the model reads them: gaps imputed, and time in days."""
        if self._encoder:
            rows = self.part(variable).state.open(self._features[[variable]])
            if variable in self._encoder.variables and variable not in self._complete:
                return rows.binned_numbers(Binned(Column(variable)))
            return rows.numbers(variable)
        column = self._features[:, [self.variables.index(variable)]]
        return as_dense(column).ravel().astype(np.float64)

    def binned(self, variable: str) -> list[Factor]:
        """The factors that cut a numeric variable itself into bins."""
        if self._encoder is None or variable in self._encoder.levels:
            return []
        structure = self._encoder.structure
        names = (
            name for name, node in structure.binned.items() if node.argument == Column(variable)
        )
        return [structure.factors[name] for name in names]

    def bin_values(self, variable: str) -> dict[str, Any] | None:
        """A value from each bin, the baseline first, if the model knows no more of `variable`."""
        if len(factors := self.binned(variable)) != 1:
            return None
        encoder, factor = self.part(variable), factors[0]
        others = [encoder, *(self.averaged.encoders if self.averaged else ())]
        uses = [
            f for one in others for f in one.structure.factors.values() if variable in f.variables
        ]
        if uses != factors:
            return None
        codes = encoder.state.open(self._features[[variable]]).bin_codes(factor)
        found, firsts = np.unique(codes, return_index=True)
        labels, category = (
            encoder.state.bins[factor.name].labels,
            encoder.state.categories.get(factor.name),
        )
        order = np.argsort(found != (category.baseline if category else 0), kind="stable")
        column = self._features[variable]
        return {f"{factor.name}[T.{labels[found[k]]}]": column.iloc[firsts[k]] for k in order}

    def evidence(self, variable: str, values: list[Any]) -> tuple[int, Floats] | None:
        """If `variable` enters only as one weight of evidence: its column, and that at `values`."""
        facts = self.fitted.facts
        if self._encoder is None or self.averaged or facts.separation or facts.aliased:
            return None
        part, columns = self.part(variable), np.concatenate(self._columns[variable])
        is_evidence = any(node.is_woe for node in part.structure.binned.values())
        if not is_evidence or len(columns) > 1 or part.variables != [variable]:
            return None
        matrix, is_undefined = part_matrix(self.predictor, part, pd.DataFrame({variable: values}))
        numbers = as_dense(matrix[:, columns]).ravel()
        return None if is_undefined.any() else (int(columns[0]), numbers)

    def terms(self, rows: Rows, variable: str, values: Any = None) -> Matrix | None:
        """The columns in the terms that involve `variable`, set to any `values`.

        Other columns do not depend on the data. Return None if a term is undefined.
        """
        if self._encoder:
            part = self.part(variable)
            features = (rows.features if self.averaged else rows.features[part.variables]).copy(
                deep=False
            )
            if values is not None:
                features[variable] = values
            matrix, is_undefined = part_matrix(self.predictor, part, features)
            if is_undefined.any():
                return None
            return self.averaged.extended(matrix, features) if self.averaged else matrix
        place = self.predictor.names.index(variable)
        if values is None:
            values = as_dense(rows.matrix[:, [place]]).ravel()
        return one_column(values + np.zeros(len(rows.shares)), place, rows.matrix.shape[1])

    def by_parameter(self, gradients: Floats) -> Floats:
        """Restate `gradients` as a Jacobian by the reported numbers and then by any variances."""
        if not self.averaged:
            return gradients
        # The first link depends on the model's own columns, and the second on the variances'.
        by_link = gradients.reshape(len(gradients), *self.predictor.coef.shape)
        own = self.fitted.predictor.coef.size
        return np.hstack([by_link[:, 0, :own], by_link[:, 1, own:]])


def as_kind(numbers: Floats, kind: Kind) -> Any:
    """Undo the reading of dates and durations as days."""
    if kind not in ("date", "duration"):
        return numbers
    durations = np.round(numbers * 86_400e6).astype("timedelta64[us]")
    return durations if kind == "duration" else np.datetime64(0, "us") + durations


def one_column(values: Floats, place: int, width: int) -> Matrix:
    rows = len(values)
    return sp.csr_array((values, np.full(rows, place), np.arange(rows + 1)), (rows, width))
