"""`SideBySide`: the odds ratios of several models in one table."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pandas as pd

from logitkit.display.formatting import format_estimate, format_p_value
from logitkit.display.frames import ResultFrame
from logitkit.display.names import Labels, Names, row_name
from logitkit.display.odds_table import REFERENCE, readable_table
from logitkit.display.paper import Cell, PaperTable
from logitkit.errors import UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.inference.study import RATIOS, OddsRequest

# The columns that the table has for each model.
COLUMNS = [*RATIOS, "is_baseline"]
# The levels of the table's index, which are in a reader's words.
KEYS = ["class", "variable", "comparison"]


def side_by_side(
    fits: Mapping[str, Fitted], request: OddsRequest, labels: Labels | None
) -> "SideBySide":
    """See `logitkit.table`."""
    parts, notes, footer = {}, dict[str, list[str]](), {}
    for name, fitted in fits.items():
        names, own = Names(fitted, labels), _for_model(request, fitted)
        table = readable_table(fitted, own, names)
        table = table[table["term"].notna() & (table["term"] != "Intercept")]
        outcomes = [names.outcome(key[0]) if isinstance(key, tuple) else "" for key in table.index]
        keys = outcomes, table["label"], table["comparison"]
        parts[name] = table[COLUMNS].set_axis(pd.MultiIndex.from_arrays(keys, names=KEYS))
        for note in table.attrs["notes"]:
            notes.setdefault(note, []).append(name)
        footer[name] = _sizes(fitted)
    rows = list(dict.fromkeys(key for part in parts.values() for key in part.index))
    # A later model's further levels join the variable's earlier ones.
    firsts = {key: place for place, key in enumerate(dict.fromkeys(row[:2] for row in rows))}
    outcomes = list(dict.fromkeys(row[0] for row in rows))
    rows.sort(key=lambda row: (outcomes.index(row[0]), firsts[row[:2]]))
    index = pd.MultiIndex.from_tuples(rows, names=KEYS)
    joined = pd.concat({name: part.reindex(index) for name, part in parts.items()}, axis=1)
    joined.attrs = {
        "footer": footer,
        "notes": [
            note if len(which) == len(fits) else f"{', '.join(which)}: {note}"
            for note, which in notes.items()
        ],
    }
    if len({sizes["N"] for sizes in footer.values()}) > 1:
        joined.attrs["notes"].append(
            "The models have different rows, so their AICs do not compare."
        )
    return SideBySide.of(joined, title="Odds ratios", level=request.level)


def _for_model(request: OddsRequest, fitted: Fitted) -> OddsRequest:
    """Leave out the units and values of variables that only other models have."""

    def own(given: Mapping[str, Any] | None) -> dict[str, Any]:
        return {
            name: one for name, one in (given or {}).items() if name in fitted.predictor.variables
        }

    return OddsRequest(request.level, per=own(request.per), at=own(request.at), tests=None)


def _sizes(fitted: Fitted) -> dict[str, str]:
    sizes = {"N": f"{fitted.facts.nobs:,}", "AIC": ""}
    with suppress(UnavailableError):
        if math.isfinite(aic := fitted.optimum_facts("`aic`").aic):
            sizes["AIC"] = f"{aic:,.1f}"
    return sizes


class SideBySide(ResultFrame):
    """The result of `logitkit.table`. Its columns are the models, and then their statistics."""

    def _printed_table(self) -> PaperTable:
        models = list(dict.fromkeys(self.columns.get_level_values(0)))
        is_whole = list[Any](self.columns) == [
            (model, name) for model in models for name in COLUMNS
        ]
        is_whole &= self._has_numbers((model, name) for model in models for name in RATIOS)
        if not (is_whole and list(self.index.names) == KEYS):
            return super()._printed_table()
        rows: list[list[Cell]] = []
        bold, indented, blank = set[int](), set[int](), [""] * (2 * len(models))
        counts = pd.Series([key[:2] for key in self.index], dtype=object).value_counts().to_dict()
        previous = ("", "")
        for key, values in zip(self.index, self.to_numpy(object).tolist(), strict=True):
            outcome, variable, comparison = key
            if outcome != previous[0]:
                bold.add(len(rows))
                rows.append([outcome, *blank])
            # The comparison of an interaction names its variables already.
            name = comparison if "×" in comparison else row_name(variable, comparison)
            if counts[key[:2]] > 1:
                if key[:2] != previous:
                    rows.append([variable, *blank])
                indented.add(len(rows))
                name = comparison or "per unit"
            previous = key[:2]
            starts = range(0, len(values), len(COLUMNS))
            rows.append([name, *(cell for at in starts for cell in self._cells(values[at:]))])
        footer = self.attrs.get("footer", {})
        for measure in ("N", "AIC"):
            sizes = [footer.get(model, {}).get(measure, "") for model in models]
            if any(sizes):
                rows.append([measure, *(cell for size in sizes for cell in (size, ""))])
        return PaperTable(
            self._layout.title,
            ["Variable", *[f"OR ({self._layout.interval})", "p"] * len(models)],
            rows,
            self.attrs.get("notes", ()),
            indented=indented,
            bold=bold,
            groups=["", *(str(model) for model in models for _ in range(2))],
        )

    def _cells(self, values: list[Any]) -> list[str]:
        """The two cells of the model whose `COLUMNS` are the first of the `values`."""
        ratio, lower, upper, p, is_baseline = values[: len(COLUMNS)]
        if pd.isna(is_baseline):  # this model does not have the row
            return ["", ""]
        if is_baseline:
            return [REFERENCE, ""]
        return [format_estimate(ratio, lower, upper, self._layout.decimals), format_p_value(p)]

    def _saved_tables(self, suffix: str) -> list[PaperTable]:
        return [self._printed_table()]

    def _shortened_table(self) -> PaperTable:
        """A comparison is read whole, however long it is."""
        return self._printed_table()
