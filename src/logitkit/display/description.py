"""`Description`: the table of a study's sample by group, known as Table 1."""

import math
from typing import Any

import numpy as np

from logitkit.display.formatting import with_decimals
from logitkit.display.frames import ResultFrame
from logitkit.display.paper import Cell, PaperTable, Rounded
from logitkit.inference.balance import ALL, STATISTICS
from logitkit.inference.scenarios import as_kind

# The headings of the columns of standardised differences, alone and beside each other.
SMD_HEADINGS = {"smd": "SMD"}
WEIGHTED_SMD_HEADINGS = {"smd_unweighted": "SMD before", "smd": "SMD after"}
# A variable's numbers get enough decimals to show this many digits of its standard deviation.
DIGITS = 2


class Description(ResultFrame):
    """The result of `logitkit.describe`."""

    def _printed_table(self) -> PaperTable:
        groups = self.attrs.get("groups", {})
        needed = [f"{statistic}_{group}" for group in groups for statistic in STATISTICS]
        has_words = {"variable", "level", "kind"} <= set(self.columns)
        needed += [name for name in WEIGHTED_SMD_HEADINGS if name in self]
        if not (groups and has_words and self._has_numbers(["missing", *needed])):
            return super()._printed_table()
        layout, by, are_counts = self._layout, self.attrs["by"], self.attrs["are_counts"]
        headings = WEIGHTED_SMD_HEADINGS if "smd_unweighted" in self else SMD_HEADINGS
        smds = {name: heading for name, heading in headings.items() if name in self}
        has_gaps = bool((self["missing"] > 0).any())
        sizes = [f"{size:,.0f}" for _, size in groups.values()]
        rows: list[list[Cell]] = [["N", *sizes, *[""] * (has_gaps + len(smds))]]
        for row in self.to_dict("records"):
            decimals = 3 if layout.decimals is None else layout.decimals
            differences = [Rounded(with_decimals(row[name], decimals), row[name]) for name in smds]
            gaps = [f"{row['missing']:,.0f}" if row["missing"] > 0 else ""] if has_gaps else []
            cells = [self._cell(row, group) for group in groups]
            rows.append([self._name(row), *cells, *gaps, *differences])
        named = [
            "All" if group == ALL else layout.names.level(by, level)
            for group, (level, _) in groups.items()
        ]
        spanning = ["" if group == ALL else layout.names.term(by) for group in groups]
        last = [*(["Missing"] if has_gaps else []), *smds.values()]
        about = ["SMD is the standardised mean difference."] if smds else []
        if "smd_unweighted" in smds:
            about = ["SMD is the standardised mean difference, before and after weighting."]
        if (self["kind"] == "flag").any():
            about.append("A variable of zeros and ones is described by its ones.")
        return PaperTable(
            layout.title or ("The sample" if are_counts else "The weighted sample"),
            ["Variable", *named, *last],
            rows,
            [*about, *self.attrs.get("notes", ())],
            indented={place for place, kind in enumerate(self["kind"], 1) if kind == "level"},
            groups=["", *spanning, *[""] * len(last)] if by else (),
        )

    def _saved_tables(self, suffix: str) -> list[PaperTable]:
        return [self._printed_table()]

    def _shortened_table(self) -> PaperTable:
        """A description is read whole, however long it is."""
        return self._printed_table()

    def _name(self, row: dict[Any, Any]) -> str:
        names, variable = self._layout.names, row["variable"]
        if row["kind"] == "level":
            return names.level(variable, row["level"])
        if row["kind"] in ("flag", "category"):
            summary = "n (%)" if self.attrs["are_counts"] else "%"
        elif row["kind"] == "many levels":
            summary = "n"
        else:
            summary = "median (quartiles)" if self._has_median(row) else "mean (SD)"
        name = names.term(variable)
        if row["kind"] == "duration":
            name += " in days"
        elif row["kind"] == "flag" and (counted := names.labels.get(f"{variable}[1]")):
            name += f": {counted}"
        return f"{name}, {summary}"

    def _has_median(self, row: dict[Any, Any]) -> bool:
        return row["kind"] == "date" or row["variable"] in self.attrs.get("medians", ())

    def _cell(self, row: dict[Any, Any], group: str) -> str:
        n, mean, sd, *quartiles = (row[f"{statistic}_{group}"] for statistic in STATISTICS)
        if row["kind"] == "many levels":
            return f"{n:,.0f}"
        if math.isnan(mean):
            return ""
        decimals = self._layout.decimals
        if row["kind"] in ("flag", "level"):
            percent = with_decimals(100 * mean, 1 if decimals is None else decimals)
            return f"{n:,.0f} ({percent})" if self.attrs["are_counts"] else percent
        if decimals is None:
            decimals = _decimals(row[f"sd_{ALL}"])
        if not self._has_median(row):
            spread = f" ({with_decimals(sd, decimals)})" if not math.isnan(sd) else ""
            return with_decimals(mean, decimals) + spread
        texts = [with_decimals(value, decimals) for value in quartiles]
        if row["kind"] == "date":
            texts = list(map(str, as_kind(np.array(quartiles), "date").astype("datetime64[D]")))
        return "{} ({} to {})".format(*texts)


def _decimals(spread: float) -> int:
    """None for a spread of 100 or more, and otherwise one, or as many as show its first digits."""
    if not spread > 0:
        return 1
    return 0 if spread >= 100 else max(1, DIGITS - 1 - math.floor(math.log10(spread)))
