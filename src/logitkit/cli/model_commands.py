"""The commands that use a saved model: `predict`, `evaluate` and `export`."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import logitkit as lk
from logitkit.cli.flags import (
    Costs,
    Data,
    File,
    FileFlags,
    Given,
    Random,
    check_outputs,
    flag,
    parse_costs,
    with_groups,
)
from logitkit.cli.governance import Approve, Reference, show_result
from logitkit.cli.output import plain, print_table
from logitkit.cli.paper import read_labels
from logitkit.cli.scoring import print_agreement, scored_columns, scoring_strata, table_sources
from logitkit.errors import DataError
from logitkit.tables.atomic import replacing
from logitkit.tables.request import ReadOptions
from logitkit.text import plural, printable

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file saved by `fit -o`.")]
Threshold = Annotated[float | None, flag("The probability from which the event is predicted.")]
Dialect = Literal[
    "postgres",
    "postgresql",
    "sqlite",
    "duckdb",
    "spark",
    "mysql",
    "mariadb",
    "bigquery",
    "snowflake",
    "tsql",
]
Coefficients = Annotated[
    File, flag("For SQL, a Parquet or CSV file for large categories, to load as a table.")
]
_UNSEEN = flag("What to do with a level not seen at fitting.")
Unseen = Annotated[Literal["error", "missing", "baseline", "average"], _UNSEEN]
By = Annotated[list[str] | None, flag("A column of segments. Repeatable.", metavar="COLUMN")]
Labels = Annotated[
    list[str] | None, flag("A name for a reader, as 'trt=Treatment'. Repeatable.", "--label")
]


def _column(what: str) -> Any:
    return flag(f"The column of {what}, if not as at fitting.", metavar="COLUMN")


Response = Annotated[str | None, _column("observed classes")]
Weights = Annotated[str | None, _column("weights")]
Trials = Annotated[str | None, _column("group sizes")]
Offset = Annotated[str | None, _column("the offset")]


def _load(model_file: Path, random: str | None) -> "lk.Model":
    return lk.load(model_file).with_random(random) if random else lk.load(model_file)


@with_groups
def predict(
    model_file: ModelFile,
    data: Data,
    *,
    output: Annotated[
        File, flag("The file to write: .csv, .xlsx or .parquet.", "--output", "-o")
    ] = None,
    threshold: Threshold = None,
    unseen: Unseen = "error",
    offset: Offset = None,
    random: Random = None,
    reading: FileFlags,
) -> None:
    """Copy a table, adding each row's probability and predicted class.

    DATA may also be a folder or a quoted pattern, whose files are written as one table.
    """
    check_outputs([output], model_file, data)
    model = _load(model_file, random)
    predictor = model._fitted.predictor

    if predictor.family.is_stratified:
        given = ReadOptions(**reading), threshold, offset, unseen
        with scoring_strata(model._fitted, data, *given) as (table, added):
            return score_table(model, table, output, added, offset, reading)

    def score(rows: Any) -> Any:
        probabilities = model.predict_proba(rows, offset=offset, unseen=unseen)
        return scored_columns(predictor, probabilities, predictor.labels(probabilities, threshold))

    score_table(model, data, output, score, offset, reading)
    if output and predictor.family.has_threshold:
        from logitkit.display.names import Names

        event = Names(model._fitted).event
        print(printable(f"The probability is that of {event}."), file=sys.stderr)


def score_table(
    model: "lk.Model",
    data: str,
    output: File,
    added: Callable[[Any], Any],
    offset: str | None,
    reading: Given,
) -> None:
    """Copy the rows of `data`, with the columns that `added` gives each chunk of them."""
    from logitkit.tables.read import is_libsvm, read_libsvm
    from logitkit.tables.writers import write_frame, write_scored

    predictor, written, unscored = model._fitted.predictor, 0, 0

    def score(rows: Any) -> Any:
        nonlocal written, unscored
        table = added(rows)
        written += len(table)
        unscored += int(table.iloc[:, 0].isna().sum())
        return table

    if is_libsvm(data):
        features, _ = read_libsvm(data, predictor.coef.shape[1] - predictor.intercept)
        write_frame(score(features), output)
    else:
        wanted, options = predictor.column_request(offset), ReadOptions(**reading)
        sources, constants = table_sources(data, wanted, options)
        check_outputs([output], *sources)
        write_scored(sources, output, wanted, score, options, constants)
    if output:
        print(f"Wrote {plural(written, 'row')} to {printable(str(output))}.", file=sys.stderr)
    if unscored:
        rows = plural(unscored, "row")
        print(f"Note: left {rows} blank, for a missing or unusable value.", file=sys.stderr)


@with_groups
def evaluate(
    model_file: ModelFile,
    data: Data,
    *,
    as_json: Annotated[bool, flag("Print the results as one JSON object.", "--json")] = False,
    by: By = None,
    approve: Approve = None,
    reference: Reference = None,
    bands: Annotated[bool, flag("Give the score bands instead.", "--bands")] = False,
    as_csv: Annotated[bool, flag("With --by or --bands, print CSV.", "--csv")] = False,
    costs: Costs = None,
    threshold: Threshold = None,
    unseen: Unseen = "error",
    response: Response = None,
    weights: Weights = None,
    trials: Trials = None,
    offset: Offset = None,
    cluster: Annotated[str | None, _column("clusters, for the intervals")] = None,
    independent: Annotated[
        Literal["rows", "individuals"] | None,
        flag("For the intervals: what was sampled independently, if not as at fitting."),
    ] = None,
    random: Random = None,
    reading: FileFlags,
) -> None:
    """Measure a model's predictions on a table that holds the observed classes."""
    from logitkit.display.approvals import Approvals
    from logitkit.display.evaluation_text import PrintedEvaluation, notes
    from logitkit.evaluation.approvals import by_prediction
    from logitkit.evaluation.measures import further_measures, measures, sampling_errors
    from logitkit.evaluation.monitoring import by_segment
    from logitkit.evaluation.rows import Request, model_rows
    from logitkit.tables.read import is_libsvm, read_libsvm

    if (by and bands) or (as_csv and (as_json or not (by or bands))):
        raise DataError("Give at most one of --by and --bands, and --csv only for their tables.")
    fitted = _load(model_file, random)._fitted
    predictor = fitted.predictor
    width = predictor.coef.shape[1] - predictor.intercept
    table, y = read_libsvm(data, width) if is_libsvm(data) else (data, response)
    request = Request(table, y, weights, trials, offset, unseen, ReadOptions(**reading), cluster)
    request = replace(request, by=by, independent=independent)
    matrix = parse_costs(costs)
    if approve or reference:
        shown = by_prediction(fitted, request, approve, reference, threshold, matrix)
        if as_json:
            return _print_records(shown)
        return show_result(Approvals.of_model(shown, fitted), as_csv)
    if fitted.family.why_no_classifier and not bands:
        return print_agreement(fitted, request, threshold, matrix, as_json, as_csv)
    rows = model_rows(fitted, request, "--bands" if bands else "Evaluating")
    result = PrintedEvaluation(predictor, rows, threshold, matrix)
    if by or bands:
        shown = by_segment(predictor, rows, threshold, matrix) if by else result.bands
        return _print_records(shown) if as_json else print_table(shown, as_csv)
    if not as_json:
        return print(result)
    content = measures(result) | further_measures(result) | sampling_errors(result)
    content |= {name: getattr(result, name) for name in ("nobs", "dropped", "classes", "threshold")}
    content |= {"confusion": result.confusion.to_numpy().tolist(), "notes": notes(result)}
    print(json.dumps(plain(content), indent=2))


def _print_records(table: Any) -> None:
    flat = table.reset_index()
    print(flat.to_json(orient="records", indent=2, double_precision=15, date_format="iso"))


def export(
    model_file: ModelFile,
    *,
    to: Annotated[Literal["sql", "onnx", "calculator"], flag("What to write.")],
    output: Annotated[File, flag("The file to write.", "--output", "-o")] = None,
    unseen: Annotated[Literal["missing", "baseline", "average"], _UNSEEN] = "missing",
    offset: Offset = None,
    table: Annotated[str | None, flag("For SQL, the table to score; data by default.")] = None,
    dialect: Annotated[Dialect | None, flag("For SQL, the database; postgres by default.")] = None,
    threshold: Threshold = None,
    prefix: Annotated[str | None, flag("For SQL, text before the added columns' names.")] = None,
    coefficients: Coefficients = None,
    title: Annotated[str | None, flag("For a calculator, its title.")] = None,
    labels: Labels = None,
    random: Random = None,
) -> None:
    """Write a model as a SQL query, an ONNX file or a web page, to score rows without Python.

    By default SQL is printed, and the others go beside the model.
    """
    for_sql = {
        "table": table,
        "dialect": dialect,
        "threshold": threshold,
        "prefix": prefix,
        "coefficients": coefficients,
    }
    given: dict[str, Any] = {name: value for name, value in for_sql.items() if value is not None}
    if to != "sql" and given:
        raise DataError(f"--{next(iter(given))} is only for --to sql. Leave it out.")
    if to != "calculator" and (title or labels):
        raise DataError("--title and --label are only for --to calculator.")
    model = _load(model_file, random)
    if to == "calculator":
        check_outputs([output := output or model_file.with_suffix(".html")], model_file)
        model.calculator(output, title=title, labels=read_labels(labels), offset=offset)
        return print(f"Wrote {output}.", file=sys.stderr)
    if to == "onnx":
        check_outputs([output := output or model_file.with_suffix(".onnx")], model_file)
        model.to_onnx(output, offset=offset, unseen=unseen)
        return print(f"Wrote {output}.", file=sys.stderr)

    check_outputs([output, coefficients], model_file)
    query = model.to_sql(given.pop("table", "data"), offset=offset, unseen=unseen, **given)
    write_sql(query, output)


def write_sql(query: str, output: File) -> None:
    # As bytes, since a level must not be respelled for the terminal, nor its line breaks changed.
    content = f"{query}\n".encode()
    if output is None:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    else:
        with replacing(output, "export") as scratch:
            scratch.write_bytes(content)
