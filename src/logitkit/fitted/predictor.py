"""Everything needed to score new rows, and the scoring itself."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from logitkit.alignment import require_aligned
from logitkit.arrays import Array, Floats, Integers, Mask, as_numbers
from logitkit.choices import UNSEEN
from logitkit.design.design import Design, as_dense
from logitkit.design.device import DeviceMatrix
from logitkit.design.layout import Columns, Layout
from logitkit.errors import DataError, require_number, require_one_of, warn
from logitkit.families.family import Family
from logitkit.families.likelihood import TIE
from logitkit.lazy import cached_property, is_frame, is_series, pd
from logitkit.problem.inputs import as_matrix, incomplete_rows, is_table, per_row
from logitkit.problem.problem import coefficient_names
from logitkit.text import Spelling, advised, option, plural
from logitkit.threads import in_order, parallel

if TYPE_CHECKING:
    from logitkit.fitted.random_effects import RandomEffects
    from logitkit.formula import Encoded, Encoder
    from logitkit.formula.evaluator import Kind
    from logitkit.tables.request import ColumnRequest

ROWS_PER_TASK = 32_768
# With more columns than this for each row, it pays to pick out the levels that the rows have.
COLUMNS_PER_ROW = 1_000


@dataclass(frozen=True)
class Predictor:
    family: Family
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
    random: RandomEffects | None = None
    # By observed and predicted class. They decide the class, unless a threshold does.
    costs: Floats | None = None

    def using(self, random: str | None) -> Predictor:
        """Return a predictor that treats random effects as `random` says; for None, this one."""
        if random is None or (self.random and random == self.random.mode):
            return self
        if self.random is None:
            raise DataError(
                f"{option('random')} is for a model with random effects, such as (1 | site), and "
                "this one has none. Leave it out."
            )
        return replace(self, random=self.random.using(random))

    @cached_property
    def names(self) -> list[str]:
        return coefficient_names(self.encoder, self.coef.shape[1], self.intercept)

    @cached_property
    def variables(self) -> list[str]:
        """The columns of the data that the model reads."""
        return self.names[self.intercept :] if self.encoder is None else self.encoder.variables

    @property
    def learned_bins(self) -> list[str]:
        """The factors whose bins or weights of evidence were learned from the outcome."""
        return list(self.encoder.learned_from_outcome) if self.encoder else []

    def kind(self, variable: str) -> Kind:
        """How the model reads a variable. Numbers that it takes as levels are a category."""
        if self.encoder is None:
            return "number"
        return "category" if variable in self.encoder.levels else self.encoder.state.kinds[variable]

    @cached_property
    def is_needed(self) -> Mask:
        """Mark the columns that can move a score."""
        return np.asarray(self._stacked.any(axis=0))

    @cached_property
    def level_shares(self) -> dict[str, Floats]:
        """For each category, the weight of each level in the average that an unseen one gets."""
        if self.encoder is None or self.direction is None:
            return self.encoder.state.shares if self.encoder else {}
        from logitkit.formula.averaging import finite_shares

        direction = np.pad(self.direction, ((0, 0), (self.encoder.intercept - self.intercept, 0)))
        return finite_shares(self.encoder.state.shares, self.encoder.blocks, direction, TIE)

    @cached_property
    def _stacked(self) -> Floats:
        return self.coef if self.direction is None else np.vstack([self.coef, self.direction])

    @cached_property
    def _one_row(self) -> tuple[tuple[int, int] | None, Floats, Floats]:
        """For a service that scores single rows, where the general checks cost most of the time."""
        extras = self.encoder, self.direction, self.offset, self.null_direction
        is_plain = all(extra is None for extra in extras)
        slopes = self.coef[:, self.intercept :].T
        intercepts = self.coef[:, : self.intercept].sum(axis=1)
        return (1, len(slopes)) if is_plain else None, slopes, intercepts

    @cached_property
    def _needed_encoder(self) -> Encoder | None:
        return self._encoder_for(self.is_needed)

    @cached_property
    def _null_encoder(self) -> Encoder | None:
        null = self.null_direction
        return None if null is None else self._encoder_for(null[:-1] != 0)

    def _encoder_for(self, columns: Mask) -> Encoder | None:
        return self.encoder if columns.all() else self.part(np.flatnonzero(columns))

    def part(self, places: Integers) -> Encoder | None:
        """An encoder of just the terms that have any of these columns."""
        if self.encoder is None:
            return None
        is_used = np.zeros(len(self.encoder.names), bool)
        is_used[-len(self.names) :][places] = True  # past any absorbed intercept
        return self.encoder.only(is_used)

    def column_request(self, offset: Any = None, *, needed_only: bool = True) -> ColumnRequest:
        """The columns that a table must have to be scored."""
        from logitkit.tables.request import ColumnRequest

        offsets = self.offset or ()
        if offset is not None:
            offsets = (offset,) if isinstance(offset, str) else ()
        encoder = self._needed_encoder if needed_only else self.encoder
        if encoder is None:
            return ColumnRequest(offsets, others=True)
        checked = self._null_encoder.variables if self._null_encoder else []
        levels, kinds = encoder.levels, encoder.state.kinds
        numbers = (n for n in encoder.variables if kinds[n] == "number" and n not in levels)
        request = ColumnRequest(
            tuple(dict.fromkeys((*encoder.variables, *offsets))),
            optional=tuple(name for name in checked if name not in encoder.variables),
            levels=(self._null_encoder or encoder).levels | levels,
            numeric=(*numbers, *offsets),
        )
        return self.random.extend(request) if self.random else request

    def features(
        self, data: Any, offset: Any = None, *, needed_only: bool = False
    ) -> tuple[Any, Floats | None]:
        """Return the predictors as a frame (if there is an encoder) or a matrix, and the offset."""
        frame = None
        if is_table(data) and not (self.encoder is None and is_series(data)):
            features = frame = self._read(data, offset, needed_only)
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
        if not is_frame(features):
            features = self._from_matrix(features)
        if offset is not None:
            require_aligned(
                {"the data": data if frame is None else frame, option("offset"): offset}
            )
        return features, self._offset(frame, offset, features.shape[0])

    def _read(self, data: Any, offset: Any, needed_only: bool) -> pd.DataFrame:
        from logitkit.tables.read import as_frame

        request = self.column_request(offset, needed_only=needed_only)
        # Columns of groups are looked for here, since there is a way to do without them.
        labels = tuple(self.random.label_levels) if self.random else ()
        others = tuple(name for name in request.columns if name not in labels)
        frame = as_frame(data, replace(request, columns=others, optional=request.optional + labels))
        if absent := [name for name in labels if name not in map(str, frame.columns)]:
            raise DataError(
                f"The data has no column {absent[0]!r}. To predict without groups, pass "
                f"{option('random', 'average')}."
            )
        return frame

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
            advice = option("offset", "COLUMN")
            if not Spelling.as_flags:
                advice = f"it as {option('offset')}, or {option('offset', 0)} to predict without it"
            reason = "The model was fitted with an offset, so these rows need one too."
            raise DataError(advised(reason, f"Pass {advice}."))
        given = (
            np.full(rows, given) if np.isscalar(given) else per_row(option("offset"), given, rows)
        )
        return self.family.shape_offset(as_numbers(option("offset"), given))

    def columns(
        self, features: Any, unseen: str = "error", *, needed_only: bool = False
    ) -> tuple[Columns, Mask | None]:
        """Return the model's columns for `features`, and which rows cannot be scored.

        With `needed_only`, the terms whose coefficients are all zero are not read.
        """
        return self.columns_by(
            self._needed_encoder if needed_only else self.encoder, features, unseen
        )

    def columns_by(
        self, encoder: Encoder | None, features: Any, unseen: str
    ) -> tuple[Columns, Mask | None]:
        if encoder is None:
            return Columns.from_matrix(features, self.intercept), None
        encoded = self._encode(encoder, features, unseen)
        return self._columns(encoded, len(encoder.names), encoder.intercept), encoded.unscorable

    def _encode(
        self, encoder: Encoder, features: Any, unseen: str, unscorable: Mask | None = None
    ) -> Encoded:
        shares = self.level_shares if unseen == "average" else None
        return encoder.encode(features, unseen=unseen, shares=shares, unscorable=unscorable)

    def _columns(self, encoded: Encoded, width: int, intercept: bool) -> Columns:
        columns = Columns.from_encoded(encoded, width, intercept)
        return columns.without_intercept() if self.family.absorbs_intercept else columns

    def linear_predictors(
        self, data: Any, offset: Any = None, unseen: str = "error"
    ) -> tuple[Floats, Floats | None]:
        """Return rows x scores: the finite part with the offset, and the part along `direction`."""
        require_one_of("unseen", unseen, UNSEEN)
        shape, slopes, intercepts = self._one_row
        is_one_row = type(data) is np.ndarray and data.shape == shape and data.dtype.char in "df"
        if is_one_row and offset is None and math.isfinite(np.vdot(data, data)):
            return data.dot(slopes) + intercepts, None
        features, offset = self.features(data, offset, needed_only=True)
        gaps = self._other_gaps(features, offset)
        scores = self._products(self._needed_encoder, features, self._stacked, unseen, gaps)
        if unseen != "baseline" and (undetermined := self.undetermined(features)) is not None:
            scores[undetermined] = np.nan
            if unseen != "missing":
                warn(
                    f"The prediction is NaN for {plural(int(undetermined.sum()), 'row')}, first at "
                    f"position {undetermined.argmax()}. The training data had no such combination "
                    "of levels or values, so it does not determine one. Remove the aliased columns "
                    f"from the model, or pass {option('unseen', 'baseline')} to take their "
                    "coefficients as 0."
                )
        finite = scores[:, : len(self.coef)]
        if offset is not None:
            finite += offset.reshape(finite.shape)
        if self.random:
            finite = self.random.log_odds(finite[:, 0], features, unseen)[:, None]
        return finite, None if self.direction is None else scores[:, len(self.coef) :]

    def _other_gaps(self, features: Any, offset: Floats | None) -> Mask | None:
        """Mark the rows that lack an offset or a group, which the encoder does not read."""
        if self.encoder is None:
            return None
        from logitkit.formula.evaluator import FrameReader, any_of

        gaps: list[Mask | None] = []
        if offset is not None:
            gaps.append(np.isnan(offset if offset.ndim == 1 else offset.sum(axis=1)))
        if self.random:
            gaps += map(FrameReader(features).missing, self.random.label_levels)
        return any_of(gaps)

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
        self,
        encoder: Encoder | None,
        features: Any,
        coef: Floats,
        unseen: str,
        unscorable: Mask | None = None,
    ) -> Floats:
        with np.errstate(invalid="ignore", over="ignore"):
            if encoder is None:
                return _matrix_scores(features, coef, self.intercept)
            encoded, width = self._encode(encoder, features, unseen, unscorable), len(encoder.names)
            if width > COLUMNS_PER_ROW * encoded.rows and encoded.coded and not encoded.averaged:
                encoded, kept = encoded.narrowed(encoder.intercept)
                absorbed = width - coef.shape[1]
                width, coef = len(kept), coef[:, kept[absorbed:] - absorbed]
            columns = self._columns(encoded, width, encoder.intercept)
            layout = columns.plain_layout()
            scores = _design_scores(columns.design(layout), layout, coef)
            for part in columns.averaged:
                part.add_to(scores, coef.T)
        if encoded.unscorable is not None:
            scores[encoded.unscorable] = np.nan
        return scores

    def column_means(self, features: Any, weights: Floats, *, needed_only: bool = False) -> Floats:
        columns = self.columns(features, "baseline", needed_only=needed_only)[0]
        layout = columns.plain_layout()
        return columns.design(layout).transpose_times(weights / weights.sum())[layout.positions]

    def links(self, finite: Floats, along: Floats | None) -> tuple[Floats, Floats | None]:
        """Turn both parts of the scores into those of the family's links."""
        limits = None if along is None else self.family.links(along, self.cutpoint_direction)
        return self.family.links(finite, self.cutpoints), limits

    def probabilities(self, finite: Floats, along: Floats | None) -> Floats:
        return self.family.probabilities(*self.links(finite, along))

    def probability_table(self, probabilities: Floats) -> pd.DataFrame:
        """Name the probabilities as scored tables do: the event's alone, or one per class."""
        family = self.family
        if family.event is not None:
            return pd.DataFrame({"probability": probabilities[:, family.event]})
        return pd.DataFrame(
            probabilities, columns=[f"probability_{label}" for label in family.classes]
        )

    def labels(self, probabilities: Floats, threshold: float | None) -> Array:
        family = self.family
        if family.event is not None:
            if threshold is not None:
                require_number("threshold", threshold, 0, 1)
            is_event = probabilities[:, family.event] >= (
                self.threshold if threshold is None else threshold
            )
            chosen = np.where(is_event, family.event, 1 - family.event)
        elif threshold is not None:
            raise DataError(
                f"{option('threshold')} is for binary models, and this one is {family.name}."
            )
        elif self.costs is not None:
            chosen = (probabilities @ self.costs).argmin(axis=1)
        else:
            chosen = probabilities.argmax(axis=1)
        is_text = isinstance(family.classes[0], str)
        labels = np.array(family.classes, object if is_text else None)[chosen]
        if (unknown := np.isnan(probabilities[:, 0])).any():
            labels = labels.astype(np.float64 if labels.dtype.kind in "iuf" else object)
            labels[unknown] = np.nan
        return labels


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
    scores = scores.reshape(matrix.shape[0], len(coef))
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


def _design_scores(design: Design, layout: Layout, coef: Floats) -> Floats:
    spread = layout.to_design(coef)
    spread = spread[0] if len(coef) == 1 else np.ascontiguousarray(spread.T)
    if not design.is_divisible or design.rows <= ROWS_PER_TASK:
        return design.times(spread).reshape(design.rows, len(coef))
    runs = [
        slice(i, min(i + ROWS_PER_TASK, design.rows)) for i in range(0, design.rows, ROWS_PER_TASK)
    ]
    with parallel():
        parts = list(in_order(lambda rows: design.take(rows).times(spread), runs))
    return np.concatenate(parts).reshape(-1, len(coef))
