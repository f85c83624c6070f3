"""Read a data frame's columns as numbers or as codes, whatever their dtypes."""

from collections import Counter
from collections.abc import Collection
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers, Mask, code_type
from logitkit.errors import DataError, unknown_column
from logitkit.formula.expression import Level
from logitkit.formula.levels import TRUTH, as_level, days_of_text, number_of_text
from logitkit.lazy import cached_property
from logitkit.tables.codebooks import MISSING_CODES
from logitkit.tables.value_labels import as_codes, is_labelled
from logitkit.text import preview

Kind: TypeAlias = Literal["number", "boolean", "date", "duration", "category"]

# How a message describes what a column of each kind holds.
CONTENTS: dict[Kind, str] = {
    "number": "numbers",
    "boolean": "True and False",
    "date": "dates",
    "duration": "durations",
    "category": "text",
}
# The kinds that follow from NumPy's letter for a dtype, without a look at the values.
_KIND_OF_DTYPE: dict[str, Kind] = {
    **{"f": "number", "i": "number", "u": "number"},
    **{"b": "boolean", "M": "date", "m": "duration"},
}
# Dates and durations become numbers of days.
_DAY = np.timedelta64(1, "D")


class Distinct(NamedTuple):
    """Row ``i`` holds ``values[codes[i]]``, or is missing if its code is -1."""

    codes: Integers
    values: list[Level]


def factorize(values: "pd.Series[Any] | Array") -> Distinct:
    if isinstance(values, pd.Series) and _is_arrow_dictionary(values.dtype):
        array = values.array.__arrow_array__().combine_chunks()
        entries, levels = factorize(pd.Series(pd.arrays.ArrowExtensionArray(array.dictionary)))
        indices = array.indices.cast("int64").fill_null(-1).to_numpy()
        return Distinct(np.append(entries, entries.dtype.type(-1))[indices], levels)
    if isinstance(values, pd.Series) and isinstance(values.array, pd.Categorical):
        codes, uniques = values.array.codes, values.array.categories
    else:
        # Passing objects as a NumPy array keeps pandas 2 from converting them, which can overflow.
        codes, found = pd.factorize(np.asarray(values) if values.dtype == object else values)
        codes, uniques = codes.astype(code_type(len(found))), pd.Index(found, dtype=found.dtype)
    if uniques.inferred_type in ("string", "integer") and uniques.dtype != object:
        # Text and integers need no conversion to be levels.
        return Distinct(codes, uniques.tolist())
    is_single = uniques.dtype.kind == "f" and getattr(uniques.dtype, "itemsize", 8) < 8
    levels = [as_level(value) for value in (uniques.to_numpy() if is_single else uniques.tolist())]
    # Arrow keeps NaN apart from null, and so lists it as a value.
    if nans := [code for code, level in enumerate(levels) if level != level]:
        codes = np.where(codes == nans[0], -1, codes - (codes > nans[0]))
        del levels[nans[0]]
    if len({isinstance(level, str) for level in levels}) > 1:
        levels = [str(level) for level in levels]
    return Distinct(codes, levels)


class FrameReader:
    """A data frame whose columns are found by name, each looked up and factorised only once."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.rows = len(frame)
        self._frame = frame
        labels = frame.columns.tolist()
        self._names = [str(label) for label in labels]
        self._labels = dict(zip(self._names, labels, strict=True))
        self._uses = Counter(self._names)
        self._series: dict[str, pd.Series[Any]] = {}
        self._distinct: dict[str, Distinct] = {}

    def require(self, names: Collection[str]) -> None:
        for name in names:
            if name not in self._labels:
                raise unknown_column(name, self._names, names)
            if self._uses[name] > 1:
                raise DataError(f"The data has several columns named {name!r}. Rename all but one.")

    def series(self, name: str) -> "pd.Series[Any]":
        if name not in self._series:
            self.require([name])
            series = self._frame[self._labels[name]]
            if (
                isinstance(series.dtype, pd.ArrowDtype)
                and series.dtype.name == "string_view[pyarrow]"
            ):
                # pandas cannot work with Arrow's string views, so they are cast to ordinary
                # strings.
                text = series.array.__arrow_array__().cast("large_string")
                series = pd.Series(pd.arrays.ArrowExtensionArray(text), series.index, name=name)
            self._series[name] = series
        return self._series[name]

    @cached_property
    def dtypes(self) -> dict[str, Any]:
        return dict(zip(self._names, self._frame.dtypes.tolist(), strict=True))

    @property
    def missing_codes(self) -> dict[str, Any]:
        """By column, the codes that the frame's Stata or SPSS file marked as no answer."""
        return dict(self._frame.attrs.get(MISSING_CODES, ()))

    def kind(self, name: str) -> Kind:
        """Say what a column holds, from its dtype where that is enough."""
        self.require([name])
        dtype = self._series[name].dtype if name in self._series else self.dtypes[name]
        if isinstance(dtype, pd.ArrowDtype):
            dtype = self.series(name).dtype
        if kind := _KIND_OF_DTYPE.get(dtype.kind):
            return kind
        if isinstance(dtype, pd.PeriodDtype):
            return "date"
        values = self.distinct(name).values
        if values and isinstance(values[0], str):
            if all(days_of_text(str(value)) is not None for value in values):
                return "date"
            is_duration = pd.api.types.infer_dtype(self.series(name)) == "timedelta"
            return "duration" if is_duration else "category"
        if isinstance(dtype, pd.CategoricalDtype) or _is_arrow_dictionary(dtype):
            return "category"
        return "boolean" if all(isinstance(value, bool) for value in values) else "number"

    def kind_if_known(self, name: str) -> Kind | None:
        """As `kind`, but None for a column with no values, whose dtype says nothing."""
        return self.kind(name) if self.series(name).notna().any() else None

    def distinct(self, name: str) -> Distinct:
        if name not in self._distinct:
            series = self.series(name)
            if series.dtype.kind == "c":
                raise DataError(f"Column {name!r} holds complex numbers. Use their real part.")
            try:
                self._distinct[name] = factorize(series)
            except (TypeError, NotImplementedError):
                raise DataError(
                    f"Column {name!r} holds lists or other compound values. "
                    "Give each row one number or one label."
                ) from None
        return self._distinct[name]

    def declared_order(self, name: str) -> list[Level] | None:
        """Return a categorical column's categories, if their order was someone's choice."""
        dtype: Any = self.series(name).dtype
        is_declared = isinstance(dtype, pd.CategoricalDtype) or (
            _is_arrow_dictionary(dtype) and dtype.pyarrow_dtype.ordered
        )
        return self.distinct(name).values if is_declared else None

    def missing(self, name: str) -> Mask | None:
        """Mark the rows without a value, or return None if there are none."""
        series = self.series(name)
        dtype = series.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "iub":
            return None
        if _is_arrow_dictionary(dtype):  # An entry of the dictionary can itself be missing.
            return gaps if (gaps := self.distinct(name).codes < 0).any() else None
        mask = np.isnan(_floats(series)) if dtype.kind == "f" else np.asarray(pd.isna(series.array))
        return mask if mask.any() else None

    def numbers(self, name: str, expected: Kind | None = None) -> Floats:
        """Read a column as float64, with NaN where it is missing and time in days.

        `expected` is what the column held at fitting, if that is known.
        """
        series = self.series(name)
        if is_labelled(series.dtype):
            series = as_codes(name, series)
        if series.dtype.kind in "fiub" and expected not in ("date", "duration"):
            return _floats(series)
        if series.isna().all():
            return np.full(self.rows, np.nan)
        kind = self.kind(name)
        expected = expected or kind
        if series.dtype.kind in "Mm" and kind == expected:
            return _days(series)
        if isinstance(series.dtype, pd.PeriodDtype) and kind == expected:
            return _days(series.dt.to_timestamp())

        codes, values = self.distinct(name)
        numbers = [as_number(value, expected) for value in values]
        unread = np.array([number is None for number in numbers] + [False])[codes]
        if unread.any():
            raise _not_numbers(name, [values[code] for code in np.unique(codes[unread])], expected)
        return np.array([*numbers, None], dtype=np.float64)[codes]


def _is_arrow_dictionary(dtype: object) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type")


def _floats(series: "pd.Series[Any]") -> Floats:
    if isinstance(series.dtype, np.dtype):
        return np.asarray(series.values, dtype=np.float64)
    return series.to_numpy(dtype=np.float64, na_value=np.nan)


def _days(series: "pd.Series[Any]") -> Floats:
    if isinstance(series.dtype, pd.ArrowDtype):
        series = series.array.__arrow_array__().to_pandas(date_as_object=False)
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        series = series.dt.tz_convert(None)
    times: Array = series.to_numpy()
    days: Floats = (times - np.datetime64(0, "D") if times.dtype.kind == "M" else times) / _DAY
    return days


def as_number(value: Level, kind: Kind) -> float | None:
    """Read one value of a column that held this `kind` at fitting; None if it cannot be."""
    if not isinstance(value, str):
        return None if kind in ("date", "duration") else value
    if kind == "date":
        return days_of_text(value)
    if kind == "duration" and number_of_text(value) is None:
        return days_of_duration(value)
    return TRUTH.get(value.strip().lower()) if kind == "boolean" else None


def days_of_duration(text: str) -> float | None:
    try:
        return pd.Timedelta(text) / pd.Timedelta(days=1)
    except (ValueError, OverflowError):
        return None


def _not_numbers(name: str, values: list[Level], expected: Kind) -> DataError:
    # Values that are not numbers are sorted first, so that the message shows them.
    values.sort(key=lambda value: number_of_text(str(value)) is not None)
    if expected == "category":
        return DataError(
            f"Column {name!r} is used in arithmetic, but holds the text {preview(values)}. "
            "Convert it to numbers, or use it as a term of its own."
        )
    remedy = {
        "date": "Give dates, or ISO text such as '2024-01-31'.",
        "duration": "Give durations, or ISO text such as 'P3DT12H'.",
    }.get(expected, "Convert it to numbers, with missing values left empty.")
    return DataError(
        f"Column {name!r} held {CONTENTS[expected]} when the model was fitted, but now has "
        f"{preview(values)}. {remedy}"
    )
