"""Read a data frame's columns as numbers or as codes, and evaluate expressions on them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from functools import reduce
from math import inf, isfinite
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats, Integers, Mask, code_type
from logitkit.errors import DataError, unknown_column
from logitkit.formula.bins import Bins, exact_cells, number_cells
from logitkit.formula.expression import (
    CALLABLE,
    Binned,
    Call,
    Column,
    Constant,
    Expression,
    Factor,
    IsLevel,
    Level,
    Piecewise,
    Transform,
    is_boolean,
    variables_of,
)
from logitkit.formula.levels import (
    EXACT_INTEGERS,
    TRUTH,
    LevelIndex,
    as_level,
    days_of_text,
    match_levels,
    number_of_text,
)
from logitkit.lazy import cached_property
from logitkit.tables.value_labels import as_codes, is_labelled, label_for
from logitkit.text import in_formula, plural, preview

Kind: TypeAlias = Literal["number", "boolean", "date", "duration", "category"]

CONTENTS: dict[Kind, str] = {
    "number": "numbers",
    "boolean": "True and False",
    "date": "dates",
    "duration": "durations",
    "category": "text",
}
_KIND_OF_DTYPE: dict[str, Kind] = {
    **{"f": "number", "i": "number", "u": "number"},
    **{"b": "boolean", "M": "date", "m": "duration"},
}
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
        # A bare array of objects keeps pandas 2 from converting them, which can overflow.
        codes, found = pd.factorize(np.asarray(values) if values.dtype == object else values)
        codes, uniques = codes.astype(code_type(len(found))), pd.Index(found, dtype=found.dtype)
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
                text = series.array.__arrow_array__().cast("large_string")  # pandas lacks views.
                series = pd.Series(pd.arrays.ArrowExtensionArray(text), series.index, name=name)
            self._series[name] = series
        return self._series[name]

    @cached_property
    def _dtypes(self) -> dict[str, Any]:
        return dict(zip(self._names, self._frame.dtypes.tolist(), strict=True))

    def kind(self, name: str) -> Kind:
        """Say what a column holds, from its dtype where that is enough."""
        self.require([name])
        dtype = self._series[name].dtype if name in self._series else self._dtypes[name]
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
        """A column that is empty, as it may be in one chunk, has the dtype of any kind."""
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
        numbers = [_number(value, expected) for value in values]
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


def _number(value: Level, kind: Kind) -> float | None:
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
    values.sort(key=lambda value: number_of_text(str(value)) is not None)  # Show words first.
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


class WeightedValues(NamedTuple):
    """Values with their positive weights, which are None if every row counts once."""

    values: Floats
    weights: Floats | None = None

    def take(self, rows: Mask) -> "WeightedValues":
        return WeightedValues(
            self.values[rows], None if self.weights is None else self.weights[rows]
        )


def any_of(masks: Iterable[Mask | None]) -> Mask | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, present) if present else None


def not_finite(values: Floats) -> Mask | None:
    # A sum needs no temporary array, and is finite only if every value is.
    if isfinite(np.add.reduce(values)):
        return None
    mask: Mask = ~np.isfinite(values)
    return mask if mask.any() else None


class Evaluator:
    """Evaluates expressions on a table. Use it with NumPy's warnings turned off.

    `missing` gains an entry for each variable read as numbers that has gaps and no fill.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        kinds: Mapping[str, Kind] | None = None,
        fills: Mapping[str, float] | None = None,
        bases: Mapping[Transform, Piecewise] | None = None,
        weights: Floats | None = None,
        bins: Mapping[str, Bins] | None = None,
    ) -> None:
        self._bins = bins or {}
        self.weights = weights
        self.table = FrameReader(frame)
        self.missing: dict[str, Mask] = {}
        self._kinds = kinds or {}
        self._fills = fills
        self._bases = bases or {}
        self._numbers: dict[str, Floats] = {}

    def missing_in(self, variables: Iterable[str]) -> Mask | None:
        return any_of(map(self.missing.get, variables))

    def as_float32(self, name: str) -> Floats | None:
        """Return a complete float32 column as it is, so that its precision stays known."""
        series = self.table.series(name)
        if series.dtype != np.float32 or self._kinds.get(name, "number") != "number":
            return None
        values = np.asarray(series)
        return values if np.isfinite(values).all() else None

    def numbers(self, name: str) -> Floats:
        if name not in self._numbers:
            values = self.table.numbers(name, self._kinds.get(name))
            if (gaps := not_finite(values)) is not None:
                _refuse_infinite(name, np.isinf(values))
                if self._fills and name in self._fills:
                    values = np.where(gaps, self._fills[name], values)
                else:
                    self.missing[name] = gaps
            self._numbers[name] = values
        return self._numbers[name]

    def evaluate(self, node: Expression) -> Array:
        match node:
            case Column():
                return self.numbers(node.name)
            case Constant():
                return np.array(node.value)
            case Call():
                if node.function in ("%", "//", "+", "-"):  # what picks digits out of an ID
                    for name in (part.name for part in node.arguments if type(part) is Column):
                        self._refuse_if_rounded(name)
                result: Array = CALLABLE[node.function].apply(*map(self.evaluate, node.arguments))
                return result
            case IsLevel():
                return self._is_level(node)
        return self.columns(node)[0]

    def _refuse_if_rounded(self, name: str) -> None:
        is_exact = self.table.series(name).dtype.kind != "f"
        if is_exact and (np.abs(self.numbers(name)) >= EXACT_INTEGERS).any():
            raise DataError(
                f"Column {name!r} has whole numbers too long for arithmetic in a formula, which "
                "would lose their last digits. Compute the result as a column of the table or, if "
                f"those digits do not matter, write (1.0 * {in_formula(name)})."
            )

    def columns(self, node: Expression) -> list[Floats]:
        """Evaluate a whole factor, which for a spline or a polynomial has several columns."""
        if isinstance(node, Transform):
            return self._bases[node](self.evaluate(node.argument))
        return [self.evaluate(node)]

    def _where_defined(self, node: Expression) -> Floats:
        """Evaluate `node`, with NaN where it is infinite or reads a missing value."""
        values = self.evaluate(node)
        undefined = any_of([not_finite(values), self.missing_in(variables_of(node))])
        return values if undefined is None else np.where(undefined, np.nan, values)

    def sample(self, node: Expression) -> WeightedValues:
        """Evaluate `node` on just the rows where it is defined."""
        sample = WeightedValues(self._where_defined(node), self.weights)
        return sample if (gaps := not_finite(sample.values)) is None else sample.take(~gaps)

    def distinct(self, factor: Factor) -> Distinct:
        """Evaluate a factor as a category. An undefined result counts as missing."""
        node = factor.expression
        if isinstance(node, Column):
            codes, values = self.table.distinct(node.name)
            if inf in values or -inf in values:
                is_infinite = np.array([value in (inf, -inf) for value in values] + [False])
                _refuse_infinite(node.name, is_infinite[codes])
            return Distinct(codes, values)
        codes, values = factorize(self._where_defined(node))
        if is_boolean(node):
            values = [bool(value) for value in values]
        return Distinct(codes, values)

    def binned_numbers(self, node: Binned) -> Floats:
        """The numbers to be binned, never imputed. An expression is NaN where it is undefined."""
        if isinstance(column := node.argument, Column):
            return self.table.numbers(column.name, self._kinds.get(column.name))
        raw = copy(self)
        raw._fills, raw._numbers, raw.missing = None, {}, {}
        return raw._where_defined(node.argument)

    def bin_codes(self, factor: Factor, index: LevelIndex | None = None) -> Integers:
        """Each row's bin. After the bins come a code for other values, and one for missing.

        `index` saves building one of a category's levels.
        """
        node, bins = factor.expression, self._bins[factor.name]
        assert isinstance(node, Binned)
        size = len(bins.labels)
        places = np.where(bins.places < 0, size, bins.places).astype(code_type(size + 1))
        places[-1] += bins.places[-1] < 0
        if not bins.is_category:
            exact = exact_cells(node, bins.edges)
            return number_cells(node, bins.edges, self.binned_numbers(node), exact, places)
        codes, values = self.distinct(Factor.of_column(name := factor.variables[0]))
        cells = np.append((index or LevelIndex(bins.values)).find(values, name) + 1, -1)
        return np.asarray(places[cells].take(codes))

    def _is_level(self, node: IsLevel) -> Floats:
        name = node.column.name
        codes, values = self.table.distinct(name)
        # Under imputation a missing value is a level of its own, and so is not this one.
        if_missing = np.nan if self._fills is None else 0.0
        if self._fills is None and (gaps := codes < 0).any():
            self.missing[name] = gaps
        level = label_for(node.level, self.table.series(name).dtype)
        matches = match_levels(values, [level], name) == 0
        result: Floats = np.append(matches, if_missing)[codes]
        return result


def _refuse_infinite(name: str, is_infinite: Mask) -> None:
    if count := int(np.count_nonzero(is_infinite)):
        raise DataError(
            f"Column {name!r} is infinite in {plural(count, 'row')}. "
            "Remove those rows, or replace the values with a finite number or a missing value."
        )
