"""Read Parquet, SPSS, Stata and SAS files. Their types are trusted, so little is cleaned."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from logitkit.errors import DataError, missing_extra, warn
from logitkit.tables.columns import ColumnReader
from logitkit.tables.memory import as_arrow, index_columns, is_text, stored_column, to_column
from logitkit.tables.request import (
    ColumnRequest,
    FileChunk,
    ReadOptions,
    Section,
    bounded_rows,
    make_frame,
    option,
    select_columns,
)
from logitkit.tables.values import NumberReader, sentinels
from logitkit.text import fold, preview


class TypedReader:
    """Converts Arrow tables of successive rows. `chosen` maps wanted names to the file's own."""

    def __init__(
        self,
        names: list[str],
        wanted: ColumnRequest,
        options: ReadOptions,
        row_names: Sequence[str] = (),
    ) -> None:
        self.chosen = {n: names[at] for n, at in select_columns(names, wanted, row_names).items()}
        select_columns(names, ColumnRequest(tuple(options.text)))  # refuses a misspelt name
        used = (stored for name, stored in self.chosen.items() if not wanted.ignores(name))
        self.needed = list(dict.fromkeys(used)) or names[:1]
        self._wanted, self._options, self._row_names = wanted, options, row_names
        self._readers = {
            name: ColumnReader(
                name, wanted, options, NumberReader(options.decimal, ",", set()), typed=True
            )
            for name in self.chosen
        }

    def read(self, table: pa.Table, rows_before: int, last: bool) -> pd.DataFrame:
        def convert(name: str) -> Any:
            column = stored_column(table, self.chosen[name])
            if not self._is_read_as_text(name, column):
                return _without_missing(name, column, self._options.na)
            return self._readers[name].read(column, rows_before + np.arange(len(table)) + 1, last)

        return make_frame(self.chosen, convert, len(table), self._wanted, self._row_names)

    def _is_read_as_text(self, name: str, column: pa.ChunkedArray) -> bool:
        kind, wanted = column.type, self._wanted
        if is_text(kind) or fold(name) in map(fold, self._options.text):
            return True
        if pa.types.is_integer(kind):
            return any(isinstance(level, str) for level in wanted.levels.get(name, ()))
        if pa.types.is_dictionary(kind) and is_text(kind.value_type) and name == wanted.response:
            labels = {label for part in column.chunks for label in part.dictionary.to_pylist()}
            if name in wanted.levels:
                return not labels <= set(wanted.levels[name])
            return len(set(map(fold, labels))) < len(labels)
        return False


def _without_missing(name: str, column: pa.ChunkedArray, spellings: Sequence[str]) -> Any:
    kind = column.type
    if spellings and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        column = pc.if_else(np.isin(column, sentinels(spellings)), pa.scalar(None, kind), column)
    if pa.types.is_floating(kind):
        return np.require(column, requirements="W")  # a Series would take as long as the reading
    values = to_column(name, column)
    if spellings and isinstance(values, pd.Categorical):
        return values.remove_categories([v for v in values.categories if str(v) in spellings])
    return values


def parquet_chunks(
    path: Path,
    wanted: ColumnRequest,
    options: ReadOptions,
    size: int | None,
    originals: bool,
    section: Section | None = None,
) -> Iterator[FileChunk]:
    """Yield the rows of the file or of a section, reading only the columns that are needed."""
    with pyarrow.parquet.ParquetFile(
        path,
        pre_buffer=False,
        buffer_size=1 << 20,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds cannot hold Spark's 9999-12-31
    ) as file:
        schema, asked = file.schema_arrow, (*wanted.columns, *wanted.optional, *wanted.excluded)
        # An unnamed pandas index is not shown unless it is asked for.
        names = [n for n in schema.names if n in asked or not n.startswith("__index_level_")]
        reader = TypedReader(names, wanted, options, index_columns(schema))
        needed = names if originals else reader.needed
        done, groups = section or (0, None)
        for table in _tables(file, needed, bounded_rows(size, len(needed)), groups):
            frame = reader.read(table, done, last=done + len(table) == file.metadata.num_rows)
            done += len(table)
            yield FileChunk(frame, table if originals else None)


def parquet_sections(path: str, rows: int) -> list[Section]:
    """Cut a file into runs of row groups, each but the last with at least `rows` rows."""
    metadata = pyarrow.parquet.read_metadata(path)
    sections, first, before, seen = [], 0, 0, 0
    for group in range(metadata.num_row_groups):
        seen += metadata.row_group(group).num_rows
        if seen - before >= rows or group == metadata.num_row_groups - 1:
            sections.append(Section(before, range(first, group + 1)))
            first, before = group + 1, seen
    return sections


def _tables(
    file: Any, columns: list[str], size: int | None, groups: range | None
) -> Iterator[pa.Table]:
    if size is None or not file.metadata.num_rows:
        yield file.read(columns)
        return
    for batch in file.iter_batches(size, groups, columns):
        yield pa.Table.from_batches([batch])


_PROGRAMS = {"sav": "SPSS", "por": "SPSS", "dta": "Stata", "sas7bdat": "SAS", "xport": "SAS"}
_NO_ANSWER = re.compile(r"(?i)refus|know|missing|not app|no answer|^(n/?a|dk)$")


def labelled_chunks(
    path: Path,
    kind: str,
    wanted: ColumnRequest,
    options: ReadOptions,
    size: int | None,
    originals: bool,
) -> Iterator[FileChunk]:
    """Yield the rows of a file whose format is `kind`. The needed columns are read whole."""
    try:
        import pyreadstat
    except ImportError as error:
        raise missing_extra(f"Reading {_PROGRAMS[kind]} files", "readstat") from error

    def load(**keywords: Any) -> tuple[pd.DataFrame, Any]:
        if options.encoding and kind != "por":
            keywords["encoding"] = options.encoding
        try:
            frame, about = getattr(pyreadstat, f"read_{kind}")(str(path), **keywords)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise DataError(
                f"This {_PROGRAMS[kind]} file cannot be read ({error}). If its text is at fault, "
                f"name the encoding, as in {option('encoding', 'cp1252')}."
            ) from error
        return frame, about

    about = load(metadataonly=True)[1]
    reader = TypedReader(about.column_names, wanted, options)
    frame = load(usecols=reader.needed, dates_as_pandas_datetime=True)[0]
    columns = {stored: _as_stored(frame[stored]) for stored in reader.needed}
    described = {}
    for name, stored in reader.chosen.items():
        if title := about.column_names_to_labels.get(stored):
            described[name] = title
        labels, levels = about.variable_value_labels.get(stored), wanted.levels.get(name, ())
        has_words = any(isinstance(level, str) for level in levels)
        as_codes = name in wanted.numeric or (bool(levels) and not has_words)
        if labels and not as_codes and not wanted.ignores(name):
            levelled = _as_levels(name, frame[stored], labels, options, always=has_words)
            columns[stored] = columns[stored] if levelled is None else levelled

    table, copy = pa.table(columns), None
    if originals:  # with the codes that SPSS declares missing, as they are stored
        whole = load(**({"user_missing": True} if kind == "sav" else {}))[0]
        copy = pa.table({name: _as_stored(whole[name]) for name in whole})
    step = size or len(table) or 1
    for start in range(0, len(table) or 1, step):
        rows = reader.read(table.slice(start, step), start, last=start + step >= len(table))
        rows.attrs["labels"] = described
        yield FileChunk(rows, None if copy is None else copy.slice(start, step))


def _as_stored(column: "pd.Series[Any]") -> pa.Array:
    """SPSS and SAS store every number as a float. Whole ones become integers, as in a CSV file."""
    values = as_arrow(column)
    if column.isna().all():
        return pa.nulls(len(column), pa.float64())
    try:
        return values.cast(pa.int64()) if pa.types.is_floating(values.type) else values
    except pa.ArrowInvalid:
        return values


def _as_levels(
    name: str,
    column: "pd.Series[Any]",
    labels: Mapping[Any, str],
    options: ReadOptions,
    always: bool,
) -> pa.Array | None:
    """Return the labels, ordered by their codes, or None if the column is to keep its values."""
    missing = {"", *options.na, *sentinels(options.na)}
    missing |= {code for code, label in labels.items() if label in options.na}
    codes = sorted(set(column.dropna().tolist()) - missing)
    bare = [code for code in codes if not labels.get(code)]
    if bare and not always and not isinstance(bare[0], str):
        # Among measurements, a label marks an end of the scale or a reason for having no value.
        doubtful = {
            _spelled(code): labels[code]
            for code in codes
            if labels.get(code)
            and (_NO_ANSWER.search(labels[code]) or not bare[0] - 1 <= code <= bare[-1] + 1)
        }
        if doubtful:
            warn(
                f"Column {name!r} was read as numbers, since only some of its values have labels. "
                f"So {preview([f'{code} = {label}' for code, label in doubtful.items()])} counts "
                f"as a number. Pass {option('na', list(doubtful))} if it means missing."
            )
        return as_arrow(column.mask(column.isin(missing))) if options.na else None

    # Labels that no row uses are listed too, so that every file of a survey has the same levels.
    is_text = any(isinstance(code, str) for code in codes)
    codes = sorted({*codes, *(c for c in labels if isinstance(c, str) == is_text)} - missing)
    words = [labels.get(code) or _spelled(code) for code in codes]
    uses = Counter(words)
    words = [
        w if uses[w] == 1 else f"{w} ({_spelled(c)})" for c, w in zip(codes, words, strict=True)
    ]
    places = pd.Index(codes, dtype=object).get_indexer(pd.Index(column, dtype=object))
    indices = pa.array(places.astype(np.int32), mask=places < 0)
    return pa.DictionaryArray.from_arrays(indices, pa.array(words, pa.string()), ordered=True)


def _spelled(code: object) -> str:
    return code if isinstance(code, str) else str(code).removesuffix(".0")
