"""Adjusted risk ratios as a reader sees them, in a terminal or in the report."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from logitkit.display.formatting import format_estimate, format_p_value
from logitkit.display.names import Names, row_name
from logitkit.display.paper import PaperTable
from logitkit.fitted.fitted import Fitted
from logitkit.inference.margins import effects_table


def risk_ratio_frame(fitted: Fitted, steps: Mapping[str, Any], level: float) -> pd.DataFrame:
    """The ratio for each of a variable's `steps`, or else for its usual comparisons."""
    frame = effects_table(fitted, level, False, "ratio", steps).table
    described = {step.key: (name, step.words) for name, own in steps.items() for step in own}
    if described:
        keys = frame.index.get_level_values(-1)
        frame["comparison"] = [described[key][1] if key in described else "" for key in keys]
    frame.attrs |= {"level": level, "steps": described}
    return frame


def risk_ratio_table(frame: pd.DataFrame, names: Names, notes: Sequence[str]) -> PaperTable:
    """Lay out a `risk_ratio_frame`. With several classes, each heads its own rows."""

    def name_of(key: str) -> str:
        if step := frame.attrs["steps"].get(key):
            return row_name(names.term(step[0]), step[1])
        return names.column(key)

    rows: list[list[str]] = []
    bold, indented, previous = set[int](), set[int](), None
    for key, row in zip(frame.index, frame.to_dict("records"), strict=True):
        label, name = key if isinstance(key, tuple) else (None, key)
        if label is not None:
            if label != previous:
                bold.add(len(rows))
                rows.append([f"{names.response} = {names.outcome(label)}", "", ""])
            indented.add(len(rows))
        previous = label
        ratio = format_estimate(row["estimate"], row["lower"], row["upper"])
        rows.append([name_of(str(name)), ratio, format_p_value(row["p"])])
    headings = ["variable", f"risk ratio ({100 * frame.attrs['level']:g}% interval)", "p-value"]
    return PaperTable("Adjusted risk ratios", headings, rows, notes, indented=indented, bold=bold)
