"""Read Parquet, SPSS, Stata and SAS files. Their types are trusted, so little is cleaned."""

import mmap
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
    ColumnRequest,
    FileChunk,
    FileRequest,
    ReadOptionError,
    ReadOptions,
    make_frame,
)
from logitkit.tables.values import sentinels
from logitkit.text import Spelling, fold, in_formula, option, preview

_PROGRAMS = {"sav": "SPSS", "por": "SPSS", "dta": "Stata", "sas7bdat": "SAS", "xport": "SAS"}
_NO_ANSWER = re.compile(r"(?i)refus|(t |un)know|missing|(not |in)app|no answer|^(n/?a|dk)$")
_MISSING_CODE = re.compile(r"-\d+|9*[789]")  # the convention of surveys, in any language
_XPORT_RECORD_BYTES = 80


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
        coded = _lost_categories(schema, reader.chosen, request.wanted)
        needed = names if request.originals else reader.needed
        about, size = file.metadata, request.chunk_rows(len(needed))
        done = sum(about.row_group(at).num_rows for at in range(groups.start if groups else 0))
        batches = file.iter_batches(size, groups, needed) if size and about.num_rows else None
        for table in map(pa.Table.from_batches, zip(batches)) if batches else [file.read(needed)]:
            frame = reader.read(table, done, last=done + len(table) == about.num_rows)
            for name in coded:
                if frame[name].dtype.kind in "iuf":  # and not text, as an option can ask
                    frame[name] = frame[name].astype("category").cat.rename_categories(int)
            done += len(table)
            yield FileChunk(frame, table if request.originals else None)


def _lost_categories(
    schema: pa.Schema, chosen: Mapping[str, str], wanted: ColumnRequest
) -> list[str]:
    """Name the pandas Categoricals of integers to restore, and warn of what cannot be restored.

    Only if its levels are text does a file keep them, with their order.
    """
    saved = {
        one.get("field_name"): one for one in (schema.pandas_metadata or {}).get("columns", ())
    }
    coded = []
    for name, stored in chosen.items():
        kind = schema.field(stored).type
        is_settled = name in (*wanted.excluded, *wanted.numeric, *wanted.levels)
        was_categorical = saved.get(stored, {}).get("pandas_type") == "categorical"
        if is_settled or not was_categorical or pa.types.is_dictionary(kind):
            continue
        is_predictor = name not in (wanted.response, *wanted.text)
        if is_predictor and pa.types.is_integer(kind):
            coded.append(name)
        is_ordered = (saved[stored].get("metadata") or {}).get("ordered")
        if is_ordered or (is_predictor and name not in coded):
            warn(
                f"Column {name!r} was categorical in pandas, but Parquet gives back only its "
                f"values, so it is read as {'a category' if name in coded else kind} and any order "
                "of its levels is lost. To keep its type and order, apply "
                ".cat.rename_categories(str) before saving it."
            )
    return coded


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
            if not isinstance(error, UnicodeError) and not re.search("encod|charac", str(error)):
                raise EOFError(error) from error  # reported as damaged or incomplete
            raise ReadOptionError(
                f"The text of this {_PROGRAMS[kind]} file cannot be read ({error}). "
                f"Name the encoding, as in {option('encoding', 'cp1252')}."
            ) from error

    about = load(metadataonly=True)[1]
    if kind == "xport":
        _require_whole_xport(path, sum(about.variable_storage_width.values()))
    reader = TypedReader(about.column_names, request, ())
    frame = load(usecols=reader.needed, dates_as_pandas_datetime=True)[0]
    columns = {stored: _as_stored(frame[stored]) for stored in reader.needed}
    titles = about.column_names_to_labels
    for name, stored in reader.chosen.items():
        labels, levels = about.variable_value_labels.get(stored), wanted.levels.get(name, ())
        has_words = any(isinstance(level, str) for level in levels)
        as_codes = name in wanted.numeric or (bool(levels) and not has_words)
        if not labels or name in wanted.excluded:
            continue
        column = frame[stored]
        if absent := [code for code, label in labels.items() if label.strip() in options.na]:
            columns[stored] = _as_stored(column := column.mask(column.isin(absent)))
            labels = {code: label for code, label in labels.items() if code not in absent}
        levelled = None if as_codes else _as_levels(name, column, labels, options, has_words)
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


def _require_whole_xport(path: Path, row_bytes: int) -> None:
    """The format has no count of rows, but after the last one only blanks fill up the record."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(b"HEADER RECORD*******OBS") + _XPORT_RECORD_BYTES
        end = len(data) - (len(data) - start) % max(row_bytes, 1)
        if len(data) % _XPORT_RECORD_BYTES or data[end:].strip(b" \0"):
            raise EOFError("it ends in the middle of a record")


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
    codes = sorted(set(column.dropna().tolist()) - missing)
    bare = [code for code in codes if not labels.get(code)]
    is_text = any(isinstance(code, str) for code in codes)
    if codes and not always and isinstance(codes[0], int | float):
        _warn_of_codes(name, codes, bare, labels, options.levels)
    if bare and not always and not is_text:
        return None

    # Labels that no row uses are listed too, so that every file of a survey has the same levels.
    codes = sorted({*codes, *(c for c in labels if isinstance(c, str) == is_text)} - missing)
    words = [labels.get(code) or _spelled(code) for code in codes]
    uses = Counter(words)
    words = [w if uses[w] == 1 else f"{w} ({_spelled(codes[at])})" for at, w in enumerate(words)]
    places = pd.Index(codes, dtype=object).get_indexer(pd.Index(column, dtype=object))
    indices = pa.array(places.astype(np.int32), mask=places < 0)
    return pa.DictionaryArray.from_arrays(indices, pa.array(words, pa.string()), ordered=True)


def _warn_of_codes(
    name: str, codes: list[Any], bare: list[Any], labels: Mapping[Any, str], real: Sequence[str]
) -> None:
    """Warn of labels that seem to mean missing, and of categories that are read as numbers.

    `codes` are the sorted numbers in the column, and `bare` those of them that have no label.
    """
    # The scale spans the unlabelled values, or starts at the first code, and runs on without a gap.
    scale = bare or [next((code for code in codes if code >= 0), codes[-1])]
    low, high = scale[0], scale[-1]
    while low - 1 in labels:
        low -= 1
    while high + 1 in labels:
        high += 1

    def is_doubtful(code: Any) -> bool:
        may_be_missing = bare or (low < high and _MISSING_CODE.fullmatch(_spelled(code)))
        return bool(_NO_ANSWER.search(labels[code]) or (may_be_missing and not low <= code <= high))

    named = {code: labels[code].strip() for code in codes if labels.get(code)}
    doubtful = {c: label for c, label in named.items() if label not in real and is_doubtful(c)}
    answers = named.keys() - doubtful.keys()
    numeric = f"Column {name!r} was read as numbers, since only some of its values have labels."
    if doubtful:
        shown = preview([f"{_spelled(code)} = {label}" for code, label in doubtful.items()])
        effect = f"{numeric} So {shown} counts as a number."
        if not bare:
            effect = f"In column {name!r}, {shown} counts as a level, ranked by its code."
        reader = "" if Spelling.as_flags else " to lk.read_table"
        words = list(dict.fromkeys(doubtful.values()))
        warn(f"{effect} Pass {option('na', words)}{reader} if it means missing.")
    # A rating scale has labels at its ends and middle, but not on neighbouring codes.
    if 0 < len(bare) < len(answers) and any(code + 1 in answers for code in answers):
        warn(
            f"{numeric} There is none for {', '.join(map(_spelled, bare))}. If it holds "
            f"categories, add the label, or write C({in_formula(name)}) in the formula."
        )


def _spelled(code: object) -> str:
    return code if isinstance(code, str) else str(code).removesuffix(".0")
