"""`logitkit evaluate`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

import logitkit as lk
from logitkit.cli.flags import Data, FileFlags, ModelFile, Unseen, with_groups
from logitkit.cli.output import plain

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
    from logitkit.evaluation import decisions
    from logitkit.evaluation.rows import Request, model_rows
    from logitkit.tables.libsvm import is_libsvm, read_libsvm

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
    from logitkit.evaluation.printing import measures, notes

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
