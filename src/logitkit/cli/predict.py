"""`logitkit predict`."""

import glob
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import logitkit as lk
from logitkit.cli.flags import Data, FileFlags, ModelFile, Unseen, refuse_overwriting, with_groups
from logitkit.text import plural

if TYPE_CHECKING:
    from logitkit.tables.options import ColumnRequest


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

    from logitkit.tables.libsvm import is_libsvm, read_libsvm
    from logitkit.tables.scored import write_scored
    from logitkit.tables.writers import write_frame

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
    from logitkit.tables.folders import folder_text, folder_values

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
