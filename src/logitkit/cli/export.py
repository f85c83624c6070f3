"""`logitkit export`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import logitkit as lk
from logitkit.cli.flags import ModelFile, flag, refuse_overwriting
from logitkit.errors import DataError

SQL = "For SQL"


def export(
    model_file: ModelFile,
    *,
    to: Annotated[Literal["sql", "onnx"], typer.Option(help="What to write.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="The file to write. By default SQL is printed, and ONNX goes beside the model.",
        ),
    ] = None,
    unseen: Annotated[
        Literal["missing", "baseline"],
        typer.Option(help="How to score a level not seen at fitting."),
    ] = "missing",
    offset: Annotated[
        str | None, typer.Option(help="The offset's column, if not as at fitting.")
    ] = None,
    table: Annotated[str | None, flag(SQL, "The table to score; data by default.")] = None,
    dialect: Annotated[
        Literal["postgres", "postgresql", "sqlite", "duckdb"] | None,
        flag(SQL, "The database; postgres by default."),
    ] = None,
    threshold: Annotated[
        float | None, flag(SQL, "The probability from which the event is predicted.")
    ] = None,
    prefix: Annotated[str | None, flag(SQL, "Text before the added columns' names.")] = None,
) -> None:
    """Write a model as a SQL query or an ONNX file, to score rows without Python."""
    from logitkit.tables.atomic import replacing

    if to == "onnx":
        for_sql = {"table": table, "dialect": dialect, "threshold": threshold, "prefix": prefix}
        if given := [name for name, value in for_sql.items() if value is not None]:
            raise DataError(f"--{given[0]} is only for --to sql. Leave it out.")
        model, output = lk.load(model_file), output or model_file.with_suffix(".onnx")
        refuse_overwriting(output, model_file)
        model.to_onnx(output, offset=offset, unseen=unseen)
        print(f"Wrote {output}.", file=sys.stderr)
        return

    refuse_overwriting(output, model_file)
    query = lk.load(model_file).to_sql(
        "data" if table is None else table,
        dialect or "postgres",
        threshold=threshold,
        offset=offset,
        unseen=unseen,
        prefix=prefix or "",
    )
    # As bytes, since a level must not be respelled for the terminal, nor its line breaks changed.
    content = f"{query}\n".encode()
    if output is None:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    else:
        with replacing(output) as scratch:
            scratch.write_bytes(content)
