"""The commands that use a saved model: `predict`, `evaluate` and `export`."""

import glob
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import logitkit as lk
from logitkit.cli.flags import (
    Data,
    FileFlags,
    ModelFile,
    Unseen,
    flag,
    refuse_overwriting,
    with_groups,
)
from logitkit.cli.output import plain
from logitkit.errors import DataError
from logitkit.text import plural

if TYPE_CHECKING:
    from logitkit.tables.request import ColumnRequest


@with_groups
def predict(
    model_file: ModelFile,
    data: Data,
    *,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A CSV or Parquet file to write.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(help="The probability from which the event is predicted.")
    ] = None,
    unseen: Unseen = "error",
    offset: Annotated[
        str | None, typer.Option(help="The offset's column, if not as at fitting.")
    ] = None,
    file_flags: FileFlags,
) -> None:
    """Copy a table, adding each row's probability and predicted class.

    DATA may also be a folder or a quoted pattern, whose files are written as one table.
    """
    import pandas as pd

    from logitkit.tables.read import is_libsvm, read_libsvm
    from logitkit.tables.writers import write_frame, write_scored

    refuse_overwriting(output, model_file)
    model = lk.load(model_file)
    predictor, unscored = model._fitted.predictor, 0

    def score(rows: Any) -> pd.DataFrame:
        nonlocal unscored
        if not model._fitted.family.has_probabilities:
            table = pd.DataFrame(
                {"score": model.decision_function(rows, offset=offset, unseen=unseen)}
            )
        else:
            probabilities = model.predict_proba(rows, offset=offset, unseen=unseen)
            table = predictor.probability_table(probabilities)
            labels = pd.Index(predictor.labels(probabilities, threshold), dtype=object)
            # Looking each label up again keeps 1 from being written as 1.0 beside a missing one.
            table["prediction"] = pd.Series([*model.classes, None], dtype=object).to_numpy()[
                pd.Index(model.classes, dtype=object).get_indexer(labels)
            ]
        unscored += int(table.iloc[:, 0].isna().sum())
        return table

    if is_libsvm(data):
        write_frame(
            score(read_libsvm(data, predictor.coef.shape[1] - predictor.intercept)[0]), output
        )
    else:
        sources: Sequence[str] = [data]
        if os.path.isdir(data) or (glob.escape(data) != data and not os.path.exists(data)):
            sources = lk.scan(data)._paths
            refuse_overwriting(output, *sources)
        wanted, options = predictor.column_request(offset), file_flags.options()
        constants = _folder_columns(data, sources, wanted, options.text)
        write_scored(sources, output, wanted, score, options, constants)
    if unscored:
        print(
            f"Note: left {plural(unscored, 'row')} blank, for a missing or unusable value.",
            file=sys.stderr,
        )


def _folder_columns(
    data: str, sources: Sequence[str], wanted: "ColumnRequest", text: Sequence[str]
) -> list[dict[str, tuple[str | None, object]]]:
    """Read folders such as ``year=2024/``: those below `data`, and any that the model needs."""
    from logitkit.tables.scan import folder_text, folder_values

    if data == "-":
        return []
    paths = list(map(os.path.abspath, sources))
    fixed = folder_text(os.path.join(os.path.abspath(data), "file"))
    names = [
        name
        for name, word in folder_text(paths[0]).items()
        if name in wanted.columns or fixed.get(name, "") != word
    ]
    labels = [name for name, levels in wanted.levels.items() if isinstance(levels[0], str)]
    return [
        {name: (folder_text(path)[name], value) for name, value in values.items()}
        for path, values in zip(paths, folder_values(paths, names, [*text, *labels]), strict=True)
    ]


if TYPE_CHECKING:
    from logitkit.evaluation.metrics import Evaluation


def _column(what: str) -> Any:
    return typer.Option(help=f"The column of {what}, if not as at fitting.", metavar="COLUMN")


@with_groups
def evaluate(
    model_file: ModelFile,
    data: Data,
    *,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the results as one JSON object.")
    ] = False,
    threshold: Annotated[
        float | None, typer.Option(help="The probability from which the event is predicted.")
    ] = None,
    unseen: Unseen = "error",
    response: Annotated[str | None, _column("observed classes")] = None,
    weights: Annotated[str | None, _column("weights")] = None,
    trials: Annotated[str | None, _column("group sizes")] = None,
    offset: Annotated[str | None, _column("the offset")] = None,
    file_flags: FileFlags,
) -> None:
    """Measure a model's predictions on a table that holds the observed classes."""
    from logitkit.display import evaluation_text as decisions
    from logitkit.evaluation.rows import Request, model_rows
    from logitkit.tables.read import is_libsvm, read_libsvm

    fitted = lk.load(model_file)._fitted
    predictor = fitted.predictor
    if is_libsvm(data):
        given = read_libsvm(data, predictor.coef.shape[1] - predictor.intercept)
        request = Request(*given, weights, trials, offset, unseen)
    else:
        request = Request(data, response, weights, trials, offset, unseen, file_flags.options())
    result = decisions.evaluate(predictor, model_rows(fitted, request, "Evaluating"), threshold)
    print(_as_json(result) if as_json else result)


def _as_json(result: "Evaluation") -> str:
    from logitkit.display.evaluation_text import notes
    from logitkit.evaluation.metrics import measures

    content = measures(result) | {
        "auc_se": result.auc_se,
        "auc_ci": [plain(end) for end in result.auc_ci],
        "nobs": result.nobs,
        "dropped": result.dropped,
        "classes": result.classes,
        "threshold": result.threshold,
        "confusion": result.confusion.to_numpy().tolist(),
        "notes": notes(result),
    }
    return json.dumps(plain(content), indent=2)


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
