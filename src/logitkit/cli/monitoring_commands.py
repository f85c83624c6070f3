"""The commands that watch a saved model on new rows: `stability`, `report` and `recalibrate`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import logitkit as lk
from logitkit.cli.flags import (
    Data,
    FileFlags,
    Given,
    ScaleFlags,
    flag,
    refuse_overwriting,
    with_groups,
)
from logitkit.cli.model_commands import By, ModelFile, Unseen, column_flag
from logitkit.cli.output import print_table
from logitkit.cli.paper_flags import Paper, PaperFlags
from logitkit.errors import DataError
from logitkit.tables.request import ReadOptions

OptionalData = Annotated[str | None, typer.Argument(metavar="[DATA]", help="A table of new rows.")]
Response = Annotated[str | None, column_flag("observed classes")]
Weights = Annotated[str | None, column_flag("weights")]
Trials = Annotated[str | None, column_flag("group sizes")]
Offset = Annotated[str | None, column_flag("the offset")]


def read_rows(model: lk.Model, data: str | None, reading: Given, **named: Any) -> tuple[Any, Any]:
    """Return the rows of a file, and their labels or the name of their column."""
    from logitkit.evaluation.rows import Request, read_once
    from logitkit.tables.read import is_libsvm, read_libsvm

    predictor = model._fitted.predictor
    if data is not None and is_libsvm(data):
        return read_libsvm(data, predictor.coef.shape[1] - predictor.intercept)
    request = Request(data, read=ReadOptions(**reading), **named)
    return read_once(model._fitted, request, outcomes="y" in named), named.get("y")


@with_groups
def stability(
    model_file: ModelFile,
    data: Data,
    *,
    against: Annotated[
        str | None, flag("Rows to compare with, if not the training rows.", metavar="FILE")
    ] = None,
    detail: Annotated[bool, flag("Give each bin's shares.", "--detail")] = False,
    as_csv: Annotated[bool, flag("Print the table as CSV.", "--csv")] = False,
    unseen: Unseen = "missing",
    weights: Weights = None,
    trials: Trials = None,
    offset: Offset = None,
    reading: FileFlags,
) -> None:
    """Measure how far the score and each variable have drifted from the training rows (PSI)."""
    model, named = lk.load(model_file), {"weights": weights, "trials": trials, "offset": offset}
    new, old = (read_rows(model, one, reading, **named)[0] for one in (data, against))
    print_table(model.stability(new, against=old, detail=detail, unseen=unseen, **named), as_csv)


@with_groups
def report(
    model_file: ModelFile,
    data: OptionalData = None,
    *,
    output: Annotated[Path, flag("The HTML file to write.", "--output", "-o")],
    odds_ratios: Annotated[Path | None, flag("Also write odds ratios here, as `fit` does.")] = None,
    by: By = None,
    unseen: Unseen = "missing",
    response: Response = None,
    writing: PaperFlags,
    scale: ScaleFlags,
    reading: FileFlags,
) -> None:
    """Write a report on a model: with DATA, also its drift and, given outcomes, its performance."""
    refuse_overwriting(output, model_file, *filter(None, [data]))
    refuse_overwriting(odds_ratios, model_file, *filter(None, [data]))
    if odds_ratios and odds_ratios.resolve() == output.resolve():
        raise DataError(f"Two outputs both name {str(output)!r}. Give each its own file.")
    paper, model = Paper(writing, odds_ratios, output), lk.load(model_file)
    card = model.scorecard(**scale) if scale else None
    paper.write_table(model)
    paper.write_report(
        model,
        *read_rows(model, data, reading, y=response, by=by),
        by=by,
        unseen=unseen,
        scorecard=card,
    )
    print(f"Wrote {output}.", file=sys.stderr)


@with_groups
def recalibrate(
    model_file: ModelFile,
    data: OptionalData = None,
    *,
    output: Annotated[Path, flag("Save the new model here.", "--output", "-o")],
    event_rate: Annotated[float | None, flag("Such as 0.03; by default, that of DATA.")] = None,
    oversampled: Annotated[bool, flag("The training rows were drawn by their class.")] = False,
    unseen: Unseen = "error",
    response: Response = None,
    weights: Weights = None,
    trials: Trials = None,
    offset: Offset = None,
    reading: FileFlags,
) -> None:
    """Move a binary model's intercept to another event rate."""
    refuse_overwriting(output, model_file, *filter(None, [data]))
    model, named = lk.load(model_file), {"weights": weights, "trials": trials, "offset": offset}
    rows, y = read_rows(model, data, reading, y=response, **named)
    y = y if event_rate is None else response  # a LIBSVM file always has labels
    moved = model.recalibrate(
        rows, y, event_rate=event_rate, oversampled=oversampled, unseen=unseen, **named
    )
    moved.save(output)
    print(moved._fitted.facts.notes[-1], file=sys.stderr)
