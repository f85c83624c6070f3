"""Read the rows that are to be scored: a table or a matrix, and its offset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from logitkit.alignment import require_aligned
from logitkit.arrays import Floats, Mask, as_numbers
from logitkit.design.design import as_dense
from logitkit.design.device import DeviceMatrix
from logitkit.errors import DataError
from logitkit.families.family import Family
from logitkit.lazy import is_frame, is_series, pd
from logitkit.problem.inputs import as_matrix, is_table, matrix_names, per_row
from logitkit.text import Spelling, advised, option, plural

if TYPE_CHECKING:
    from logitkit.formula import Encoder
    from logitkit.tables.request import ColumnRequest


def _as_it_is(request: ColumnRequest) -> ColumnRequest:
    return request


@dataclass(frozen=True)
class RowReader:
    """What a model asks of new rows. With `needed_only`, unused columns may be absent."""

    family: Family
    encoder: Encoder | None  # None for a model of a matrix
    needed: Encoder | None  # encodes only the terms that have a nonzero coefficient
    # This encodes the terms that are involved in aliasing. Their columns are read only if the new
    # rows have them.
    checked: Encoder | None
    is_needed: Mask  # for each of the model's columns after the intercept
    offset: tuple[str, ...] | None  # as in `Predictor`
    positional: bool
    labels: tuple[str, ...] = ()  # the columns that say which group a row is in
    # This function extends a request for the terms' columns with the `labels` columns and the
    # columns of any random slopes.
    extend: Callable[[ColumnRequest], ColumnRequest] = _as_it_is

    def column_request(self, offset: Any, needed_only: bool) -> ColumnRequest:
        from logitkit.tables.request import ColumnRequest

        offsets = self.offset or ()
        if offset is not None:
            offsets = (offset,) if isinstance(offset, str) else ()
        encoder = self.needed if needed_only else self.encoder
        if encoder is None:
            return ColumnRequest(offsets, others=True)
        checked = self.checked.variables if self.checked else []
        levels, kinds = encoder.levels, encoder.state.kinds
        numbers = (n for n in encoder.variables if kinds[n] == "number" and n not in levels)
        request = ColumnRequest(
            tuple(dict.fromkeys((*encoder.variables, *offsets))),
            optional=tuple(name for name in checked if name not in encoder.variables),
            levels=(self.checked or encoder).levels | levels,
            numeric=(*numbers, *offsets),
            codebooks=encoder.codebooks,
        )
        return self.extend(request)

    def read(self, data: Any, offset: Any, needed_only: bool) -> tuple[Any, Floats | None]:
        """Return the predictors as a frame (if there is an encoder) or a matrix, and the offset."""
        frame = None
        if is_table(data) and not (self.encoder is None and is_series(data)):
            features = frame = self._frame(data, offset, needed_only)
            if self.encoder is None:
                names = matrix_names(len(self.is_needed))
                if set(names) <= set(frame.columns):
                    unused = np.flatnonzero(~self.is_needed) if needed_only else ()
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

    def _frame(self, data: Any, offset: Any, needed_only: bool) -> pd.DataFrame:
        from logitkit.tables.read import as_frame

        request = self.column_request(offset, needed_only)
        # The group columns are requested as optional and checked here, so that the error can say
        # how to predict without them.
        labels = self.labels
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
        width = len(self.encoder.variables) if self.encoder else len(self.is_needed)
        if matrix.ndim == 1:
            matrix = matrix[:, None] if width == 1 else matrix[None]
        if matrix.shape[1] != width:
            raise DataError(
                f"X has {plural(matrix.shape[1], 'column')}, but the model has {width:,}."
            )
        if self.encoder is None:
            return matrix
        from logitkit.tables.codebooks import decode_columns

        # A model that was fitted to a frame reads every column as dense, as it did at fitting.
        values = matrix.on_host() if isinstance(matrix, DeviceMatrix) else as_dense(matrix)
        frame = pd.DataFrame(values, columns=self.encoder.variables, copy=False)
        return decode_columns(frame, self.encoder.codebooks)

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

    def other_gaps(self, features: Any, offset: Floats | None) -> Mask | None:
        """Mark the rows that lack an offset or a group, which the encoder does not read."""
        if self.encoder is None:
            return None
        from logitkit.formula.evaluator import any_of
        from logitkit.formula.frame_reader import FrameReader

        gaps: list[Mask | None] = []
        if offset is not None:
            gaps.append(np.isnan(offset if offset.ndim == 1 else offset.sum(axis=1)))
        if self.labels:
            gaps += map(FrameReader(features).missing, self.labels)
        return any_of(gaps)
