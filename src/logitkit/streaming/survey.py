"""What the first read finds out: the rows that count, the classes, and a sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Array, Floats
from logitkit.errors import DataError
from logitkit.fitting.observations import MISSING, Observations, missing_reason
from logitkit.fitting.options import Options
from logitkit.fitting.response import Label, Outcome, distinct_labels
from logitkit.fitting.targets import grouped_outcome, grouped_totals, labelled_outcome
from logitkit.formula.categories import count_codes
from logitkit.io.header import fold
from logitkit.io.options import option
from logitkit.sources.chunks import Piece
from logitkit.streaming.sample import Sample, concatenate, room
from logitkit.text import preview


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


@dataclass(frozen=True)
class Survey:
    rows: int
    dropped: dict[str, int]
    tally: Any  # a `LabelTally` or a `GroupedTally`; None while there are no rows
    is_text: dict[str, bool]  # of each column that has shown a value
    samples: list[Sample]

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
        return cls(rows.rows, rows.dropped, tally, _text_columns(rows), [sample])

    def merge(self, later: "Survey", from_files: bool) -> "Survey":
        for name, is_text in later.is_text.items():
            if self.is_text.get(name, is_text) != is_text:
                raise _mixed_types(name, is_text, from_files)
        tally = self.tally or later.tally
        if self.tally and later.tally:
            tally = self.tally.merge(later.tally)
            if from_files and isinstance(tally, LabelTally):
                _check_spellings(tally)
        samples = self.samples + later.samples
        drawn = [sample.observations for sample in samples]
        if drawn and sum(part.rows for part in drawn) > 2 * room(drawn[0]):
            samples = [Sample.joined(samples)]
        dropped = _merge_dropped(self.dropped, later.dropped)
        return Survey(self.rows + later.rows, dropped, tally, self.is_text | later.is_text, samples)


def _text_columns(rows: Observations) -> dict[str, bool]:
    columns = {rows.response_name: rows.response}
    if isinstance(rows.features, pd.DataFrame):
        columns |= {str(name): column.array for name, column in rows.features.items()}
    if rows.cluster is not None and rows.formula is None:
        columns["cluster"] = rows.cluster
    return {
        name: isinstance(values[int(present.argmax())], str)
        for name, values in columns.items()
        if (present := pd.notna(values)).any()
    }


def _mixed_types(name: str, is_text: bool, from_files: bool) -> DataError:
    here, before = ("holds", "does not") if is_text else ("does not hold", "does")
    remedy = f", or pass {option('text', name)} if it holds labels" if from_files else ""
    return DataError(
        f"Column {name!r} {here} text here, but it {before} in earlier parts of the data. "
        f"Give it one type throughout{remedy}."
    )


def _check_spellings(tally: LabelTally) -> None:
    """The reader makes one label of Yes and yes within a file, but sees only one at a time."""
    folded = [fold(label) for label in tally.labels]
    if len(set(folded)) < len(folded):
        twins = [label for label in tally.labels if folded.count(fold(label)) > 1]
        raise DataError(
            f"The response {tally.name!r} is spelled differently from earlier parts of the data: "
            f"{preview(twins)}. Spell each label one way."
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
