"""What differs between the databases: their limits, and how they spell constants and rows."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from itertools import chain, count
from math import isfinite, isnan
from sys import float_info
from typing import Any, ClassVar

from sqlglot import exp

from logitkit.errors import UnavailableError
from logitkit.export import readers
from logitkit.export.engine import Column, Engine, column_names
from logitkit.export.graph import encoded
from logitkit.export.syntax import Sql, call, case, double, in_groups, operate, verbatim
from logitkit.formula.levels import EXACT_INTEGERS

# SQLite reads a power of ten exactly while it fits in a 64-bit integer.
_MOST_SQLITE_PLACES = 18
# From this size on, every double is a whole number.
_ALL_WHOLE = 2.0**52


class Postgres(Engine):
    dialect, title, readers = "postgres", "PostgreSQL", readers.POSTGRES
    overflow_raises = True
    most_columns = 1_664
    longest_name = 63  # in bytes, where the name is cut off

    def _identity(self, name: str) -> bytes:
        return encoded(name)[: self.longest_name]

    def check_length(self, name: str, remedy: str) -> None:
        if self._identity(name) != encoded(name):
            raise UnavailableError(
                f"{self.title} would cut the column name {name!r} to {self.longest_name} bytes. "
                f"{remedy}"
            )

    def decimal(self, value: float) -> str:
        """This is a NUMERIC however it is spelled, until it meets a double."""
        return repr(float(value))

    def as_double(self, constants: Sql) -> Sql:
        return double(constants)

    def text(self, value: str) -> Sql:
        if b"\\" not in encoded(value):
            return exp.Literal.string(value)
        # What a backslash in quotes means depends on the server's settings, so it is written as
        # CHR(92).
        pieces = exp.Array(expressions=[exp.Literal.string(one) for one in value.split("\\")])
        return call("ARRAY_TO_STRING", pieces, call("CHR", exp.Literal.number(ord("\\"))))

    def rows(self, keys: list[Any], columns: list[Column]) -> str:
        # The first row sets the types. A cast of the whole column would hide from the planner that
        # the keys are unique, and it would expect the join to multiply the rows.
        first = self._cells(keys[0], [column[0] for column in columns])
        types = ["TEXT" if isinstance(keys[0], str) else "FLOAT8", *["FLOAT8"] * len(columns)]
        typed = ", ".join(f"CAST({x} AS {kind})" for x, kind in zip(first, types, strict=True))
        return f"VALUES\n({typed}),\n{self._tuples(keys[1:], [one[1:] for one in columns])}"


class Sqlite(Engine):
    dialect, title, readers = "sqlite", "SQLite", readers.SQLITE
    has_nan = is_typed = False
    most_columns = 2_000
    most_joins = 60  # of the 64 tables that one SELECT may read

    def decimal(self, value: float) -> str:
        return repr(float(value)).replace("inf", "9e999")

    def weight(self, value: float) -> Sql:
        return exp.Null() if isnan(value) else verbatim(self.decimal(value))

    def number(self, value: float) -> Sql:
        """Write a number as arithmetic that SQLite does exactly, unless a literal is safe.

        SQLite's parser can round a decimal to a neighbour of the nearest double. But it reads whole
        numbers exactly, and the quotient of two of them is correctly rounded.
        """
        if not isfinite(value):
            return self.weight(value)
        decimal = Decimal(repr(value := float(value)))
        places = max(-int(decimal.as_tuple().exponent), 0)
        digits = int(Fraction(decimal) * 10**places)
        if abs(digits) < EXACT_INTEGERS and places <= _MOST_SQLITE_PLACES:
            return self.weight(value) if decimal == value else verbatim(f"({digits} / 1e{places})")
        numerator, denominator = value.as_integer_ratio()
        twos = (numerator & -numerator).bit_length() - 1  # the factors of 2 in the numerator
        power = twos - (denominator.bit_length() - 1)
        return verbatim(f"({numerator >> twos} * POWER(2, {power}))")

    def largest(self, values: list[Sql]) -> Sql:
        return in_groups("MAX", values)

    def rows(self, keys: list[Any], columns: list[Column]) -> str:
        # SQLite indexes the keys only if they have the other side's type, and if LIMIT keeps it
        # from merging this query into the outer one.
        key, *names = column_names(1 + len(columns))
        kind = "TEXT" if isinstance(keys[0], str) else "REAL"
        return (
            f"SELECT CAST({key} AS {kind}) AS {key}, {', '.join(names)} "
            f"FROM (VALUES\n{self._tuples(keys, columns)}) LIMIT {len(keys)}"
        )


class DuckDb(Engine):
    dialect, title, readers = "duckdb", "DuckDB", readers.DUCKDB

    def rows(self, keys: list[Any], columns: list[Column]) -> str:
        # Each column is one constant, because DuckDB plans every cell of VALUES as an expression.
        def numbers(values: Column) -> str:
            listed = ",".join("NULL" if x is None else repr(float(x)) for x in values)
            return f"CAST('[{listed}]' AS DOUBLE[])"

        def texts(values: list[str]) -> str:
            used = set(chain.from_iterable(values))
            mark = next(chr(x) for x in chain([ord("|")], count(0xE000)) if chr(x) not in used)
            return self.write(call("STRING_SPLIT", self.text(mark.join(values)), self.text(mark)))

        lists = [texts(keys) if isinstance(keys[0], str) else numbers(keys), *map(numbers, columns)]
        named = zip(lists, column_names(len(lists)), strict=True)
        return "SELECT " + ",\n".join(f"UNNEST({one}) AS {name}" for one, name in named)


def _json(content: Any) -> str:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":"))


class Spark(Engine):
    dialect, title, readers = "spark", "Spark", readers.SPARK
    repeating = ("floor",)
    csv_loses_backslashes = True
    # Spark would put a variable in the place of this, even between quotes.
    forbidden = forbidden_in_tables = r"\$\{"

    def text(self, value: str) -> Sql:
        # What a quote or a backslash means depends on the session's settings.
        spelling = encoded(value)
        if re.search(r"['\\\n\r]|\$\{", value):
            return verbatim(f"CAST(X'{spelling.hex()}' AS STRING)")
        return verbatim(f"'{value}'")

    def apply(self, operation: str, arguments: list[Sql]) -> Sql:
        if operation != "floor":
            return super().apply(operation, arguments)
        # FLOOR gives a BIGINT, which cannot hold a huge number, an infinity or NaN.
        (x,) = arguments
        is_small = operate("<", call("ABS", x.copy()), self.number(_ALL_WHOLE))
        return case(None, [(is_small, double(call("FLOOR", x.copy())))], x)

    def rows(self, keys: list[Any], columns: list[Column]) -> str:
        # The table is one constant, because Spark analyses every cell of VALUES as an expression.
        key, *names = column_names(1 + len(columns))
        lists = dict(zip([key, *names], [keys, *columns], strict=True))
        types = [f"{key}: ARRAY<{'STRING' if isinstance(keys[0], str) else 'DOUBLE'}>"]
        types += [f"{name}: ARRAY<DOUBLE>" for name in names]
        content = self.write(self.text(_json(lists)))
        return (
            f"SELECT INLINE(ARRAYS_ZIP(lists.*)) "
            f"FROM (SELECT FROM_JSON({content}, 'STRUCT<{', '.join(types)}>') AS lists)"
        )


class MySql(Engine):
    """The query runs on both MySQL and MariaDB, whatever the session's sql_mode or character set.

    It needs JSON_TABLE and CAST AS DOUBLE, and so MySQL 8.0.17 or MariaDB 10.6, or later.
    """

    dialect, title, readers = "mysql", "MySQL", readers.MYSQL
    unwrapped = "SUBSTR({x}, 2, CHAR_LENGTH({x}) - 2)"
    overflow_raises = csv_loses_backslashes = True
    has_infinity = has_nan = is_typed = stages_hold_booleans = stages_hold_text = False
    most_columns = 1_000  # of the 1,017 that a temporary table may have
    most_joins = 25  # of the 61 tables that one SELECT may read; the stages take the others
    most_bytes = 2**24  # MariaDB's default max_allowed_packet
    deepest = 20  # so that there are few stages
    longest_name = 64
    forbidden = r"[\U00010000-\U0010ffff]| \Z"

    def text(self, value: str) -> Sql:
        # A backslash depends on sql_mode, and anything but ASCII on the client's character set.
        spelling = encoded(value)
        if re.fullmatch(r"[ -\[\]-~]*", value):
            return verbatim("_utf8mb4'" + value.replace("'", "''") + "'")
        return verbatim(f"_utf8mb4 X'{spelling.hex()}'")

    def joinable(self, text: str, keys: Sequence[str]) -> str:
        return f"LEFT({text}, {max(len(encoded(key)) for key in keys)})"

    def rows(self, keys: list[Any], columns: list[Column]) -> str:
        # The two servers spell VALUES differently, but both have JSON_TABLE. LIMIT makes them store
        # its rows, so that they can be indexed.
        key, *names = column_names(1 + len(columns))
        kind, read = "DOUBLE", key
        if isinstance(keys[0], str):
            kind = f"VARCHAR({max(map(len, keys))}) CHARACTER SET utf8mb4"
            read = self.joinable(f"CAST({key} AS BINARY)", keys)
        paths = [f"{key} {kind} PATH '$[0]'"]
        paths += [f"{name} DOUBLE PATH '$[{at}]'" for at, name in enumerate(names, 1)]
        content = self.write(self.text(_json(list(zip(keys, *columns, strict=True)))))
        return (
            f"SELECT {read} AS {key}, {', '.join(names)} FROM JSON_TABLE({content}, '$[*]' "
            f"COLUMNS ({', '.join(paths)})) AS entries LIMIT {len(keys)}"
        )


class BigQuery(Engine):
    dialect, title, readers = "bigquery", "BigQuery", readers.BIGQUERY
    overflow_raises = True
    most_columns = 10_000
    most_bytes = 1_000_000
    longest_name = 300
    forbidden = r"""[!"$()*,./;?@\[\\\]^`{}~\n\r]"""
    forbidden_in_tables = r"[`\\\n\r]"

    def is_nan(self, value: Sql) -> Sql:
        return call("COALESCE", call("IS_NAN", value), exp.true())  # NaN does not equal itself.

    def rows(self, keys: list[Any], columns: list[Column]) -> str:
        key, *names = column_names(1 + len(columns))
        types = [f"{key} {'STRING' if isinstance(keys[0], str) else 'FLOAT64'}"]
        types += [f"{name} FLOAT64" for name in names]
        listed = self._tuples(keys, columns)
        return f"SELECT * FROM UNNEST(ARRAY<STRUCT<{', '.join(types)}>>[\n{listed}])"


class Snowflake(Engine):
    dialect, title, readers = "snowflake", "Snowflake", readers.SNOWFLAKE
    overflow_raises = True
    most_bytes = 1_000_000  # the size that Snowflake recommends for a query
    longest_name = 255
    ignores_case, capitalises = False, True

    def decimal(self, value: float) -> str:
        """Even with an exponent, a literal can be a fixed-point NUMBER of at most 37 places."""
        return f"'{float(value)!r}'::DOUBLE"


def _is_subnormal(value: float) -> bool:
    return 0 < abs(value) < float_info.min


class SqlServer(Engine):
    dialect, title, readers = "tsql", "SQL Server", readers.TSQL
    functions: ClassVar = Engine.functions | {"log": "LOG"}
    unwrapped = "SUBSTRING({x}, 2, LEN({x}) - 2)"
    overflow_raises = True
    has_infinity = has_nan = stages_hold_booleans = False
    most_columns = 4_096
    # A batch may be far longer, but the planner can run out of resources on a long list of VALUES.
    most_bytes = 1_000_000
    longest_name = 128

    def decimal(self, value: float) -> str:
        """A FLOAT cannot be subnormal."""
        return super().decimal(0.0 if _is_subnormal(value) else value)

    def text(self, value: str) -> Sql:
        encoded(value)
        # A backslash before a line break would continue the line, and both would be lost.
        pieces = re.split(r"(?<=\\)(?=[\r\n])", value.replace("'", "''"))
        return verbatim(" + ".join(f"N'{piece}'" for piece in pieces))

    def key(self, value: str | float) -> Sql:
        return super().key(value + readers.TSQL_END_OF_TEXT if isinstance(value, str) else value)

    def rows(self, keys: list[Any], columns: list[Column]) -> str:
        # No column can hold a subnormal key, and as 0 it would be in the table twice.
        kept = [at for at, x in enumerate(keys) if isinstance(x, str) or not _is_subnormal(x)]
        return super().rows([keys[at] for at in kept], [[x[at] for at in kept] for x in columns])

    def boolean(self, value: bool) -> Sql:
        return verbatim(f"CAST({int(value)} AS BIT)")

    def largest(self, values: list[Sql]) -> Sql:
        """GREATEST came only with SQL Server 2022."""
        listed = ", ".join(f"({self.write(value)})" for value in values)
        return verbatim(f"(SELECT MAX(v) FROM (VALUES {listed}) AS _lk_values(v))")


_KINDS = (Postgres, Sqlite, DuckDb, Spark, MySql, BigQuery, Snowflake, SqlServer)
ENGINES: dict[str, Engine] = {kind.dialect: kind() for kind in _KINDS}
ENGINES |= {"postgresql": ENGINES["postgres"], "mariadb": ENGINES["mysql"]}
