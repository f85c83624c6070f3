"""The training rows with one variable changed, over which effects are averaged."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from logitkit.arrays import Floats, Integers
from logitkit.design.design import Matrix, as_dense
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.large_crosses import in_unseen_cell
from logitkit.fitted.predictor import Predictor
from logitkit.formula import Encoder
from logitkit.formula.expression import Binned, Column, Factor
from logitkit.formula.frame_reader import Kind
from logitkit.inference.aliasing import column_relation
from logitkit.inference.averaged import AveragedModel
from logitkit.inference.conditions import (
    firth_advice,
    why_no_probability_errors,
    why_no_probability_intervals,
)
from logitkit.inference.probabilities import model_matrix, part_matrix
from logitkit.inference.recession import recession
from logitkit.inference.terms import model_terms
from logitkit.lazy import cached_property
from logitkit.problem.observations import Observations


@dataclass
class Rows:
    """A run of training rows, with the model's columns and both parts of its linear predictors."""

    predictor: Predictor
    features: Any
    shares: Floats  # each row's weight, on one scale for all the runs
    matrix: Matrix
    finite: Floats
    along: Floats | None  # the direction of any separation

    def changed(self, change: Matrix) -> "Rows":
        """The same rows after a `change` of columns, which is not made to the `matrix` itself."""
        coef, direction = self.predictor.coef, self.predictor.direction
        along = None if direction is None else self.along + change @ direction.T
        return replace(self, finite=self.finite + change @ coef.T, along=along)

    @cached_property
    def log_odds(self) -> Floats:
        return self.predictor.family.limit(*self.predictor.links(self.finite, self.along))

    @cached_property
    def slopes(self) -> Floats:
        """Rows x log-odds x shown classes: the derivatives of the weighted probabilities."""
        return self.predictor.family.slopes(self.log_odds) * self.shares[:, None, None]

    def gradient(self, by_log_odds: Floats, change: Matrix) -> Floats:
        """Chain `by_log_odds` through `matrix`, and `slopes` through `change`, for each class."""
        count, width, classes = by_log_odds.shape
        if len(self.predictor.cutpoints):  # their own columns do not change with a variable
            by_column = self.matrix.T @ by_log_odds.sum(axis=1) + change.T @ self.slopes.sum(axis=1)
            return np.vstack([-by_column, by_log_odds.sum(axis=0)]).T
        flat = self.matrix.T @ by_log_odds.reshape(count, -1)
        flat = flat + change.T @ self.slopes.reshape(count, -1)
        return np.asarray(flat.reshape(-1, width, classes).T.reshape(classes, -1))


class Scenarios:
    """How a model's columns follow a change of one variable, in any of its training rows.

    It is sent to wherever the rows are, so it keeps neither them nor the `Fitted`.
    """

    def __init__(self, fitted: Fitted) -> None:
        self.own_predictor = self.predictor = predictor = fitted.predictor
        self._encoder, self.variables = predictor.encoder, predictor.variables
        self.kind = predictor.kind
        self.averaged = averaged = AveragedModel.of(fitted)
        self.why_no_errors = why_no_probability_intervals(fitted)
        self.cone = None if why_no_probability_errors(fitted) else recession(fitted)
        self.relation, self.firth_advice = column_relation(fitted), firth_advice(fitted)
        # With an aliased or an infinite coefficient, an average is not smooth in the columns.
        self._is_smooth = not (averaged or fitted.facts.separation or fitted.facts.aliased)
        is_held = fitted.parameters.coefficients.of(fitted.active != "")
        self.held_columns = np.flatnonzero(is_held.any(axis=0))  # by a bound
        self._columns: dict[str, list[Integers]] = {variable: [] for variable in self.variables}
        for term in model_terms(fitted) if self._encoder else ():
            for variable in term.variables:
                self._columns[variable].append(term.positions)
        self._parts: dict[str, Encoder] = {}
        self._complete = set(self._encoder.structure.complete_variables if self._encoder else ())
        size = 0 if self.why_no_errors else fitted.parameters.reported
        if averaged:
            self.predictor = averaged.predictor()
            self.cone = self.cone and averaged.cone(self.cone)
            size = size and self.predictor.coef.size
        self.gradient_shape = len(predictor.family.shown_classes), size

    def features(self, chunk: Observations) -> Any:
        """The predictors of a `chunk` that the model reads, under the model's names for them."""
        if self._encoder is None:
            return chunk.features
        names = dict.fromkeys(
            (*self.variables, *(self.averaged.variables if self.averaged else ()))
        )
        return chunk.features.rename(columns=str)[list(names)]

    def rows(self, features: Any, shares: Floats, offset: Floats | None) -> Rows:
        predictor, matrix = self.predictor, model_matrix(self.predictor, features)
        zeros: Floats = np.zeros((len(shares), len(predictor.coef)))
        start = zeros
        if offset is not None and self.averaged:
            start = np.outer(offset, [1.0, 0.0])
        elif offset is not None:
            start = predictor.family.shape_offset(offset).reshape(zeros.shape)
        if self.averaged:
            matrix = self.averaged.extended(matrix, features)
        return Rows(predictor, features, shares, matrix, start, zeros).changed(matrix)

    def part(self, variable: str) -> Encoder:
        """An encoder of just the terms that involve `variable`."""
        if variable not in self._parts:
            part = self.own_predictor.part(np.concatenate(self._columns[variable]))
            assert part is not None
            self._parts[variable] = part
        return self._parts[variable]

    def encoders(self, variable: str) -> list[Encoder]:
        """All that may read `variable`: its `part`, and those of any random slopes."""
        return [self.part(variable), *(self.averaged.encoders if self.averaged else ())]

    def factors(self, variable: str) -> list[Factor]:
        """The factors of those `encoders` that involve `variable`."""
        factors = (f for one in self.encoders(variable) for f in one.structure.factors.values())
        return [factor for factor in factors if variable in factor.variables]

    def numbers(self, features: Any, variable: str) -> Floats:
        """A variable's values as the model reads them: gaps imputed, and time in days."""
        if self._encoder:
            rows = self.part(variable).state.open(features[[variable]])
            if variable in self._encoder.variables and variable not in self._complete:
                return rows.binned_numbers(Binned(Column(variable)))
            return rows.numbers(variable)
        column = features[:, [self.variables.index(variable)]]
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

    def is_only_binned(self, variable: str) -> bool:
        """Whether the model knows no more of `variable` than which of one set of bins it is in."""
        return len(binned := self.binned(variable)) == 1 and self.factors(variable) == binned

    def first_in_each_bin(self, features: Any, variable: str) -> dict[int, Any]:
        """By the bin's code, for a variable that `is_only_binned`."""
        rows = self.part(variable).state.open(features[[variable]])
        codes, firsts = np.unique(rows.bin_codes(self.binned(variable)[0]), return_index=True)
        return dict(zip(codes.tolist(), features[variable].iloc[firsts], strict=True))

    def by_bin_name(self, variable: str, by_code: dict[int, Any]) -> dict[str, Any]:
        """Name the bins as coefficients are named, and put the baseline first."""
        state, name = self.part(variable).state, self.binned(variable)[0].name
        baseline = state.categories[name].baseline if name in state.categories else 0
        codes = sorted(by_code, key=lambda code: (code != baseline, code))
        return {f"{name}[T.{state.bins[name].labels[code]}]": by_code[code] for code in codes}

    def evidence(self, variable: str, values: list[Any]) -> tuple[int, Floats] | None:
        """If `variable` enters only as one weight of evidence: its column, and that at `values`."""
        if self._encoder is None or not self._is_smooth:
            return None
        part, columns = self.part(variable), np.concatenate(self._columns[variable])
        is_evidence = any(coder.learned_values for coder in part.coders.values())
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

    def reaches_unseen_cell(self, rows: Rows, variable: str, values: Any) -> bool:
        """Whether setting `variable` puts a row in a cell of a large cross that has no column."""
        cells = self.own_predictor.seen_cells
        if cells is None or variable not in cells.variables:
            return False
        return bool(in_unseen_cell(cells, rows.features.assign(**{variable: values})).any())

    def by_parameter(self, gradients: Floats) -> Floats:
        """Restate `gradients` as a Jacobian by the reported numbers and then by any variances."""
        if not self.averaged:
            return gradients
        # The first equation has the model's own columns, and the second has the variances'.
        by_equation = gradients.reshape(len(gradients), *self.predictor.coef.shape)
        own = self.own_predictor.coef.size
        return np.hstack([by_equation[:, 0, :own], by_equation[:, 1, own:]])


def as_kind(numbers: Floats, kind: Kind) -> Any:
    """Undo the reading of dates and durations as days."""
    if kind not in ("date", "duration"):
        return numbers
    durations = np.round(numbers * 86_400e6).astype("timedelta64[us]")
    return durations if kind == "duration" else np.datetime64(0, "us") + durations


def one_column(values: Floats, place: int, width: int) -> Matrix:
    rows = len(values)
    return sp.csr_array((values, np.full(rows, place), np.arange(rows + 1)), (rows, width))
