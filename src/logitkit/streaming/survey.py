"""What the first read finds out: the rows that count, the classes, and a sample."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from logitkit.arrays import Array, Floats
from logitkit.errors import DataError
from logitkit.fitting.observations import MISSING, Observations, missing_reason
from logitkit.fitting.options import Options
from logitkit.fitting.problem import has_fractions
from logitkit.fitting.response import Label, Outcome, distinct_labels
from logitkit.fitting.targets import grouped_outcome, grouped_totals, labelled_outcome
from logitkit.formula.categories import count_codes
from logitkit.io.header import fold
from logitkit.io.labels import LabelSpellings
from logitkit.io.options import option
from logitkit.io.values import Values
from logitkit.sources.chunks import Piece
from logitkit.streaming.files import PERCENTAGES
from logitkit.streaming.sample import Sample, concatenate, room


@dataclass(frozen=True)
class LabelTally:
    name: str
    values: Any  # one of each label, in the column's own type, which may declare their order
    labels: list[Label]
    counts: Array
    sums: Floats

    @classmethod
    def of(
        cls, name: str, values: Any, counts: Array | None, weights: Floats | None
    ) -> "LabelTally":
        codes, labels = distinct_labels(name, values)
        examples = [int((codes == code).argmax()) for code in range(len(labels))]
        rows = count_codes(codes, len(labels))[:-1]
        counts, sums = (rows if by is None else np.bincount(codes, by) for by in (counts, weights))
        return cls(name, values[examples], labels, counts, sums.astype(np.float64))

    def merge(self, later: "LabelTally") -> "LabelTally":
        values = concatenate([self.values, later.values])
        counts, sums = np.append(self.counts, later.counts), np.append(self.sums, later.sums)
        return LabelTally.of(self.name, values, counts, sums)

    def one_spelling_each(self) -> list[str] | None:
        """If files spell a label in several ways, as Yes and yes, choose as one file would."""
        if len(set(map(fold, self.labels))) == len(self.labels):
            return None
        text, counts = pa.array(self.labels), self.counts.astype(np.int64)
        return sorted(set(LabelSpellings().respell(Values(self.name, text, counts, counts))))

    def outcome(self, options: Options) -> tuple[Outcome, Floats]:
        return labelled_outcome(
            self.name, self.values, self.labels, self.counts, self.sums, options
        )


@dataclass(frozen=True)
class GroupedTally:
    name: str
    totals: Floats

    def merge(self, later: "GroupedTally") -> "GroupedTally":
        return GroupedTally(self.name, self.totals + later.totals)

    def outcome(self, options: Options) -> tuple[Outcome, Floats]:
        return grouped_outcome(self.name, self.totals, options)


class Contents(NamedTuple):
    kind: Literal["text", "percentages", "numbers"]
    example: str


@dataclass(frozen=True)
class Survey:
    rows: int
    dropped: dict[str, int]
    tally: Any  # a `LabelTally` or a `GroupedTally`; None while there are no rows
    contents: dict[str, Contents]  # of each column that has shown a value
    samples: list[Sample]
    has_fractional_weights: bool = False
    imputed: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, piece: Piece, parts: int) -> "Survey":
        rows: Observations = piece.value
        if not rows.rows:
            return cls(0, rows.dropped, None, {}, [])
        name = rows.response_name
        tally = (
            LabelTally.of(name, rows.response, None, rows.weights)
            if rows.trials is None
            else GroupedTally(name, grouped_totals(rows))
        )
        # If the parts are alike, there are at least this many chunks in all.
        chunks = parts * (piece.number + 1)
        sample = Sample.of(rows, (piece.part, piece.number), 1 / chunks)
        fractions = has_fractions(rows.weights)
        return cls(
            rows.rows, rows.dropped, tally, _contents(rows), [sample], fractions, rows.imputed
        )

    def merge(self, later: "Survey", from_files: bool) -> "Survey":
        for name, found in later.contents.items():
            if (before := self.contents.get(name, found)).kind != found.kind:
                raise _mixed_types(name, before, found, from_files)
        tally = self.tally or later.tally
        if self.tally and later.tally:
            tally = self.tally.merge(later.tally)
        samples = self.samples + later.samples
        drawn = [sample.observations for sample in samples]
        if drawn and sum(part.rows for part in drawn) > 2 * room(drawn[0]):
            samples = [Sample.joined(samples)]
        dropped = _merge_dropped(self.dropped, later.dropped)
        contents = later.contents | self.contents
        fractions = self.has_fractional_weights or later.has_fractional_weights
        imputed = list(dict.fromkeys(self.imputed + later.imputed))
        return Survey(self.rows + later.rows, dropped, tally, contents, samples, fractions, imputed)


def _contents(rows: Observations) -> dict[str, Contents]:
    columns, percentages = {rows.response_name: rows.response}, ()
    if isinstance(rows.features, pd.DataFrame):
        columns |= {str(name): column.array for name, column in rows.features.items()}
        percentages = rows.features.attrs.get(PERCENTAGES, ())
    if rows.cluster is not None and rows.formula is None:
        columns["cluster"] = rows.cluster
    found = {}
    for name, values in columns.items():
        present = pd.notna(values[:1] if pd.notna(values[:1]).any() else values)
        if present.any():
            value = values[int(present.argmax())]
            if isinstance(value, str):
                found[name] = Contents("text", value[:60])
            else:
                found[name] = Contents("percentages" if name in percentages else "numbers", "")
    return found


def _mixed_types(name: str, before: Contents, here: Contents, from_files: bool) -> DataError:
    def described(found: Contents) -> str:
        return f"text such as {found.example!r}" if found.kind == "text" else found.kind

    remedy = ""
    if from_files and "text" in (before.kind, here.kind):
        word = before.example or here.example
        remedy = (
            f" Or pass {option('na', word)} if that means missing, or {option('text', name)} if "
            "the column holds labels."
        )
    return DataError(
        f"Column {name!r} holds {described(here)} here, but {described(before)} in earlier parts "
        f"of the data. Write it one way throughout.{remedy}"
    )


def _merge_dropped(earlier: dict[str, int], later: dict[str, int]) -> dict[str, int]:
    """Chunks name the columns that they found missing, but incomplete rows are one count."""
    names: dict[str, None] = {}
    incomplete, others = 0, dict[str, int]()
    for reason, count in (*earlier.items(), *later.items()):
        if reason.startswith(MISSING):
            names |= dict.fromkeys(reason.removeprefix(MISSING).split(", "))
            incomplete += count
        else:
            others[reason] = others.get(reason, 0) + count
    return ({missing_reason(list(names)): incomplete} if incomplete else {}) | others
