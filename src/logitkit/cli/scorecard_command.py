"""The command `scorecard`."""

import sys
from typing import Annotated, Any

import logitkit as lk
from logitkit.cli.flags import File, FileFlags, ScaleFlags, flag, refuse_overwriting, with_groups
from logitkit.cli.model_commands import Dialect, ModelFile, Unseen, score_table, write_sql
from logitkit.cli.monitoring_commands import OptionalData, read_rows
from logitkit.errors import DataError
from logitkit.lazy import pd
from logitkit.text import printable

_OUTPUT = (
    "The file to write. The card: .xlsx, .docx, .md, .tex, .html or .csv. Scored DATA: .csv, "
    ".parquet or .xlsx."
)


@with_groups
def scorecard(
    model_file: ModelFile,
    data: OptionalData = None,
    *,
    output: Annotated[File, flag(_OUTPUT, "--output", "-o")] = None,
    sql: Annotated[Dialect | None, flag("Write a query for this database.")] = None,
    table: Annotated[str | None, flag("For SQL, the table to score; data by default.")] = None,
    prefix: Annotated[str | None, flag("For SQL, text before the added columns' names.")] = None,
    reasons: Annotated[int, flag("How many reason codes to give.", min=0)] = 3,
    rounded: Annotated[bool, flag("Use whole points.", "--rounded")] = False,
    unseen: Unseen = "missing",
    scale: ScaleFlags,
    reading: FileFlags,
) -> None:
    """Print a binary model as points or, with DATA, add each row's score and reason codes."""
    if sql and data:
        raise DataError("A query scores a table of the database. Leave out DATA, and give --table.")
    if not sql and (table or prefix or (output and output.suffix.lower() == ".sql")):
        raise DataError("For a query, name the database with --sql, such as --sql duckdb.")
    refuse_overwriting(output, model_file, *filter(None, [data]))
    model = lk.load(model_file)
    card, how = model.scorecard(**scale), dict[str, Any](rounded=rounded, unseen=unseen)

    def score(rows: Any) -> Any:
        if reasons:
            return card.reasons(rows, reasons, **how).pipe(_as_text)
        return pd.DataFrame({"score": card.score(rows, **how)})

    if sql:
        query = card.to_sql(table or "data", sql, reasons=reasons, prefix=prefix or "", **how)
        write_sql(query, output)
    elif data and not (output and output.suffix.lower() == ".xlsx"):
        score_table(model, data, output, score, None, reading)
    elif output:
        card.save(output, data and read_rows(model, data, reading)[0], reasons=reasons, **how)
    else:
        shown = card.table.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
        with pd.option_context("display.max_rows", None, "display.precision", 4):
            return print(shown)
    if rounded:
        print(f"Note: {card.table.attrs['notes'][1]}", file=sys.stderr)
    return None


def _as_text(reasons: Any) -> Any:
    """A chunk in which a column has no reason at all must still give text."""
    return reasons.astype(dict.fromkeys(reasons.columns[1:], "string"))
