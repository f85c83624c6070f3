"""Everything needed to score new rows, and the scoring itself."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from logitkit.alignment import require_aligned
from logitkit.arrays import Array, Floats, Mask
from logitkit.choices import require_number, require_one_of
from logitkit.design.base import Design
from logitkit.design.build import Columns, Layout
from logitkit.design.device import DeviceMatrix
from logitkit.design.explicit import as_dense
from logitkit.design.stacked import Stacked
from logitkit.errors import DataError, DataWarning, UnavailableError
from logitkit.fitting.features import (
    as_matrix,
    as_numbers,
    incomplete_rows,
    is_table,
    per_row,
)
from logitkit.fitting.problem import absorbs_intercept, coefficient_names, shaped_offset
from logitkit.fitting.response import Outcome
from logitkit.formula import Encoder
from logitkit.formula.encoding import UNSEEN
from logitkit.io.options import Wanted
from logitkit.io.tables import as_frame
from logitkit.likelihoods.multinomial import softmax
from logitkit.likelihoods.ordinal import class_probabilities
from logitkit.separation.cone import TIE
from logitkit.sources.threads import in_order, parallel
from logitkit.text import plural

ROWS_PER_TASK = 32_768


@dataclass(frozen=True)
class Predictor:
    outcome: Outcome
    encoder: Encoder | None  # None for a model of a matrix
    intercept: bool
    # Scores x columns, all finite: a reference class and an aliased column have zeros.
    coef: Floats
    cutpoints: Floats  # empty unless ordinal
    # For separated data, the model is `coef` plus an infinite multiple of this direction. A
    # score along it that is within `TIE` of zero (or of the top class's) counts as a tie.
    direction: Floats | None = None
    cutpoint_direction: Floats | None = None
    # The columns that hold the offset; empty if it was given as an array; None if there is none.
    offset: tuple[str, ...] | None = None
    # Whether columns may be given in order, without names.
    positional: bool = False
    threshold: float = 0.5
    # With aliased columns: a weight per column, then a constant. The sum is near 0 in every
    # training row. Where it exceeds 1 in size, the data does not determine the row's score.
    null_direction: Floats | None = None

    @cached_property
    def names(self) -> list[str]:
        return coefficient_names(self.encoder, self.coef.shape[1], self.intercept)

    @cached_property
    def variables(self) -> list[str]:
        """The columns of the data that the model reads."""
        return self.names[self.intercept :] if self.encoder is None else self.encoder.variables

    @cached_property
    def is_needed(self) -> Mask:
        """Mark the columns that can move a score."""
        return np.asarray(self._stacked.any(axis=0))

    @cached_property
    def _stacked(self) -> Floats:
        return self.coef if self.direction is None else np.vstack([self.coef, self.direction])

    @cached_property
    def _one_row(self) -> tuple[tuple[int, int] | None, Floats, Floats]:
        """For a service that scores single rows, where the general checks cost most of the time."""
        extras = self.encoder, self.direction, self.offset, self.null_direction
        is_plain = all(extra is None for extra in extras)
        slopes = self.coef[:, self.intercept :].T
        return (
            (1, len(slopes)) if is_plain else None,
            slopes,
            self.coef[:, : self.intercept].sum(axis=1),
        )

    @cached_property
    def _needed_encoder(self) -> Encoder | None:
        return self._encoder_for(self.is_needed)

    @cached_property
    def _null_encoder(self) -> Encoder | None:
        null = self.null_direction
        return None if null is None else self._encoder_for(null[:-1] != 0)

    def _encoder_for(self, columns: Mask) -> Encoder | None:
        if self.encoder is None or columns.all():
            return self.encoder
        absorbed = len(self.encoder.names) - len(columns)
        return self.encoder.only(np.append(np.ones(absorbed, bool), columns))

    def wanted(self, offset: Any = None, *, needed_only: bool = True) -> Wanted:
        """The columns that a table must have to be scored."""
        offsets = self.offset or ()
        if offset is not None:
            offsets = (offset,) if isinstance(offset, str) else ()
        encoder = self._needed_encoder if needed_only else self.encoder
        if encoder is None:
            return Wanted(offsets, others=True)
        checked = self._null_encoder.variables if self._null_encoder else []
        levels, kinds = encoder.levels, encoder.state.kinds
        numbers = (n for n in encoder.variables if kinds[n] == "number" and n not in levels)
        return Wanted(
            tuple(dict.fromkeys((*encoder.variables, *offsets))),
            optional=tuple(name for name in checked if name not in encoder.variables),
            levels=(self._null_encoder or encoder).levels | levels,
            numeric=(*numbers, *offsets),
        )

    def features(
        self, data: Any, offset: Any = None, *, needed_only: bool = False
    ) -> tuple[Any, Floats | None]:
        """Return the predictors as a frame (if there is an encoder) or a matrix, and the offset."""
        frame = None
        if is_table(data) and not (self.encoder is None and isinstance(data, pd.Series)):
            features = frame = as_frame(data, self.wanted(offset, needed_only=needed_only))
            if self.encoder is None:
                names = self.names[self.intercept :]
                if set(names) <= set(frame.columns):
                    unused = (
                        np.flatnonzero(~self.is_needed[self.intercept :]) if needed_only else ()
                    )
                    text = [names[j] for j in unused if frame[names[j]].dtype.kind not in "biuf"]
                    features = frame[names].assign(**dict.fromkeys(text, np.nan))
                features = as_matrix(features)
        else:
            features = as_matrix(data)
        if not isinstance(features, pd.DataFrame):
            features = self._from_matrix(features)
        if offset is not None:
            require_aligned({"the data": data if frame is None else frame, "`offset`": offset})
        return features, self._offset(frame, offset, features.shape[0])

    def _from_matrix(self, matrix: Any) -> Any:
        if not self.positional:
            raise DataError(
                "This model was fitted by formula, so it needs a table with named columns."
            )
        width = len(self.encoder.variables) if self.encoder else self.coef.shape[1] - self.intercept
        if matrix.ndim == 1:
            matrix = matrix[:, None] if width == 1 else matrix[None]
        if matrix.shape[1] != width:
            raise DataError(
                f"X has {plural(matrix.shape[1], 'column')}, but the model has {width:,}."
            )
        if self.encoder is None:
            return matrix
        # A model of a frame reads every column as dense, as it did at fitting.
        values = matrix.on_host() if isinstance(matrix, DeviceMatrix) else as_dense(matrix)
        return pd.DataFrame(values, columns=self.encoder.variables, copy=False)

    def _offset(self, frame: pd.DataFrame | None, given: Any, rows: int) -> Floats | None:
        if given is None and self.offset is None:
            return None
        if frame is not None and (isinstance(given, str) or (given is None and self.offset)):
            given = frame[[given] if given else list(self.offset or ())]
        if given is None:
            message = "The model has an offset, but none was given, so 0 is used. Pass `offset`."
            warnings.warn(message, DataWarning, stacklevel=5)
            return None
        given = np.full(rows, given) if np.isscalar(given) else per_row("`offset`", given, rows)
        return shaped_offset(as_numbers("`offset`", given), self.outcome)

    def columns(
        self, features: Any, unseen: str = "error", *, needed_only: bool = False
    ) -> tuple[Columns, Mask | None]:
        """Return the model's columns for `features`, and which rows cannot be scored.

        With `needed_only`, the terms whose coefficients are all zero are not read.
        """
        return self._columns(
            self._needed_encoder if needed_only else self.encoder, features, unseen
        )

    def _columns(
        self, encoder: Encoder | None, features: Any, unseen: str
    ) -> tuple[Columns, Mask | None]:
        if encoder is None:
            return Columns.from_matrix(features, self.intercept), None
        encoded = encoder.encode(features, unseen=unseen)
        columns = Columns.from_encoded(encoded, len(encoder.names), encoder.intercept)
        if absorbs_intercept(self.outcome):
            columns = columns.without_intercept()
        return columns, encoded.unscorable

    def scores(
        self, data: Any, offset: Any = None, unseen: str = "error"
    ) -> tuple[Floats, Floats | None]:
        """Return rows x scores: the finite part with the offset, and the part along `direction`."""
        require_one_of("unseen", unseen, UNSEEN)
        shape, slopes, intercepts = self._one_row
        is_one_row = type(data) is np.ndarray and data.shape == shape and data.dtype.char in "df"
        if is_one_row and offset is None and math.isfinite(np.vdot(data, data)):
            return data.dot(slopes) + intercepts, None
        features, offset = self.features(data, offset, needed_only=True)
        scores = self._products(self._needed_encoder, features, self._stacked, unseen)
        if unseen != "baseline" and (undetermined := self.undetermined(features)) is not None:
            if unseen == "missing":
                scores[undetermined] = np.nan
            else:
                warnings.warn(_describe_undetermined(undetermined), DataWarning, stacklevel=4)
        finite = scores[:, : len(self.coef)]
        if offset is not None:
            finite += offset.reshape(finite.shape)
        return finite, None if self.direction is None else scores[:, len(self.coef) :]

    def undetermined(self, features: Any) -> Mask | None:
        """Mark the rows whose score depends on which aliased column was dropped, if any do."""
        null, encoder = self.null_direction, self._null_encoder
        if null is None:
            return None
        try:
            along = self._products(encoder, features, null[None, :-1], "baseline")[:, 0]
        except DataError:  # a column that only this check reads must not block the score
            return None
        marked = np.abs(along + null[-1]) > 1
        return marked if marked.any() else None

    def products(self, features: Any, coef: Floats, unseen: str) -> Floats:
        """Return the model's columns times each row of `coef`; NaN where a row cannot be scored."""
        encoder = self._encoder_for(np.asarray(coef.any(axis=0)))
        return self._products(encoder, features, coef, unseen)

    def _products(
        self, encoder: Encoder | None, features: Any, coef: Floats, unseen: str
    ) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):
            if encoder is None:
                return _matrix_scores(features, coef, self.intercept)
            columns, unscorable = self._columns(encoder, features, unseen)
            layout = columns.plain_layout()
            scores = _design_scores(columns.design(layout), layout, coef)
        if unscorable is not None:
            scores[unscorable] = np.nan
        return scores

    def link(self, finite: Floats, along: Floats | None) -> Floats:
        """Return the log-odds, which are infinite where a separated model is certain."""
        if along is None:
            return finite
        if self.outcome.family == "multinomial":
            return np.where(along < along.max(axis=1, keepdims=True) - TIE, finite - np.inf, finite)
        return _pushed(finite, along)

    def probabilities(self, finite: Floats, along: Floats | None) -> Floats:
        family = self.outcome.family
        if family == "conditional":
            raise UnavailableError(
                "A conditional model does not estimate each stratum's baseline risk, so it has no "
                "probabilities. `decision_function` ranks the rows of a stratum by their log-odds."
            )
        if family == "ordinal":
            below: Floats = self.cutpoints - finite
            if along is not None and self.cutpoint_direction is not None:
                below = _pushed(below, self.cutpoint_direction - along)
            return class_probabilities(np.maximum.accumulate(below, axis=1))
        scores = self.link(finite, along)
        if family == "multinomial":
            return softmax(scores)
        if family == "binary":
            both = two_class_probabilities(scores[:, 0], self.outcome.special or 0)
            return both if along is None else np.where(np.isinf(scores), both.round(), both)
        with np.errstate(invalid="ignore"):
            logs = -np.logaddexp(0.0, -scores)
        if along is not None:  # if every class is ruled out, the one ruled out most slowly remains
            logs = np.where(np.isneginf(logs).all(axis=1, keepdims=True), 1e9 * along, logs)
        return softmax(logs)

    def probability_table(self, probabilities: Floats) -> pd.DataFrame:
        """Name the probabilities as scored tables do: the event's alone, or one per class."""
        outcome = self.outcome
        if outcome.family == "binary":
            return pd.DataFrame({"probability": probabilities[:, outcome.special]})
        return pd.DataFrame(
            probabilities, columns=[f"probability_{label}" for label in outcome.classes]
        )

    def labels(self, probabilities: Floats, threshold: float | None) -> Array:
        outcome = self.outcome
        if outcome.family == "binary" and outcome.special is not None:
            if threshold is not None:
                require_number("threshold", threshold, 0, 1)
            is_event = probabilities[:, outcome.special] >= (
                self.threshold if threshold is None else threshold
            )
            chosen = np.where(is_event, outcome.special, 1 - outcome.special)
        elif threshold is not None:
            raise DataError(f"`threshold` is for binary models, and this one is {outcome.family}.")
        else:
            chosen = probabilities.argmax(axis=1)
        is_text = isinstance(outcome.classes[0], str)
        labels = np.array(outcome.classes, object if is_text else None)[chosen]
        if (unknown := np.isnan(probabilities[:, 0])).any():
            labels = labels.astype(np.float64 if labels.dtype.kind in "iuf" else object)
            labels[unknown] = np.nan
        return labels


def two_class_probabilities(scores: Floats, event: int) -> Floats:
    """Return two columns, each to full relative accuracy; column `event` rises with the score."""
    odds = np.exp(np.minimum(scores, 700.0), dtype=np.float64)
    both = np.empty((len(odds), 2))
    np.multiply(odds, np.divide(1.0, odds + 1.0, out=both[:, 1 - event]), out=both[:, event])
    return both


def _pushed(finite: Floats, along: Floats) -> Floats:
    return finite + np.where(np.abs(along) > TIE, np.copysign(np.inf, along), 0.0)


def _matrix_scores(matrix: Any, coef: Floats, intercept: bool) -> Floats:
    slopes = coef[:, intercept:]
    slopes = slopes[0] if len(coef) == 1 else slopes.T
    if isinstance(matrix, np.ndarray) and matrix.dtype != np.float64:
        step = max(1, 100_000 // max(matrix.shape[1], 1))  # convert a few rows at a time
        scores = np.concatenate(
            [matrix[i : i + step] @ slopes for i in range(0, max(len(matrix), 1), step)]
        )
    else:
        scores = matrix @ slopes
    scores = scores.reshape(-1, len(coef))
    if intercept:
        scores += coef[:, 0]
    if not np.isfinite(scores).all():
        rows = np.flatnonzero(~np.isfinite(scores).all(axis=1))
        some = _without_columns(matrix[rows], ~np.asarray(coef[:, intercept:].any(axis=0)))
        incomplete_rows(some, rows)
        scores[rows] = (some @ slopes).reshape(-1, len(coef)) + coef[:, :intercept].sum(axis=1)
    return np.asarray(scores)


def _without_columns(matrix: Any, unused: Mask) -> Any:
    """Set the `unused` columns of a copy to zero, since zero times NaN is NaN."""
    if isinstance(matrix, DeviceMatrix):
        matrix = matrix.on_host()
    if isinstance(matrix, np.ndarray):
        return np.where(unused, 0, matrix)
    matrix.data[unused[matrix.indices]] = 0
    return matrix


def _describe_undetermined(rows: Mask) -> str:
    return (
        f"The training data does not determine the score of {plural(int(rows.sum()), 'row')}, "
        f"first at position {rows.argmax()}: it had no such combination of levels or values, so "
        "the number depends on which aliased column was dropped. Pass unseen='missing' to get NaN "
        "for such rows, or unseen='baseline' to accept the number."
    )


def _design_scores(design: Design, layout: Layout, coef: Floats) -> Floats:
    spread = layout.to_design(coef)
    spread = spread[0] if len(coef) == 1 else np.ascontiguousarray(spread.T)
    if not isinstance(design, Stacked):
        return design.scores(spread).reshape(-1, len(coef))
    runs = [
        slice(i, min(i + ROWS_PER_TASK, design.rows)) for i in range(0, design.rows, ROWS_PER_TASK)
    ]
    with parallel():
        parts = list(in_order(partial(_run_scores, design, spread), runs))
    return np.concatenate(parts).reshape(-1, len(coef))


def _run_scores(design: Design, coef: Floats, rows: slice) -> Floats:
    return design.take(rows).scores(coef)
