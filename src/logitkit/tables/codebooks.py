"""What a model remembers of the codes in a Stata or SPSS file, to read them from any other table.

Such a file stores codes, and a model of it is written in labels. New rows may come with either:
a database or a CSV export usually has the codes.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from logitkit.arrays import Floats, Mask
from logitkit.errors import DataError
from logitkit.lazy import pd
from logitkit.tables.request import ReadOptionError
from logitkit.text import level_name, option, preview

# The key in a frame's `attrs` that holds, for each column, the codes that the file marks as no
# answer.
MISSING_CODES = "logitkit missing codes"


class MissingCode(NamedTuple):
    """The codes from `low` to `high` mean a missing value, as does the `label` if there is one."""

    low: float
    high: float
    label: str = ""

    def covers(self, numbers: Floats) -> Mask:
        return (self.low <= numbers) & (numbers <= self.high)


class Codebook(NamedTuple):
    """The codes of one column. `labels` is empty if the model uses the column as numbers."""

    labels: Mapping[float | str, str]
    missing: tuple[MissingCode, ...] = ()

    @property
    def is_ambiguous(self) -> bool:
        """Whether some text is both one code and the label of another, as if 2 is labelled 1."""
        written = ((as_code(label), label) for label in self.labels.values())
        return any(self.labels.get(code, label) != label for code, label in written)

    def decode(self, name: str, column: "pd.Series[Any]", is_typed: bool) -> "pd.Series[Any]":
        """Turn codes into labels, and missing codes into missing values.

        A column `is_typed` if its type can be trusted to tell codes from labels that are digits.
        """
        if column.dtype.kind in "iuf" and not self.labels:
            is_missing = self._are_missing(column.to_numpy(np.float64, na_value=np.nan))
            return column.mask(is_missing) if is_missing.any() else column
        if column.dtype.kind in "bmM":
            return column
        try:
            rows, found = pd.factorize(column)
        # Values such as lists cannot be hashed. The encoder refuses them later, naming the column.
        except TypeError:
            return column
        values = found.tolist()
        no_answers = {one.label for one in self.missing if one.label}
        if isinstance(column.dtype, pd.CategoricalDtype) and any(
            hasattr(v, "code") for v in values
        ):
            # These values are already labels from a Stata or SPSS file. The column stays
            # categorical, so that each label keeps its numeric code.
            gone = [value for value in values if value in no_answers]
            return column.cat.remove_categories(gone) if gone else column
        codes = [as_code(value) for value in values]
        are_codes = self._are_codes(name, values, codes, is_typed)
        numbers = np.array([np.nan if isinstance(one, str) else one for one in codes], np.float64)
        decoded = [
            None
            if value in no_answers or (is_code and is_missing)
            else (self.labels.get(code, value) if is_code else value)
            for value, code, is_code, is_missing in zip(
                values, codes, are_codes, self._are_missing(numbers), strict=True
            )
        ]
        if decoded == values:
            return column
        if self.labels:  # a code without a label is a level of its own
            decoded = [None if one is None else level_name(one) for one in decoded]
        return pd.Series(np.array([*decoded, None], object)[rows], column.index, name=column.name)

    def _are_missing(self, numbers: Floats) -> Mask:
        marked = np.zeros(len(numbers), bool)
        for code in self.missing:
            marked |= code.covers(numbers)
        return marked

    def _are_codes(
        self, name: str, values: list[Any], codes: list[float | str], is_typed: bool
    ) -> list[bool]:
        """Say which of a column's distinct `values` are to be read as codes, and not as labels."""
        labels = set(map(as_code, self.labels.values()))
        if not self.is_ambiguous:
            return [code not in labels or code in self.labels for code in codes]
        only_labels = [one for one in codes if one in labels and one not in self.labels]
        if is_typed:
            are_numbers = not any(isinstance(value, str) for value in values)
            if not (are_numbers and only_labels):
                return [are_numbers] * len(values)
        else:
            has_codes = any(one in self.labels and one not in labels for one in codes)
            if has_codes != bool(only_labels) or not values:
                return [has_codes] * len(values)
        pairs = [f"{level_name(code)} = {label}" for code, label in self.labels.items()]
        remedy = "convert them to text" if is_typed else f"pass {option('text', name)}"
        raise (DataError if is_typed else ReadOptionError)(
            f"Column {name!r} could hold codes or labels: the model was fitted with "
            f"{preview(pairs)}. Replace any codes by their labels, and {remedy}."
        )


def as_code(value: Any) -> float | str:
    """A value as a key of `Codebook.labels`, so that 1, 1.0 and "1" are the same code."""
    with suppress(TypeError, ValueError, OverflowError):
        if np.isfinite(number := float(value)):
            return number
    return str(value)


def decode_columns(
    frame: "pd.DataFrame", codebooks: Mapping[str, Codebook], untyped: Iterable[str] = ()
) -> "pd.DataFrame":
    """Decode the columns that have a codebook. `frame` itself is not changed."""
    untyped, result = set(untyped), frame
    for name, codebook in codebooks.items():
        if name not in frame.columns or not isinstance(column := frame[name], pd.Series):
            continue
        if (decoded := codebook.decode(name, column, name not in untyped)) is not column:
            result = frame.copy(deep=False) if result is frame else result
            result[name] = decoded
    return result
