"""Read the arguments of `fit` as chunks of observations."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from logitkit.errors import DataError
from logitkit.fitting.features import matrix_names
from logitkit.fitting.observations import Observations, gather, wanted_columns
from logitkit.fitting.options import PER_ROW, Options, column_names
from logitkit.formula import Formula, parse
from logitkit.io.lazy import Scan, is_dask
from logitkit.io.options import Wanted
from logitkit.sources.chunks import Chunks, Piece
from logitkit.sources.on_dask import DaskChunks, current_client, task
from logitkit.streaming.files import file_chunks
from logitkit.streaming.partitions import is_frame, narrowed, partitions


@dataclass(frozen=True)
class Inputs:
    chunks: Chunks  # of `Observations`, which may have no rows left
    formula: Formula | None
    columns: list[str] | None  # that the encoder chooses from; None if there is to be none
    options: Options  # without any values per row, so that it can be sent to workers
    from_files: bool
    may_respell: bool  # whether the response is a column of files, whose spelling is still open


def read_inputs(
    first: Any, second: Any, options: Options, labels: list[str] | None = None
) -> Inputs:
    """`labels` are the spellings that the response's labels in files are to be given."""
    if second is None:
        raise DataError('Pass a formula and a table, as in fit("y ~ a + b", data), or fit(X, y).')
    formula = parse(first) if isinstance(first, str) else None
    data = second if formula else first
    label = second if not formula and isinstance(second, str) else None
    named = (*options.named_columns(), *([] if label is None else [label]))
    wanted = Wanted(named, True, response=label, text=options.label_columns())
    wanted = wanted_columns(formula, options) if formula else wanted

    if labels and wanted.response:
        wanted = replace(wanted, levels={wanted.response: labels})
    # What is given by value rather than by name must be cut up as the data is.
    per_row = {
        option: given
        for option in PER_ROW
        if (given := getattr(options, option)) is not None and not column_names(given)
    }
    placeholders: dict[str, Any] = dict.fromkeys(per_row, ())
    options = replace(options, **placeholders)
    if not formula and label is None:
        per_row["y"] = second

    columns: list[str] | None
    if isinstance(data, Scan):
        for name in per_row:
            raise DataError(f"With lk.scan, `{name}` must be the name of a column in the files.")
        frames, columns = file_chunks(data, wanted)
        chunks = frames.map(_alone)
    else:
        data, columns = _dask_columns(data, wanted, options, has_formula=formula is not None)
        chunks = _dask_chunks(data, per_row)
    if columns is not None and not formula:
        columns = [name for name in columns if name not in named]
    observe = partial(_observe, formula.text if formula else None, label, options)
    from_files = isinstance(data, Scan)
    may_respell = from_files and wanted.response is not None and not labels
    return Inputs(chunks.map(observe), formula, columns, options, from_files, may_respell)


def _dask_columns(
    data: Any, wanted: Wanted, options: Options, has_formula: bool
) -> tuple[Any, list[str] | None]:
    if not is_dask(data):
        raise DataError(
            "X is in memory, but y is not. Call .compute() on y, or make X a Dask collection too."
        )
    if is_frame(data):
        return narrowed(data, wanted)
    if has_formula or wanted.columns:
        raise DataError(
            "Only a Dask data frame has named columns. With an array, call fit(X, y) and give "
            "`weights` and the like as arrays."
        )
    width = data.shape[1] if data.ndim == 2 else 1
    return data, matrix_names(width) if options.missing == "impute" else None


def _dask_chunks(data: Any, per_row: dict[str, Any]) -> Chunks:
    aligned = partitions(data, {f"`{name}`": values for name, values in per_row.items()})
    parts = [
        task(partial(_partition, place, tuple(per_row)), inputs)
        for place, inputs in enumerate(aligned)
    ]
    return DaskChunks(parts, client=current_client())


def _alone(frame: Any) -> tuple[Any, dict[str, Any]]:
    return frame, {}


def _partition(place: int, names: tuple[str, ...], inputs: tuple[Any, ...]) -> list[Piece]:
    if not any(part.shape[0] for part in inputs):
        return []
    rows, *values = inputs
    return [Piece((rows, dict(zip(names, values, strict=True))), f"partition {place}", place, 0)]


def _observe(
    formula: str | None, label: str | None, options: Options, chunk: tuple[Any, dict[str, Any]]
) -> Observations:
    rows, per_row = chunk
    options = replace(options, **{name: per_row[name] for name in PER_ROW if name in per_row})
    if formula is not None:
        return gather(formula, rows, options)
    return gather(rows, per_row.get("y", label), options)
