"""Learn the codebooks of the training columns that came from a Stata or SPSS file."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.formula.evaluator import Evaluator
from logitkit.tables.codebooks import Codebook, MissingCode, as_code
from logitkit.tables.value_labels import value_labels


class SeenCodes(NamedTuple):
    """By column: its labels, and whether each of its missing codes was indeed read as missing."""

    labels: dict[str, dict[float | str, str]]
    missing: dict[str, dict[MissingCode, bool]]

    @classmethod
    def of(
        cls, names: Collection[str], sources: Mapping[str, list[str] | None], rows: Evaluator
    ) -> "SeenCodes":
        """Summarise a chunk's columns in `names`.

        `sources` lists the labels that a computed response compares each of its columns with. The
        other no-answer labels of such a column are missing. With an empty list, its codes are used.
        """
        table, seen = rows.table, cls({}, {})
        for name, dtype in table.dtypes.items():
            if name in names and (levels := value_labels(dtype)) and sources.get(name) != []:
                seen.labels[name] = {as_code(level.code): str(level) for level in levels}
        for name, listed in table.missing_codes.items():
            if name in names and name in table.dtypes:
                codes = (MissingCode(*one) for one in listed)
                column, compared = table.series(name), sources.get(name)
                seen.missing[name] = {one: not _is_kept(one, column, compared) for one in codes}
        return seen

    def merge(self, later: "SeenCodes") -> "SeenCodes":
        labels, missing = dict(self.labels), dict(self.missing)
        for name, found in later.labels.items():
            labels[name] = found | labels.get(name, {})
        for name, codes in later.missing.items():
            earlier = missing.get(name, {})
            both = {code: holds and earlier.get(code, True) for code, holds in codes.items()}
            missing[name] = earlier | both
        return SeenCodes(labels, missing)

    def codebooks(self) -> dict[str, Codebook]:
        books = {}
        for name in self.labels | self.missing:
            missing = tuple(code for code, holds in self.missing.get(name, {}).items() if holds)
            # If SPSS declares a code missing, the code's label is still listed as a level that no
            # row has. Such labels are recorded as missing too.
            missing += tuple(
                MissingCode(code, code, label)
                for code, label in self.labels.get(name, {}).items()
                if not isinstance(code, str)
                and any(not one.label and one.low <= code <= one.high for one in missing)
            )
            if missing or name in self.labels:
                books[name] = Codebook(self.labels.get(name, {}), missing)
        return books


def _is_kept(code: MissingCode, column: "pd.Series[Any]", compared: list[str] | None) -> bool:
    """Whether the column has `code` as a real value: as a level, or after the user recoded it."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.dtype.categories
        # A code without a label was declared missing in the file, so it was never read as a value.
        if not code.label:
            return False
        # A level is also matched by its code, because a label that several codes share has the code
        # appended to its text.
        found = (
            one for one in levels if one == code.label or getattr(one, "code", None) == code.low
        )
        return any(compared is None or one in compared for one in found)
    if column.dtype.kind not in "iuf":
        return True
    return bool(code.covers(column.to_numpy(np.float64, na_value=np.nan)).any())
