"""What a caller asks of a table (which columns, how to read its file), and what it gets back."""

import codecs
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from logitkit.errors import DataError, unknown_column
from logitkit.lazy import pd
from logitkit.text import fold, preview

_LISTS = ("na", "levels", "text", "names")


@dataclass(frozen=True)
class ReadOptions:
    """Settle what a file leaves open. Whatever is not given is worked out from the file.

    `header_row` and a numeric `sheet` count from 1. `na` adds spellings of a missing value,
    `levels` names spellings such as ``NA`` that are real values, and `text` names columns that
    are not to be read as numbers or dates. `skip_footer` drops that many filled rows from the
    end; 0 keeps a last row that looks like totals. For a file without a header, `names` gives the
    columns' names, or ``header_row=0`` calls them column_1, column_2 and so on.
    """

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    header_row: int | None = None
    na: Sequence[str] = ()
    levels: Sequence[str] = ()
    text: Sequence[str] = ()
    skip_footer: int | None = None
    date_format: str | None = None
    names: Sequence[str] = ()

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "ReadOptions":
        known = [one.name for one in fields(cls)]
        if unknown := [name for name in keywords if name not in known]:
            raise DataError(f"There is no option {unknown[0]!r}. Choose from {preview(known, 12)}.")
        return cls(**keywords)

    def __post_init__(self) -> None:
        if isinstance(self.names, str):
            object.__setattr__(self, "names", self.names.split(","))
        for name in _LISTS:
            object.__setattr__(self, name, _strings(getattr(self, name)))
        if self.delimiter in ("tab", "\\t"):  # a real tab is hard to type in a shell
            object.__setattr__(self, "delimiter", "\t")
        self._require("delimiter", _is_delimiter(self.delimiter), "one character, or 'tab'")
        self._require("decimal", self.decimal in (".", ","), "'.' or ','")
        self._require("encoding", _is_encoding(self.encoding), "an encoding such as 'cp1252'")
        self._require("sheet", isinstance(self.sheet, str | int), "a sheet's name or number")
        self._require("header_row", _is_count(self.header_row, 0), "a row number, or 0 for none")
        self._require("skip_footer", _is_count(self.skip_footer, 0), "a number of rows")
        is_pattern = isinstance(self.date_format, str) and "%" in self.date_format
        self._require("date_format", is_pattern, "a pattern such as '%d/%m/%Y'")

    def _require(self, name: str, valid: bool, expected: str) -> None:
        value = getattr(self, name)
        if value is not None and not valid:
            flag = name.replace("_", "-")
            raise DataError(f"{name} (--{flag}) must be {expected}, not {value!r}.")


@dataclass(frozen=True)
class ColumnRequest:
    """The columns that a caller needs, and what it already knows about them.

    `columns` must be there, and identify the header row, the delimiter and the sheet. `optional`
    columns are returned if present, and every other column too if `others` is set. Labels in
    `response` that differ only in case are one label. `levels` and `numeric` carry a fitted
    model's knowledge, so that new rows are read as the old ones were.

    `excluded` columns must be there too, but are not read: they may come back with every value
    missing. `text` columns serve only as labels, so they are text wherever they cannot be read as
    anything else. Row names, such as a stored pandas index, count among the `others` only if
    `row_names` is set.
    """

    columns: tuple[str, ...] = ()
    others: bool = False
    optional: tuple[str, ...] = ()
    response: str | None = None
    levels: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    numeric: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    row_names: bool = False

    def ignores(self, name: str) -> bool:
        return name in self.excluded


def supplied_elsewhere(
    names: Collection[str], wanted: ColumnRequest, options: ReadOptions
) -> tuple[ColumnRequest, ReadOptions]:
    """Let a file lack the columns `names`, whose values the caller has."""

    def rest(listed: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in listed if name not in names)

    optional = (*wanted.optional, *(n for n in names if n in wanted.columns + wanted.excluded))
    wanted = replace(
        wanted, columns=rest(wanted.columns), excluded=rest(wanted.excluded), optional=optional
    )
    return wanted, replace(options, text=rest(options.text))


def option(name: str, value: str | int | list[str]) -> str:
    """Spell an option for a message, both as a keyword and as flags that a shell can take."""
    values = value if isinstance(value, list) else [value]
    words = [",".join(map(str, values))] if name == "names" else list(map(str, values))
    typed = (word if word.isalnum() else "'" + word.replace("'", "'\\''") + "'" for word in words)
    flags = " ".join(f"--{name.replace('_', '-')} {word}" for word in typed)
    return f"{name}={values if name in _LISTS else value!r} ({flags})"


def _strings(given: object) -> tuple[str, ...]:
    if given is None:
        return ()
    if isinstance(given, str) or not isinstance(given, Iterable):
        return (str(given).strip(),)
    return tuple(str(item).strip() for item in given)


def _is_delimiter(value: object) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, int) and value >= least


def _is_encoding(name: Any) -> bool:
    try:
        "".encode(codecs.lookup(name).name)  # refuses codecs such as hex, which are not for text
    except (LookupError, TypeError, ValueError):
        return False
    return True


# The key in a frame's `attrs` of the columns that held row names in its file.
ROW_NAMES = "logitkit row names"
CHUNK_ROWS = 131_072
_CHUNK_CELLS = 8_000_000


@dataclass(frozen=True)
class FileChunk:
    """Some rows of a file: the wanted columns, converted, and if asked for, all as written.

    `from_csv` says that the text in `original` was in a CSV or TSV file already.
    """

    frame: "pd.DataFrame"
    original: Any  # an Arrow table, or None
    from_csv: bool = False
    percentages: tuple[str, ...] = ()  # the columns in which 12% was read as 0.12


class Section(NamedTuple):
    """Some row groups of a Parquet file, which can be read without the rest."""

    rows_before: int
    groups: range


def make_frame(
    names: Collection[str],
    read: Callable[[str], Any],
    rows: int,
    wanted: ColumnRequest,
    row_names: Collection[str] = (),
) -> "pd.DataFrame":
    """Build a frame by calling `read` for each of `names` that is not to be ignored."""
    columns = {
        name: np.full(rows, np.nan) if wanted.ignores(name) else read(name) for name in names
    }
    frame = pd.DataFrame(columns, index=pd.RangeIndex(rows), copy=False)
    if wanted.row_names and (kept := [name for name in row_names if name in columns]):
        frame.attrs[ROW_NAMES] = kept
    return frame


def bounded_rows(size: int | None, columns: int) -> int | None:
    """Shorten the chunks of a wide table, so that its width cannot fill the memory."""
    return size and max(min(size, _CHUNK_CELLS // max(columns, 1)), 1)


def select_columns(
    names: Sequence[object], wanted: ColumnRequest, row_names: Collection[object] = ()
) -> dict[str, int]:
    """Map the name of each column to return onto its position in `names`, in that order."""
    exact: dict[str, list[int]] = defaultdict(list)
    loose: dict[str, list[int]] = defaultdict(list)
    asked = dict.fromkeys((*wanted.columns, *wanted.optional, *wanted.excluded))
    for position, name in enumerate(names):
        exact[str(name)].append(position)
        if name not in asked:
            loose[fold(name)].append(position)

    chosen: dict[str, int] = {}
    taken: set[int] = set()
    for name in asked:
        found = exact.get(name) or loose.get(fold(name)) or []
        if len(found) > 1 and not wanted.ignores(name):
            raise _repeated(name, found, names)
        if found:
            chosen[name] = found[0]
            taken.update(found)
        elif name in wanted.columns or wanted.ignores(name):
            raise unknown_column(name, names, asked)
    if wanted.others:
        for name, found in exact.items():
            if found[0] in taken or (name in row_names and not wanted.row_names):
                continue
            if len(found) > 1:
                raise _repeated(name, found, names)
            chosen[name] = found[0]
    return dict(sorted(chosen.items(), key=lambda item: item[1]))


def _repeated(name: str, positions: list[int], names: Sequence[object]) -> DataError:
    return DataError(
        f"More than one column could be {name!r}: {preview([names[i] for i in positions])} "
        f"(columns {preview([i + 1 for i in positions])}). Give each a name of its own."
    )
