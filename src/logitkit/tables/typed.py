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

from logitkit.errors import missing_extra, warn
from logitkit.tables.columns import ColumnReader
from logitkit.tables.memory import as_arrow, index_columns, is_text, stored_column, to_column
from logitkit.tables.request import (
    FileChunk,
    FileRequest,
    ReadOptionError,
    make_frame,
)
from logitkit.tables.values import sentinels
from logitkit.text import fold, option, preview

_PROGRAMS = {"sav": "SPSS", "por": "SPSS", "dta": "Stata", "sas7bdat": "SAS", "xport": "SAS"}
_NO_ANSWER = re.compile(r"(?i)refus|know|missing|not app|no answer|^(n/?a|dk)$")


class TypedReader:
    """Converts Arrow tables of successive rows. `chosen` maps wanted names to the file's own."""

    def __init__(self, names: list[str], request: FileRequest, row_names: Sequence[str]) -> None:
        self._wanted, self._options, self._row_names = request.wanted, request.options, row_names
        self.chosen = {name: names[at] for name, at in request.select(names, row_names).items()}
        used = (own for name, own in self.chosen.items() if name not in self._wanted.excluded)
        self.needed = list(dict.fromkeys(used)) or names[:1]
        self._readers = {n: ColumnReader(n, self._wanted, self._options) for n in self.chosen}

    def read(self, table: pa.Table, rows_before: int, last: bool) -> pd.DataFrame:
        def convert(name: str, stored: str) -> Any:
            column = stored_column(table, stored)
            if not self._is_read_as_text(name, column):
                return _without_missing(name, column, self._options.na)
            return self._readers[name].read(column, rows_before + np.arange(len(table)) + 1, last)

        return make_frame(self.chosen, convert, len(table), self._wanted, self._row_names)

    def _is_read_as_text(self, name: str, column: pa.ChunkedArray) -> bool:
        kind, wanted = column.type, self._wanted
        if is_text(kind) or self._options.keeps_as_text(name):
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


def parquet_chunks(path: Path, request: FileRequest, groups: range | None) -> Iterator[FileChunk]:
    """Yield the rows of the file or of some row groups, reading only the needed columns."""
    with pyarrow.parquet.ParquetFile(
        path,
        pre_buffer=False,
        buffer_size=1 << 20,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds cannot hold Spark's 9999-12-31
    ) as file:
        schema, asked = file.schema_arrow, request.wanted.named
        # An unnamed pandas index is not shown unless it is asked for.
        names = [n for n in schema.names if n in asked or not n.startswith("__index_level_")]
        reader = TypedReader(names, request, index_columns(schema))
        needed = names if request.originals else reader.needed
        about, size = file.metadata, request.chunk_rows(len(needed))
        done = sum(about.row_group(at).num_rows for at in range(groups.start if groups else 0))
        batches = file.iter_batches(size, groups, needed) if size and about.num_rows else None
        for table in map(pa.Table.from_batches, zip(batches)) if batches else [file.read(needed)]:
            frame = reader.read(table, done, last=done + len(table) == about.num_rows)
            done += len(table)
            yield FileChunk(frame, table if request.originals else None)


def labelled_chunks(path: Path, kind: str, request: FileRequest) -> Iterator[FileChunk]:
    """Yield the rows of a file whose format is `kind`. The needed columns are read whole."""
    wanted, options, size, originals = request
    try:
        import pyreadstat
    except ImportError as error:
        raise missing_extra(f"Reading {_PROGRAMS[kind]} files", "readstat") from error

    def load(**keywords: Any) -> Any:
        if options.encoding and kind != "por":
            keywords["encoding"] = options.encoding
        try:
            return getattr(pyreadstat, f"read_{kind}")(str(path), **keywords)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            raise ReadOptionError(
                f"This {_PROGRAMS[kind]} file cannot be read ({error}). If its text is at fault, "
                f"name the encoding, as in {option('encoding', 'cp1252')}."
            ) from error

    about = load(metadataonly=True)[1]
    reader = TypedReader(about.column_names, request, ())
    frame = load(usecols=reader.needed, dates_as_pandas_datetime=True)[0]
    columns = {stored: _as_stored(frame[stored]) for stored in reader.needed}
    titles = about.column_names_to_labels
    for name, stored in reader.chosen.items():
        labels, levels = about.variable_value_labels.get(stored), wanted.levels.get(name, ())
        has_words = any(isinstance(level, str) for level in levels)
        as_codes = name in wanted.numeric or (bool(levels) and not has_words)
        if labels and not as_codes and name not in wanted.excluded:
            levelled = _as_levels(name, frame[stored], labels, options.na, always=has_words)
            columns[stored] = columns[stored] if levelled is None else levelled

    table, copy = pa.table(columns), None
    if originals:  # with the codes that SPSS declares missing, as they are stored
        whole = load(**({"user_missing": True} if kind == "sav" else {}))[0]
        copy = pa.table({name: _as_stored(whole[name]) for name in whole})
    step = size or len(table) or 1
    for start in range(0, len(table) or 1, step):
        rows = reader.read(table.slice(start, step), start, last=start + step >= len(table))
        rows.attrs["labels"] = {n: titles[s] for n, s in reader.chosen.items() if titles.get(s)}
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
    name: str, column: "pd.Series[Any]", labels: Mapping[Any, str], na: Sequence[str], always: bool
) -> pa.Array | None:
    """Return the labels, ordered by their codes, or None if the column is to keep its values."""
    missing = {"", *na, *sentinels(na)}
    missing |= {code for code, label in labels.items() if label in na}
    codes = sorted(set(column.dropna().tolist()) - missing)
    bare = [code for code in codes if not labels.get(code)]
    if bare and not always and not isinstance(bare[0], str):
        # Among measurements, a label marks an end of the scale or a reason for having no value.
        doubtful = {
            _spelled(code): labels[code]
            for code in filter(labels.get, codes)
            if _NO_ANSWER.search(labels[code]) or not bare[0] - 1 <= code <= bare[-1] + 1
        }
        if doubtful:
            warn(
                f"Column {name!r} was read as numbers, since only some of its values have labels. "
                f"So {preview([f'{code} = {label}' for code, label in doubtful.items()])} counts "
                f"as a number. Pass {option('na', list(doubtful))} if it means missing."
            )
        return as_arrow(column.mask(column.isin(missing))) if na else None

    # Labels that no row uses are listed too, so that every file of a survey has the same levels.
    is_text = any(isinstance(code, str) for code in codes)
    codes = sorted({*codes, *(c for c in labels if isinstance(c, str) == is_text)} - missing)
    words = [labels.get(code) or _spelled(code) for code in codes]
    uses = Counter(words)
    words = [w if uses[w] == 1 else f"{w} ({_spelled(codes[at])})" for at, w in enumerate(words)]
    places = pd.Index(codes, dtype=object).get_indexer(pd.Index(column, dtype=object))
    indices = pa.array(places.astype(np.int32), mask=places < 0)
    return pa.DictionaryArray.from_arrays(indices, pa.array(words, pa.string()), ordered=True)


def _spelled(code: object) -> str:
    return code if isinstance(code, str) else str(code).removesuffix(".0")
