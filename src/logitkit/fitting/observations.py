"""The rows that count, as the user gave them: predictors, response, and the per-row options."""

import os
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.alignment import index_of, require_aligned
from logitkit.arrays import Array, Floats, Integers, Mask
from logitkit.design.build import SMALL_ENTRIES
from logitkit.errors import DataError
from logitkit.fitting.features import (
    Features,
    as_matrix,
    as_numbers,
    incomplete_rows,
    is_table,
    matrix_names,
    per_row,
    take_rows,
)
from logitkit.fitting.options import PER_ROW, Options, column_names
from logitkit.formula import Formula, parse
from logitkit.io.options import ReadOptions, Wanted
from logitkit.io.tables import as_frame
from logitkit.text import plural, preview

# How the reason for dropping incomplete rows starts. The names of their columns follow.
MISSING = "missing "


@dataclass(frozen=True)
class Observations:
    features: Features
    formula: Formula | None
    response: Any  # a NumPy or pandas array of labels, or of event counts with `trials`
    response_name: str
    weights: Floats | None = None
    offset: Floats | None = None
    trials: Floats | None = None
    strata: Any = None
    cluster: Any = None
    # Where these rows were in the user's table; None if none were left out.
    positions: Integers | None = None
    dropped: dict[str, int] = field(default_factory=dict)  # reason: number of rows
    from_array: bool = False
    # A large matrix is not searched for NaN unless a pass over it meets one.
    is_checked: bool = True
    # The pandas index of the user's rows, before any were dropped, for later inputs to match.
    index: Any = None
    imputed: list[str] = field(default_factory=list)  # the predictors whose gaps are to be filled
    is_borrowed: bool = True  # whether any array may still be the user's own

    @property
    def rows(self) -> int:
        return len(self.response)

    def frequencies(self) -> Floats | None:
        """How many individuals each row stands for; None if each stands for one."""
        if self.weights is None or self.trials is None:
            return self.trials if self.weights is None else self.weights
        return self.weights * self.trials

    def counts(self) -> Floats:
        return np.ones(self.rows) if (counts := self.frequencies()) is None else counts

    def take(self, rows: Integers) -> "Observations":
        taken: dict[str, Any] = {
            name: values[rows] for name in PER_ROW if (values := getattr(self, name)) is not None
        }
        positions = rows if self.positions is None else self.positions[rows]
        features, response = take_rows(self.features, rows), self.response[rows]
        taken |= {"features": features, "response": response, "positions": positions}
        return replace(self, is_borrowed=False, **taken)

    def copy(self) -> "Observations":
        """Return rows that the user's later changes cannot reach."""
        copies: dict[str, Any] = {
            name: values.copy("K") if isinstance(values, np.ndarray) else values.copy()
            for name in ("features", "response", *PER_ROW)
            if hasattr(values := getattr(self, name), "copy")
        }
        return replace(self, is_borrowed="features" not in copies, **copies)

    def checksum(self, whole_matrix: bool) -> int:
        """Cover every value, but of a matrix only a few rows unless `whole_matrix` is set."""
        features, arrays = self.features, [getattr(self, name) for name in ("response", *PER_ROW)]
        if isinstance(features, pd.DataFrame):
            arrays += [column.array for _, column in features.items()]
        elif isinstance(features, np.ndarray):
            arrays.append(features if whole_matrix else features[:: self.rows // 256 + 1])
        elif hasattr(features, "indptr"):
            step = 1 if whole_matrix else features.nnz // 4096 + 1
            arrays += [features.data[::step], features.indices[::step], features.indptr]
        return hash(tuple(_checksum(values) for values in arrays if values is not None))


def _checksum(values: Any) -> int:
    """Sum words by their position modulo a prime, which is as quick as reading them."""
    if isinstance(values, pd.arrays.ArrowExtensionArray):
        return id(values.__arrow_array__())  # immutable, so an edit replaces it
    if isinstance(values, pd.Categorical):
        values = values.codes
    array: Array = np.asarray(values).ravel("K")
    if array.dtype == object:
        return hash(pd.util.hash_array(array).tobytes())
    octets, period = array.view(np.uint8), 8 * 4099
    whole = len(octets) // period * period
    sums = octets[:whole].view(np.uint64).reshape(-1, period // 8).sum(axis=0)
    return zlib.crc32(octets[whole:].data, zlib.crc32(sums.data))


def gather(
    first: Any,
    second: Any,
    options: Options,
    *,
    check: bool = True,
    read: ReadOptions | None = None,
) -> Observations:
    """Read the two leading arguments of `fit`, and drop the rows that do not count."""
    if second is None:
        raise DataError('Pass a formula and a table, as in fit("y ~ a + b", data), or fit(X, y).')
    named = options.named_columns()
    frame: pd.DataFrame | None
    if isinstance(first, str):
        formula = parse(first)
        frame = as_frame(second, wanted_columns(formula, options), read)
        return from_table(formula, frame, options)
    if is_table(first) and not isinstance(first, pd.Series):
        label = second if isinstance(second, str) else None
        named += () if label is None else (label,)
        frame = as_frame(
            first, Wanted(named, True, response=label, text=options.label_columns()), read
        )
        features: Features = frame.drop(columns=list(named)) if named else frame.copy(deep=False)
        given, from_array = second if label is None else frame[label], False
    else:
        if named or isinstance(second, str | os.PathLike):
            raise DataError(
                f"X has no column names, so {(*named, second)[0]!r} cannot be looked up. "
                "Pass the values."
            )
        frame, given, features, from_array = None, second, as_matrix(first), True
        if features.ndim == 1:
            features = features[:, None]
    name = getattr(given, "name", None)
    name = name if isinstance(name, str) and name else "y"
    rows = features.shape[0]
    index = _common_index({"X": first if frame is None else frame, "y": given}, options)
    observations = Observations(
        features,
        None,
        per_row(f"The response {name!r}", given, rows),
        name,
        **_per_row_options(options, frame, rows),
        from_array=from_array,
        index=index,
    )
    if not from_array:
        return _complete(observations, options, _missing_in(features, list(features.columns)))
    if options.missing == "impute":
        frame = _named_frame(features)
        missing = _missing_in(frame, list(frame.columns))
        return _complete(replace(observations, features=frame), options, missing)
    if not check and features.size > SMALL_ENTRIES:
        return _complete(replace(observations, is_checked=False), options, {})
    mask = incomplete_rows(features)
    return _complete(observations, options, {} if mask is None else {"X": mask})


def wanted_columns(formula: Formula, options: Options) -> Wanted:
    named = options.named_columns()
    plain = formula.response_variables == (formula.response_name,)
    numeric = (name for option in PER_ROW[:3] for name in column_names(getattr(options, option)))
    return Wanted(
        tuple(dict.fromkeys((*formula.variables, *options.named_columns()))),
        others=formula.has_dot,
        response=formula.response_name if plain else None,
        numeric=tuple(numeric),
        excluded=tuple(name for name in formula.removed_variables if name not in named),
        text=(*formula.label_variables, *options.label_columns()),
    )


def from_table(formula: Formula, frame: pd.DataFrame, options: Options) -> Observations:
    name, rows = formula.response_name, len(frame)
    response = per_row(f"The response {name!r}", formula.response(frame), rows)
    if not formula.has_dot and frame.size > SMALL_ENTRIES:  # dropping rows would copy the rest
        used = {*formula.variables, *options.named_columns()}
        frame = frame.loc[:, [str(label) in used for label in frame.columns]]
    # A shallow copy keeps the columns as they are now, whatever the user assigns later.
    observations = Observations(
        frame.copy(deep=False),
        formula,
        response,
        name,
        **_per_row_options(options, frame, rows),
        index=_common_index({"the data": frame}, options),
    )
    predictors = formula.predictor_variables(frame.columns, options.named_columns())
    return _complete(observations, options, _missing_in(frame, predictors))


def _named_frame(matrix: Any) -> pd.DataFrame:
    if not isinstance(matrix, np.ndarray):
        raise DataError("missing='impute' needs a NumPy array or a data frame.")
    return pd.DataFrame(matrix, columns=matrix_names(matrix.shape[1]), copy=False)


def _common_index(inputs: dict[str, Any], options: Options) -> Any:
    inputs |= {f"`{option}`": getattr(options, option) for option in PER_ROW}
    require_aligned(inputs)
    return next((at for at in map(index_of, inputs.values()) if at is not None), None)


def _per_row_options(options: Options, frame: pd.DataFrame | None, rows: int) -> dict[str, Any]:
    found = {}
    for option in PER_ROW:
        if (given := getattr(options, option)) is None:
            continue
        names = column_names(given)
        label = f"`{option}`" + (f" (column {preview(names)})" if names else "")
        values = per_row(label, frame[names] if names and frame is not None else given, rows)
        if values.ndim > 1 + (option == "offset"):
            raise DataError(
                f"{label} must have one value per row, but its shape is {values.shape}."
            )
        if option in ("weights", "offset", "trials"):
            values = as_numbers(label, values)
        if option in ("weights", "trials") and (negative := np.flatnonzero(values < 0)).size:
            raise DataError(
                f"{label} is negative in {plural(len(negative), 'row')}, first at position "
                f"{negative[0]} ({values[negative[0]]:g}). Counts cannot be below zero."
            )
        found[option] = values
    return found


def _missing_in(frame: pd.DataFrame, names: list[Any]) -> dict[Any, Mask]:
    found = {}
    wanted = set(names)
    for name, column in (
        frame.items() if 2 * len(names) > frame.shape[1] else ((n, frame[n]) for n in names)
    ):
        if name in wanted:
            values = column.values if isinstance(column.dtype, np.dtype) else column.array
            is_whole = isinstance(values, np.ndarray) and values.dtype.kind in "biu"
            if not is_whole and (mask := _is_missing(values)).any():
                found[name] = mask
    return found


def _is_missing(values: Any) -> Mask:
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        mask = np.isnan(values)
    elif values.dtype.kind == "f":  # nullable and Arrow floats can hold NaN as well as null
        mask = np.isnan(values.to_numpy(np.float64, na_value=np.nan))
    else:
        mask = np.asarray(pd.isna(values))
    return mask if mask.ndim == 1 else np.asarray(mask.any(axis=1))


def _complete(
    observations: Observations, options: Options, missing: dict[Any, Mask]
) -> Observations:
    if observations.response.ndim != 1:
        raise DataError(
            f"The response must be one column of labels, but its shape is "
            f"{observations.response.shape}. For counts, pass the events as the response and the "
            "totals as `trials`."
        )
    if options.missing == "impute":
        observations, missing = replace(observations, imputed=list(map(str, missing))), {}
    others = {observations.response_name: observations.response}
    for option in PER_ROW:
        if (values := getattr(observations, option)) is not None:
            others[(column_names(getattr(options, option)) or [option])[0]] = values
    missing |= {
        name: mask for name, values in others.items() if (mask := _is_missing(values)).any()
    }

    reasons = {}
    if missing:
        incomplete = np.logical_or.reduce(list(missing.values()))
        if options.missing == "error":
            raise DataError(
                f"Values are missing in {preview(list(missing))}: "
                f"{plural(int(incomplete.sum()), 'row')}, first at position {incomplete.argmax()}. "
                "Pass missing='drop' or missing='impute'."
            )
        reasons[missing_reason(list(map(str, missing)))] = incomplete
    if observations.weights is not None:
        reasons["zero weight"] = observations.weights == 0
    if observations.trials is not None:
        reasons["no trials"] = (observations.trials == 0) & (
            as_numbers("The response", observations.response) == 0
        )
    kept = without(observations, reasons)
    is_small = max(kept.features.size, kept.rows) <= SMALL_ENTRIES
    return kept.copy() if kept.is_borrowed and is_small else kept


def missing_reason(names: list[str]) -> str:
    listed = [name for name in names if name != "..."][:8]
    return MISSING + ", ".join(listed + ["..."] * (len(listed) < len(names)))


def without(observations: Observations, reasons: dict[str, Mask]) -> Observations:
    """Drop the marked rows, counting each under the first reason that applies to it."""
    if not reasons:
        return observations
    kept, dropped = np.ones(observations.rows, bool), dict(observations.dropped)
    for reason, mask in reasons.items():
        if count := int((mask & kept).sum()):
            dropped[reason] = count
            kept &= ~mask
    if kept.all():
        return observations
    return replace(observations.take(np.flatnonzero(kept)), dropped=dropped)
