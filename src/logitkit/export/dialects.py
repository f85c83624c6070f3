"""What differs between the databases, and the names that each can hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import get_args

from logitkit.errors import UnavailableError
from logitkit.export.graph import Capabilities, Reading


@dataclass(frozen=True)
class Engine:
    """`readers` has the SQL that turns a column, ``{x}``, into each kind of input."""

    dialect: str
    title: str
    readers: dict[Reading, str]
    most_columns: int | None = None
    # The engine cuts names off at this many bytes. None means that the engine keeps names whole,
    # but ignores their case.
    name_bytes: int | None = None

    @property
    def target(self) -> Capabilities:
        lacks = tuple(reading for reading in get_args(Reading) if reading not in self.readers)
        return Capabilities(
            self.title, lacks, self.dialect == "postgres", is_typed=self.dialect != "sqlite"
        )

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


def _days(value: str) -> str:
    """Whole microseconds are exact, so the quotient is rounded once, as it is in Python."""
    return f"ROUND(CAST(EXTRACT(EPOCH FROM {value}) AS DOUBLE PRECISION) * 1e6) / 864e8"


# A cast keeps the column's collation, which may ignore case or accents, so the "C" collation is set
# to compare text exactly.
_TEXT = 'CAST({x} AS TEXT) COLLATE "C"'
# The readers that PostgreSQL and DuckDB share, for a column whose type is known.
_TYPED: dict[Reading, str] = {
    "number": "CAST({x} AS DOUBLE PRECISION)",
    "boolean": "CAST(CAST({x} AS INT) AS DOUBLE PRECISION)",
    "date": _days("{x}"),
    "duration": _days("{x}"),
    "text": _TEXT,
}
# PostgreSQL has no TRY_CAST, so these patterns admit only dates that exist.
_DATE = (
    "((?!0000)[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)"
    "|(0[13578]|1[02])-31)|([0-9]{2}(0[48]|[2468][048]|[13579][26])|2000)-02-29)"
)
# The time of day that may follow an ISO date.
_TIME = "[T ]([01][0-9]|2[0-3])(:[0-5][0-9]){1,2}((?<=:..:..)[.][0-9]{1,9})?"
# The time zone that may follow that time.
_ZONE = "(Z|[+-](0[0-9]|1[0-5])(:?[0-5][0-9])?(:[0-5][0-9])?)"
# Going through JSON gives ISO dates, whatever PostgreSQL's DateStyle setting is.
_JSON = "(TO_JSON({x}) #>> '{}') COLLATE \"C\""
_POSTGRES: dict[Reading, str] = _TYPED | {
    "padded text": 'CASE WHEN {x} IS NOT NULL THEN CONCAT({x}) END COLLATE "C"',
    "any number": "CASE JSON_TYPEOF(TO_JSON({x})) "
    f"WHEN 'number' THEN CAST({_JSON} AS DOUBLE PRECISION) "
    f"WHEN 'boolean' THEN CAST({_JSON} = 'true' AS INT) END",
    "any date": f"CASE WHEN {_JSON} ~ '^{_DATE}({_TIME})?$' "
    f"THEN {_days(f'CAST({_JSON} AS TIMESTAMP)')} WHEN {_JSON} ~ '^{_DATE}{_TIME}{_ZONE}$' "
    f"THEN {_days(f'CAST({_JSON} AS TIMESTAMPTZ)')} END",
    "any duration": "CASE WHEN PG_TYPEOF({x}) = CAST('interval' AS REGTYPE) "
    f"THEN {_days('CAST(CAST({x} AS TEXT) AS INTERVAL)')} END",
}
# Text without a time zone is cast to TIMESTAMP, because a TIMESTAMPTZ would read it in the
# session's zone.
_DUCKDB_DATE_TEXT = (
    f"CASE WHEN REGEXP_MATCHES({_TEXT}, ':[0-9.]+{_ZONE}$') "
    f"THEN {_days(f'TRY_CAST({_TEXT} AS TIMESTAMPTZ)')} "
    f"ELSE {_days(f'TRY_CAST({_TEXT} AS TIMESTAMP)')} END"
)
_DUCKDB: dict[Reading, str] = _TYPED | {
    # Each branch must compile whatever the column's type. Text that is no date is read as infinity,
    # so that its row gets no score.
    "date": "CASE WHEN TYPEOF({x}) = 'TIMESTAMP WITH TIME ZONE' "
    f"THEN {_days('TRY_CAST({x} AS TIMESTAMPTZ)')} "
    "WHEN TYPEOF({x}) = 'DATE' OR STARTS_WITH(TYPEOF({x}), 'TIMESTAMP') "
    f"THEN {_days('TRY_CAST({x} AS TIMESTAMP)')} "
    f"WHEN {{x}} IS NOT NULL THEN COALESCE({_DUCKDB_DATE_TEXT}, CAST('Infinity' AS DOUBLE)) END",
    "padded text": _TEXT,
    "any number": "CASE WHEN NOT REGEXP_MATCHES(TYPEOF({x}), '^(VARCHAR|ENUM)') "
    "THEN TRY_CAST({x} AS DOUBLE) END",
    "any date": _DUCKDB_DATE_TEXT,
    "any duration": "CASE WHEN TYPEOF({x}) = 'INTERVAL' "
    f"THEN {_days(f'TRY_CAST({_TEXT} AS INTERVAL)')} END",
}
# Any column of SQLite can hold words, which a cast would turn into 0. They are read as infinity
# here, so that the row gets no score.
_SQLITE_NUMBER = (
    "CASE WHEN TYPEOF({x}) <> 'integer' AND CAST({x} AS REAL) <> {x} THEN 9e999 "
    # SQLite's parser can miss the nearest double, so a decimal of up to 15 digits is read as a
    # whole number divided by a power of ten.
    "WHEN TYPEOF({x}) = 'text' AND LENGTH({x}) <= 16 AND {x} GLOB '*.*' "
    "AND {x} NOT GLOB '*[^-.0-9]*' "
    "THEN REPLACE({x}, '.', '') / POWER(10, LENGTH({x}) - INSTR({x}, '.')) "
    "ELSE CAST({x} AS REAL) END"
)
# JULIANDAY is exact only to the millisecond, and accepts a bare number or 30 February.
_SQLITE_DATE = (
    "CASE WHEN DATE(SUBSTR({x}, 1, 10), '+0 days') = SUBSTR({x}, 1, 10) AND JULIANDAY({x}) > 0 "
    "THEN ROUND((JULIANDAY({x}) - 2440587.5) * 864e5) / 864e5 WHEN {x} IS NOT NULL THEN 9e999 END"
)
_SQLITE: dict[Reading, str] = {
    **dict.fromkeys(("number", "boolean"), _SQLITE_NUMBER),
    "any number": "CASE WHEN TYPEOF({x}) IN ('integer', 'real') THEN CAST({x} AS REAL) END",
    **dict.fromkeys(("date", "any date"), _SQLITE_DATE),
    **dict.fromkeys(("text", "padded text"), "CAST({x} AS TEXT) COLLATE BINARY"),
}

POSTGRES = Engine("postgres", "PostgreSQL", _POSTGRES, most_columns=1_664, name_bytes=63)
SQLITE = Engine("sqlite", "SQLite", _SQLITE, most_columns=2_000)
DUCKDB = Engine("duckdb", "DuckDB", _DUCKDB)
ENGINES = {"postgres": POSTGRES, "postgresql": POSTGRES, "sqlite": SQLITE, "duckdb": DUCKDB}
