"""Read SPSS, Stata and SAS files. ReadStat gives the raw numbers, with their labels and formats."""

import mmap
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from logitkit.errors import DataError, missing_extra
from logitkit.tables.codebooks import MISSING_CODES, MissingCode
from logitkit.tables.memory import as_arrow
from logitkit.tables.request import CASE_WEIGHT, FileChunk, FileRequest, ReadOptionError
from logitkit.tables.stored_times import TimeScale, time_scale
from logitkit.tables.typed import TypedReader
from logitkit.tables.value_labels import read_labelled
from logitkit.tables.values import sentinels
from logitkit.text import level_name, option

# The program that writes each format.
_PROGRAMS = {"sav": "SPSS", "por": "SPSS", "dta": "Stata", "sas7bdat": "SAS", "xport": "SAS"}
# A SAS transport file is made of records of this many bytes.
_XPORT_RECORD_BYTES = 80
# A sas7bdat file names the release that wrote it, such as 7.00.00B, within this many bytes.
_SAS_HEADER_BYTES = 288
# The release number of SAS 7 or 8, some of whose files ReadStat cannot read.
_OLD_SAS = re.compile(rb"([78])\.\d\d[\d.]\d")
# A sav file's list of variables starts after this many bytes.
_SAV_HEADER_BYTES = 176
# A por file names its weight variable, if any, within this many bytes.
_POR_HEADER_BYTES = 2_048


def readstat_chunks(path: Path, kind: str, request: FileRequest) -> Iterator[FileChunk]:
    """Yield the rows of a file whose format is `kind`. The needed columns are read whole."""
    wanted, options, size, originals = request
    file = _File(path, kind, options.encoding)
    reader = TypedReader(file.about.column_names, request, ())
    weight = None if options.unweighted else file.case_weight()
    wanted.require_weight(weight)

    frame = file.load(usecols=reader.needed)[0]
    used = {name: own for name, own in reader.chosen.items() if name not in wanted.excluded}
    columns = {own: frame[own] for own in reader.needed}
    columns |= {own: file.meaning(name, frame[own], request) for name, own in used.items()}
    table, copy = pa.table({own: _as_stored(column) for own, column in columns.items()}), None
    if originals:  # the copy keeps the codes that SPSS declares to be missing
        whole = file.load(**file.keeping_missing)[0]
        copy = pa.table({own: file.copy(whole[own]) for own in whole})

    titles, step = file.about.column_names_to_labels, size or len(table) or 1
    for start in range(0, len(table) or 1, step):
        rows = reader.read(table.slice(start, step), start, last=start + step >= len(table))
        for name, own in used.items():
            if rows[name].dtype.name == columns[own].dtype.name == "category":
                # The labels are taken from the original column, because Arrow drops each label's
                # numeric code.
                rows[name] = columns[own].array[start : start + step]
        rows.attrs["labels"] = {n: titles[s] for n, s in reader.chosen.items() if titles.get(s)}
        if missing := {name: codes for name, codes in file.missing_codes.items() if codes}:
            rows.attrs[MISSING_CODES] = missing
        if weight:
            rows.attrs[CASE_WEIGHT] = weight
        yield FileChunk(rows, None if copy is None else copy.slice(start, step))


class _File:
    """A file and its metadata, which is `about`. `meaning` fills in `missing_codes`."""

    def __init__(self, path: Path, kind: str, encoding: str | None) -> None:
        self._path, self._kind, self._program = path, kind, _PROGRAMS[kind]
        self._encoding = {"encoding": encoding} if encoding and kind != "por" else {}
        # SPSS's declared missing values are reported only if the reader is asked to keep them.
        self.keeping_missing = {"user_missing": True} if kind == "sav" else {}
        self.about = self.load(metadataonly=True, **self.keeping_missing)[1]
        self.missing_codes: dict[str, list[MissingCode]] = {}
        if kind == "xport":
            _require_whole_xport(path, sum(self.about.variable_storage_width.values()))

    def load(self, **keywords: Any) -> Any:
        try:
            import pyreadstat
        except ImportError as error:
            raise missing_extra(f"Reading {self._program} files", "readstat") from error
        reader = getattr(pyreadstat, f"read_{self._kind}")
        read = partial(reader, str(self._path), disable_datetime_conversion=True)
        try:
            return read(**self._encoding, **keywords)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
            is_encoding = isinstance(error, UnicodeError)
            # ReadStat has one type of error for every cause. Any bytes are valid Latin-1, so if the
            # file can be read as that, the cause was its encoding.
            if not is_encoding and self._kind != "por":
                with suppress(pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError):
                    read(encoding="latin1", **keywords)
                    is_encoding = True
            raise self._refusal(error, is_encoding) from error

    def _refusal(self, error: Exception, is_encoding: bool) -> Exception:
        if is_encoding:
            return ReadOptionError(
                f"The text of this {self._program} file cannot be read ({error}). "
                f"Name the encoding, as in {option('encoding', 'cp1252')}."
            )
        if self._kind != "sas7bdat":
            # The caller reports an EOFError as a damaged or incomplete file.
            return EOFError(error)
        with self._path.open("rb") as file:
            old = _OLD_SAS.search(file.read(_SAS_HEADER_BYTES))
        program = f"SAS {old[1].decode()}" if old else "SAS"
        return DataError(
            f"It was written by {program} in a form that cannot be read here, unless it is "
            f"damaged or incomplete ({error}). Save it as CSV with PROC EXPORT, or load it with "
            "pandas.read_sas and pass the result."
        )

    def _time_scale(self, column: "pd.Series[Any]") -> TimeScale | None:
        if self.about.readstat_variable_types[column.name] == "string":
            return None
        return time_scale(self._program, self.about.original_variable_types.get(column.name))

    def _declared_missing(self, column: "pd.Series[Any]") -> list[MissingCode]:
        """The ranges that SPSS declares missing. An open end is the largest float, as in JSON."""
        most = sys.float_info.max
        return [
            MissingCode(max(one["lo"], -most), min(one["hi"], most))
            for one in self.about.missing_ranges.get(column.name, ())
            if not isinstance(one["lo"], str)
        ]

    def meaning(
        self, name: str, column: "pd.Series[Any]", request: FileRequest
    ) -> "pd.Series[Any]":
        """Return a column as its program shows it: as labels, dates, durations or plain values."""
        own, missing = column.name, request.options.missing_in(name)
        labels, scale = self.about.variable_value_labels.get(own, {}), self._time_scale(column)
        codes = self.missing_codes[name] = self._declared_missing(column) if scale is None else []
        if not labels and scale is None:
            return column
        absent: set[Any] = {*missing, *sentinels(missing)}
        absent |= {code for code, label in labels.items() if label.strip() in missing}
        column = column.infer_objects().mask(column.isin(absent))
        if scale is None:
            numeric = sorted(float(code) for code in absent if not isinstance(code, str))
            codes += [MissingCode(n, n, labels.get(n, "").strip()) for n in numeric if abs(n) < inf]
        if labels := {code: label for code, label in labels.items() if code not in absent}:
            is_nominal = self.about.variable_measure.get(own) == "nominal"
            real = request.options.levels
            column, no_answers = read_labelled(
                name, column, labels, request.wanted, real, is_nominal
            )
            codes += no_answers if scale is None else []
        if scale is None or isinstance(column.dtype, pd.CategoricalDtype):
            return column
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        if (beyond := np.flatnonzero(scale.out_of_range(numbers))).size:
            value = level_name(float(numbers[beyond[0]]))
            raise ReadOptionError(
                f"Column {name!r} has the format {self.about.original_variable_types[own]}, under "
                f"which {value} in row {beyond[0] + 1} is no date. Correct the format in "
                f"{self._program}, or pass {option('na_in', {name: [value]})} if it means missing."
            )
        return pd.Series(scale.convert(numbers))

    def copy(self, column: "pd.Series[Any]") -> pa.Array:
        """Return a column to copy to the output. If any date is impossible, all stay numbers."""
        if (scale := self._time_scale(column)) is not None:
            numbers = column.to_numpy(np.float64, na_value=np.nan)
            if not scale.out_of_range(numbers).any():
                times = scale.convert(numbers)
                days = times.astype("datetime64[D]") if times.dtype.kind == "M" else times
                is_days = np.array_equal(days, times, equal_nan=True)
                return pa.array(days if is_days else times, from_pandas=True)
        return _as_stored(column)

    def case_weight(self) -> str | None:
        """Name the variable by which SPSS weights the cases. pyreadstat does not report it."""
        if self._kind == "por":
            return _por_weight(self._path, self.about.column_names)
        place = _sav_weight_place(self._path) if self._kind == "sav" else None
        if place is None:
            return None
        types = self.about.readstat_variable_types
        numeric: list[str] = [name for name in self.about.column_names if types[name] != "string"]
        return numeric[place]


def _sav_weight_place(path: Path) -> int | None:
    """Return the weight's place among the numeric variables. PSPP's manual gives the layout."""
    with path.open("rb") as file:
        header = file.read(_SAV_HEADER_BYTES)
        order = "<" if header[64] else ">"  # a 4-byte code, 2 or 3, shows the byte order

        def integers(count: int) -> tuple[int, ...]:
            return struct.unpack(f"{order}{count}i", file.read(4 * count))

        # The weight variable's index counts records from 1. A string variable takes one record for
        # each 8 bytes of its width.
        (index,) = struct.unpack_from(f"{order}i", header, 76)
        numeric = 0
        for record in range(1, index + 1):
            kind, width, has_label, missing_values, *_ = integers(8)
            if kind != 2:  # Only records of type 2 describe variables, so this is past the last.
                return None
            if record == index:
                return numeric if width == 0 else None
            numeric += width == 0
            label_bytes = -(-integers(1)[0] // 4) * 4 if has_label else 0
            file.seek(label_bytes + 8 * abs(missing_values), 1)
    return None


def _por_weight(path: Path, names: list[str]) -> str | None:
    """Read the weight's name from record 6, after the variable count (4) and precision (5)."""
    with path.open("rb") as file:
        text = re.sub(r"[\r\n]", "", file.read(_POR_HEADER_BYTES).decode("latin-1"))
    found = re.search(r"4[0-9A-T]+/(?:5[0-9A-T]+/)?6([0-9A-T]+)/", text)
    name = text[found.end() :][: int(found[1], 30)] if found else None
    return name if name in names else None


def _require_whole_xport(path: Path, row_bytes: int) -> None:
    """Refuse a truncated file. It has no row count, but only blanks may follow the last row."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(b"HEADER RECORD*******OBS") + _XPORT_RECORD_BYTES
        end = len(data) - (len(data) - start) % max(row_bytes, 1)
        if len(data) % _XPORT_RECORD_BYTES or data[end:].strip(b" \0"):
            raise EOFError("it ends in the middle of a record")


def _as_stored(column: "pd.Series[Any]") -> pa.Array:
    """SPSS and SAS store every number as a float. Whole ones become integers, as in a CSV file."""
    values = as_arrow(column)
    if column.isna().all() and not pa.types.is_dictionary(values.type):
        return pa.nulls(len(column), pa.float64())
    try:
        return values.cast(pa.int64()) if pa.types.is_floating(values.type) else values
    except pa.ArrowInvalid:
        return values
