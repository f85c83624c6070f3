"""The table of odds ratios with names for a reader, and its layouts for a paper."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any, ClassVar

import pandas as pd

from logitkit.display.bins import PER_WOE, rows_per_woe, woe_notes
from logitkit.display.formatting import (
    format_estimate,
    format_p_value,
    ratio_and_interval,
)
from logitkit.display.frames import ResultFrame
from logitkit.display.names import Labels, Names, row_name
from logitkit.display.paper import Cell, PaperTable
from logitkit.errors import DataError
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.parts import parts_of
from logitkit.fitted.percentiles import curved_variables
from logitkit.inference.intervals import odds_ratio_table
from logitkit.inference.study import OddsRequest, study_table
from logitkit.problem.observations import Incomplete
from logitkit.text import plural, preview

# The columns without which a table cannot be saved.
NEEDED = ("odds_ratio", "lower", "upper", "p", "term", "level", "is_baseline", "n", "events")
# The other columns that the layouts know. A table with any further one prints all its columns.
OPTIONAL = (
    *("label", "comparison", "bound", "term_p", "nonlinear_p", "n_at_0", "events_at_0"),
    *(f"crude_{name}" for name in ("odds_ratio", "lower", "upper", "p", "term_p")),
)
# The columns that do not hold numbers.
WORDS = ("term", "level", "is_baseline", "label", "comparison", "bound")
# What is written in place of the ratio of a baseline.
REFERENCE = "1 (reference)"

_Record = dict[Any, Any]


def readable_table(fitted: Fitted, request: OddsRequest, names: Names) -> pd.DataFrame:
    """The `study_table`, with each row's `label` and `comparison` in words."""
    table, notes = study_table(fitted, request)
    named = [names.row(parts) for parts in table.pop("parts")]
    table["label"], table["comparison"] = ([pair[side] for pair in named] for side in (0, 1))
    has_sides = table["n_at_0"].notna()
    sides = {term: names.sides(term) for term in table["term"][has_sides]}
    table.loc[has_sides, "comparison"] = [
        " vs ".join(sides[term][::-1]) for term in table["term"][has_sides]
    ]
    table.loc[rows_per_woe(fitted, table), "comparison"] = PER_WOE
    _mark_bounds(fitted, table)
    family = fitted.family
    rest = table.attrs["notes"][1:]
    own = len([note for note in rest if note not in fitted.facts.notes])
    comparison_notes = [names.note(note) for note in notes]
    rest[own:own] = added = [*comparison_notes, *_about_weights(fitted, table)]
    table.attrs |= {
        "notes": [f"Odds of {names.odds}.", *map(names.in_text, rest)],
        "own_notes": 1 + own + len(added),  # how many come before the warnings of the fit
        "comparison_notes": comparison_notes,  # those that say which values are compared
        "level": request.level,
        "response": names.response,
        "sample": _sample(fitted),
        "sides": sides,
        "classes": {
            str(label): names.outcome(label) for label in family.equation_labels or family.classes
        },
        "has_joint_tests": bool(family.equation_labels) and family.has_one_likelihood,
    }
    return table


def has_weighted_counts(fitted: Fitted) -> bool:
    """Whether the counts in the model's tables are sums of weights, and not numbers of rows."""
    return "weights" in fitted.facts.columns and not parts_of(fitted).why_no("weighted counts")


def _about_weights(fitted: Fitted, table: pd.DataFrame) -> list[str]:
    if not (has_weighted_counts(fitted) and table["n"].count()):
        return []
    return ["Counts are weighted: each row counts as many times as its weight."]


def _mark_bounds(fitted: Fitted, table: pd.DataFrame) -> None:
    if fitted.facts.active:
        held = fitted.active_bounds()
        table["bound"] = [held.get(key, "") for key in table.index]


def _sample(fitted: Fitted) -> str:
    facts = fitted.facts
    reasons = "; ".join(
        f"{count:,} for {'missing values' if isinstance(reason, Incomplete) else reason}"
        for reason, count in facts.dropped.items()
    )
    dropped = f", after dropping {reasons}" if reasons else ""
    return f"Fitted to {plural(facts.nobs, 'row')}{dropped}."


def odds_ratios(fitted: Fitted, request: OddsRequest, labels: Labels | None) -> "OddsRatios":
    """A table that asks for nothing keeps a row per coefficient, and is made readable on saving."""
    names = Names(fitted, labels)
    layout: dict[str, Any] = {"level": request.level, "estimate": "odds_ratio", "is_ratio": True}
    layout["names"] = names.detached()
    is_asked = any(one is not None for one in (labels, request.per, request.at))
    # The columns of a smooth are the fit's own choice, so nobody wants a row for each.
    if is_asked or request.crude is not False or fitted.facts.smooths:
        table = readable_table(fitted, request, names)
        del table["sources"], table["is_rebuilt"]
        return OddsRatios.of(table, **layout)
    plain = OddsRatios.of(odds_ratio_table(fitted, request.level, request.method), **layout)
    plain.attrs["level"] = request.level
    _mark_bounds(fitted, plain)
    plain.attrs["notes"] += _about_weights(fitted, plain)
    plain.attrs["notes"] += woe_notes(fitted)
    if curved := curved_variables(fitted.predictor.encoder):
        plain.attrs["notes"].append(
            f"The columns of {preview(curved)} form a curve, so their ratios mean nothing singly. "
            "Pass at={} for the ratio between the quartiles."
        )
    plain._readable = _Deferred(
        lambda tests: readable_table(fitted, replace(request, tests=tests), names)
    )
    return plain


class _Deferred:
    """A table that is computed when it is first needed. A pickle of it holds no training rows."""

    def __init__(self, compute: Callable[[str | None], pd.DataFrame]) -> None:
        self.get = cache(compute)  # given the kind of tests

    def __deepcopy__(self, memo: Any) -> "_Deferred":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Deferred, ({tests: self.get(tests) for tests in (None, "anova")}.__getitem__,)


class OddsRatios(ResultFrame):
    """A data frame of odds ratios. ``attrs["interval"]`` names its intervals' level and method."""

    _metadata: ClassVar[list[str]] = ["_layout", "_readable"]
    _readable: _Deferred | None = None

    def _printed_table(self) -> PaperTable:
        """The frame's own rows, since printing must not wait for further fits."""
        if not self._is_whole():
            return super()._printed_table()
        records, attrs = self._records(None)
        if "label" in self:
            table = _journal_tables(records, attrs | {"has_joint_tests": False})[0]
        else:
            table = _flat_table(records, attrs, False, False)
        return replace(table, title=self._layout.title, notes=attrs.get("notes", ()))

    def _is_whole(self) -> bool:
        numbers = [name for name in self if name not in WORDS]
        return set(self) - set(OPTIONAL) == set(NEEDED) and self._has_numbers(numbers)

    def _saved_tables(self, suffix: str) -> list[PaperTable]:
        """Word and Excel get the test of each term, and a title even if none is given."""
        if absent := [name for name in NEEDED if name not in self]:
            raise DataError(
                f"The table has lost its columns {preview(absent)}. Save it with them all."
            )
        is_office, title = suffix in ("docx", "xlsx"), self._layout.title
        full = self._readable.get("anova" if is_office else None) if self._readable else None
        records, attrs = self._records(full)
        if is_office and not title:
            kind = "Crude and adjusted odds" if "crude_odds_ratio" in self else "Odds"
            title = f"{kind} ratios" + (f" for {attrs['response']}" if "response" in attrs else "")
        if suffix != "csv" and (is_office or "label" in self):
            tables = _journal_tables(records, attrs)
        else:
            tables = [_flat_table(records, attrs, suffix == "csv", "label" in self)]
        return [replace(tables[0], title=title), *tables[1:]]

    def _records(self, full: pd.DataFrame | None) -> tuple[list[_Record], dict[Any, Any]]:
        """The rows as they are now. A curve's columns are replaced by its rows in `full`."""
        known = {} if full is None else dict(zip(full.index, full.to_dict("records"), strict=True))
        replacing: dict[tuple[Any, str], list[Any]] = {}
        for key, row in known.items():
            for term in row["sources"] if row["is_rebuilt"] else ():
                replacing.setdefault((_class_of(key), term), []).append(key)
        names, records, done = self._layout.names, [], set[Any]()
        for key, row in zip(self.index, self.to_dict("records"), strict=True):
            group = {"class": _class_of(key)}
            if (others := replacing.get((group["class"], row["term"]))) is not None:
                records += [known[other] | group for other in others if other not in done]
                done.update(others)
                continue
            name = str(key[-1] if isinstance(key, tuple) else key)
            named = {"label": names.column(name), "comparison": ""}
            if pd.notna(row["level"]):
                term = str(row["term"])
                named = {"label": names.term(term), "comparison": names.level(term, row["level"])}
            records.append(named | known.get(key, {}) | row | group)
        attrs = self.attrs if full is None else full.attrs
        return records, {**attrs, "decimals": self._layout.decimals}


def _class_of(key: Any) -> str | None:
    return str(key[0]) if isinstance(key, tuple) else None


def _count(value: float) -> str:
    """Weights and imputations can leave a fraction."""
    return "" if math.isnan(value) else f"{value:,.1f}".removesuffix(".0")


def _flat_table(
    records: list[_Record], attrs: dict[Any, Any], is_csv: bool, is_full: bool
) -> PaperTable:
    """One row for each of the frame's, with a cell for each number."""
    has_crude, interval = any("crude_p" in row for row in records), attrs.get("interval", "CI")
    headings = ["Class", "Variable", "Level", "N", "Events"]
    headings += ["Crude odds ratio", f"Crude {interval}", "Crude p"] if has_crude else []
    headings += ["Odds ratio", interval, "p"]
    extra = {"Term p": "term_p", "Non-linearity p": "nonlinear_p"} if is_full else {}
    rows = []
    above: list[str] = []
    for row in records:
        has_sides = not math.isnan(row.get("n_at_0", math.nan))
        level = "" if has_sides and not is_full else row["comparison"]
        label = attrs.get("classes", {}).get(row["class"], row["class"] or "")
        cells = [label, row["label"], level, _count(row["n"]), _count(row["events"])]
        if not is_csv:  # a class or a variable is named only where it starts
            repeated = 2 if above == cells[:2] else int(above[:1] == cells[:1])
            above, cells[:repeated] = cells[:2], [""] * repeated
        for prefix in _prefixes(records):
            ratio, lower, upper, p = _numbers(row, prefix)
            is_absent = bool(prefix) and math.isnan(ratio)
            text, limits = ratio_and_interval(ratio, lower, upper, attrs["decimals"])
            cells += [REFERENCE if row["is_baseline"] else "" if is_absent else text]
            is_held = row.get("bound") and not prefix
            cells += ["at a bound" if is_held else limits, format_p_value(p)]
        rows.append(cells + [format_p_value(row.get(name, math.nan)) for name in extra.values()])
    table = PaperTable("", [*headings, *extra], rows, attrs.get("notes", ()), text_columns=3)
    return _without_empty_columns(table)


def _prefixes(records: list[_Record]) -> list[str]:
    """What starts the names of the columns of each kind of ratio: any crude, and the adjusted."""
    return ["crude_", ""] if any("crude_odds_ratio" in row for row in records) else [""]


def _numbers(row: _Record, prefix: str) -> list[float]:
    return [row.get(prefix + name, math.nan) for name in NEEDED[:4]]


def _journal_tables(records: list[_Record], attrs: dict[Any, Any]) -> list[PaperTable]:
    """A heading for each variable, with its test, and under it a line for each comparison."""
    prefixes = _prefixes(records)
    interval = f"{100 * attrs['level']:g}% CI" if "level" in attrs else "CI"
    has_intervals = any(not math.isnan(row["lower"]) for row in records)
    ratio = f"Odds ratio ({interval})" if has_intervals else "Odds ratio"
    headings = ["Variable", "N", "Events (%)", *[ratio, "p"] * len(prefixes), "p, non-linear"]
    groups = ["", "", "", "Crude", "Crude", *["Adjusted"] * 3] if len(prefixes) > 1 else []
    rows: list[list[Cell]] = []
    indented, bold, tests = set[int](), set[int](), dict[str, list[Cell]]()
    is_joint = attrs.get("has_joint_tests", False)
    for label, section in groupby(records, lambda row: row["class"]):
        if label is not None:
            bold.add(len(rows))
            heading = attrs.get("classes", {}).get(label, label)
            heading = f"{attrs['response']} = {heading}" if "response" in attrs else heading
            rows.append([heading, *[""] * (len(headings) - 1)])
        for (_, name), members in groupby(section, lambda row: (row["term"], row["label"])):
            first, *_ = own = list(members)
            p_values = [first.get(f"{prefix}term_p", math.nan) for prefix in prefixes]
            nonlinear = format_p_value(first.get("nonlinear_p", math.nan))
            tests[name] = [name, *map(format_p_value, p_values), nonlinear]
            lines = list(_lines(own, prefixes, attrs.get("sides", {}), attrs["decimals"]))
            # The term's test is shown on its heading, unless it only repeats the p-value of the
            # term's single comparison.
            last = [_numbers(own[-1], prefix)[3] for prefix in prefixes]
            shown = [
                "" if is_joint or p == q else format_p_value(p)
                for p, q in zip(p_values, last, strict=True)
            ]
            nonlinear = "" if is_joint else nonlinear
            if len(lines) == 1 and not any([*shown, nonlinear]):
                rows.append([row_name(name, str(lines[0][0])), *lines[0][1:], ""])
                continue
            rows.append([name, "", "", *(cell for p in shown for cell in ("", p)), nonlinear])
            indented.update(range(len(rows), len(rows) + len(lines)))
            rows += [[*line, ""] for line in lines]
    notes = [*attrs.get("notes", ())]
    notes[1:1] = filter(None, [attrs.get("sample")])
    table = PaperTable(
        "", headings, rows, [" ".join(notes)], 1, indented, bold, groups, "Odds ratios"
    )
    tables = [_without_empty_columns(table)]
    if is_joint and any(any(row[1:]) for row in tests.values()):
        kinds = ["p, crude", "p, adjusted"] if len(prefixes) > 1 else ["p"]
        title = "Tests of each term, in all classes together"
        joint = PaperTable(
            title, ["Variable", *kinds, headings[-1]], [*tests.values()], sheet="Tests"
        )
        tables.append(_without_empty_columns(joint))
    return tables


def _lines(
    rows: list[_Record], prefixes: list[str], sides: dict[str, list[str]], decimals: int | None
) -> Iterator[list[Cell]]:
    def counts(n: float, events: float) -> list[Cell]:
        n, events = round(n, 0), round(events, 0)  # a mean over imputations need not be whole
        # Dividing first rounds a tie, such as 543 of 2,000, as the summary's percentage does.
        share = f" ({100 * (events / n):.1f})" if n > 0 and not math.isnan(events) else ""
        return ["" if math.isnan(n) else int(n), _count(events) + share]

    reference = [REFERENCE, ""] * len(prefixes)
    for row in rows:
        name, n, events = row["comparison"], row["n"], row["events"]
        if row["term"] in sides and not math.isnan(others := row.get("n_at_0", math.nan)):
            baseline, name = sides[row["term"]]
            yield [baseline, *counts(others, row["events_at_0"]), *reference]
            n, events = n - others, events - row["events_at_0"]
        cells: list[str] = []
        for prefix in prefixes:
            ratio, lower, upper, p = _numbers(row, prefix)
            is_absent = bool(prefix) and math.isnan(ratio)
            # A penalised model may have no baseline level, but its crude ratios still have one.
            text = REFERENCE if prefix and ratio == 1 and pd.notna(row["level"]) else None
            text = "" if is_absent else text or format_estimate(ratio, lower, upper, decimals)
            is_held = row.get("bound") and not prefix
            cells += [f"{text} (at a bound)" if is_held else text, format_p_value(p)]
        yield [name, *counts(n, events), *(reference if row["is_baseline"] else cells)]


def _without_empty_columns(table: PaperTable) -> PaperTable:
    is_used = [any(row[j] != "" for row in table.rows) for j in range(len(table.headings))]
    kept = [j for j, name in enumerate(table.headings) if name == "Variable" or is_used[j]]
    return replace(
        table,
        headings=[table.headings[j] for j in kept],
        rows=[[row[j] for j in kept] for row in table.rows],
        text_columns=sum(j < table.text_columns for j in kept),
        groups=[table.groups[j] for j in kept] if table.groups else (),
    )
