"""Read SPSS, Stata and SAS files through pyreadstat, with their value and variable labels."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from logitkit.errors import DataError, missing_extra, warn
from logitkit.tables.file_chunk import FileChunk
from logitkit.tables.numbers import sentinels
from logitkit.tables.options import ColumnRequest, ReadOptions, option
from logitkit.tables.typed import TypedReader
from logitkit.tables.writers import as_arrow
from logitkit.text import preview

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
