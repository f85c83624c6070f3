"""What differs between the databases, and the names that each can hold."""

from collections.abc import Iterable
from dataclasses import dataclass

from logitkit.choices import require_one_of
from logitkit.errors import UnavailableError
from logitkit.export.steps import Reading


@dataclass(frozen=True)
class Engine:
    """`readers` has the SQL that turns a table's column, called ``x``, into each kind of input."""

    dialect: str
    title: str
    readers: dict[Reading, str]
    most_columns: int | None = None
    name_bytes: int | None = None  # None where names are not cut short, but their case is ignored

    def check_names(self, names: Iterable[str], remedy: str) -> None:
        """Refuse names that the database cannot hold, or would take for one another."""
        seen: dict[bytes, str] = {}
        for name in names:
            if not name:
                raise UnavailableError(f"SQL has no empty names. {remedy}")
            spelling = encoded(name)
            spelling = spelling[: self.name_bytes] if self.name_bytes else spelling.lower()
            if spelling in seen:
                raise UnavailableError(
                    f"{self.title} cannot tell the column {seen[spelling]!r} from {name!r}. "
                    f"{remedy}"
                )
            seen[spelling] = name

    def check_width(self, columns: int) -> None:
        if self.most_columns and columns > self.most_columns:
            raise UnavailableError(
                f"Scoring this model takes {columns:,} columns at once, and {self.title} allows "
                f"{self.most_columns:,}. Export it for DuckDB or to ONNX instead."
            )


def encoded(text: str) -> bytes:
    """Return `text` in UTF-8, refusing what no query or ONNX file can hold."""
    spelling = text.encode(errors="replace")
    if "\0" in text or spelling.decode() != text:
        raise UnavailableError(
            f"{text!r} cannot be exported, because it has a character that is not valid text. "
            "Rename it, and fit again."
        )
    return spelling


_DAYS = "CAST(EXTRACT(EPOCH FROM x) AS DOUBLE PRECISION) / 86400"
_TYPED: dict[Reading, str] = {
    "number": "CAST(x AS DOUBLE PRECISION)",
    "boolean": "CAST(CAST(x AS INT) AS DOUBLE PRECISION)",
    "date": _DAYS,
    "duration": _DAYS,
    "text": "CAST(x AS TEXT)",
}
# Any column of SQLite can hold words, which it would read as 0. Infinity leaves the row unscored.
_SQLITE_NUMBER = (
    "CASE WHEN TYPEOF(x) <> 'integer' AND CAST(x AS REAL) <> x THEN 9e999 ELSE CAST(x AS REAL) END"
)
# JULIANDAY is exact only to the millisecond, and would take a number for a day of its own calendar.
_SQLITE_DATE = (
    "CASE WHEN x GLOB '????-??-??*' AND JULIANDAY(x) > 0 "
    "THEN ROUND((JULIANDAY(x) - 2440587.5) * 86400000) / 86400000 WHEN NOT x IS NULL THEN 9e999 END"
)
_SQLITE: dict[Reading, str] = {
    "number": _SQLITE_NUMBER,
    "boolean": _SQLITE_NUMBER,
    "date": _SQLITE_DATE,
    "text": "CAST(x AS TEXT) COLLATE BINARY",
}

POSTGRES = Engine("postgres", "PostgreSQL", _TYPED, most_columns=1_664, name_bytes=63)
SQLITE = Engine("sqlite", "SQLite", _SQLITE, most_columns=2_000)
DUCKDB = Engine("duckdb", "DuckDB", _TYPED)
_ENGINES = {"postgres": POSTGRES, "postgresql": POSTGRES, "sqlite": SQLITE, "duckdb": DUCKDB}


def engine_for(dialect: str) -> Engine:
    require_one_of("dialect", dialect, list(_ENGINES))
    return _ENGINES[dialect]
