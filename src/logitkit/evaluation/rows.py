"""Read and score the rows to judge a classifier by: its own, or new ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from logitkit.alignment import require_aligned
from logitkit.arrays import Floats, as_numbers
from logitkit.errors import DataError, UnavailableError, warn
from logitkit.evaluation.scored import Scored, describe_dropped, truth_of
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.formula import parse
from logitkit.problem.inputs import is_table, per_row
from logitkit.problem.observations import Observations, gather, without
from logitkit.problem.options import Options
from logitkit.problem.survey import SurveyFacts
from logitkit.problem.survey_design import design_of_new_rows, read_design
from logitkit.tables.read import as_frame
from logitkit.tables.request import ReadOptions
from logitkit.text import option, plural, preview

# A longer list of strings is taken for the labels of the rows.
MOST_BY_COLUMNS = 5


@dataclass(frozen=True)
class Request:
    """The arguments with which a user names some labelled rows; see `Model.evaluate`."""

    data: Any = None
    y: Any = None
    weights: Any = None
    trials: Any = None
    offset: Any = None
    unseen: str = "error"
    read: ReadOptions | None = None
    cluster: Any = None
    by: Any = None

    @property
    def by_columns(self) -> tuple[str, ...]:
        """The columns that `by` names; none if it holds a label for each row."""
        names = self.by if isinstance(self.by, list | tuple) else [self.by]
        are_names = len(names) <= MOST_BY_COLUMNS and all(isinstance(one, str) for one in names)
        return tuple(names) if are_names else ()


def training_rows(fitted: Fitted, what: str, remedy: str) -> Observations:
    """Return the rows of the fit, or say that `what` needs them and give the `remedy`."""
    if not fitted.has_rows:
        raise UnavailableError(
            f"{what} needs rows, and a model that was loaded or streamed keeps none. {remedy}"
        )
    return fitted.require_rows(what)


def model_rows(fitted: Fitted, request: Request, what: str) -> Scored:
    """Score the rows that `request` names; with no data, the training rows."""
    predictor, facts, cluster = fitted.predictor, fitted.facts, request.cluster
    # The rows of a group are related, as those of a cluster are.
    columns = facts.columns | (predictor.random.as_clusters() if predictor.random else {})
    if request.data is None:
        own = training_rows(fitted, what, "Pass a table that holds the response, or X and y.")
        if cluster is not None and own.survey:
            raise DataError("The survey's design has the units of these rows. Leave out `cluster`.")
        if cluster is not None:
            own = with_clusters(fitted, own, "cluster", cluster, complete=False)
        elif predictor.random and "cluster" in columns:
            own = with_clusters(fitted, own, "cluster", columns["cluster"])
        segments = _segments(
            request, lambda given: with_clusters(fitted, own, "by", given, complete=False).cluster
        )
        rows = own_rows(predictor, own, request, segments).over_tables(fitted)
    else:
        rows = new_rows(predictor, facts.formula, columns, request, facts.survey)
    lacks_clusters = rows.clusters is None and "cluster" in columns
    is_given = cluster is not None or predictor.random is not None
    return replace(rows, clusters_given=is_given, lacks_clusters=lacks_clusters)


def _segments(request: Request, labels: Callable[[Any], Any]) -> pd.DataFrame | None:
    """`labels` gives those of the rows in use, from a column's name or from one for every row."""
    if request.by is None:
        return None
    given = {name: name for name in request.by_columns}
    given = given or {getattr(request.by, "name", None) or "segment": request.by}
    return pd.DataFrame({name: labels(one) for name, one in given.items()})


def with_clusters(
    fitted: Fitted, rows: Observations, name: str, given: Any, complete: bool = True
) -> Observations:
    """Cluster the training rows by the argument `name`: a column, or a label per input row."""
    if not isinstance(given, str):
        return replace(rows, cluster=kept_labels(f"`{name}`", given, rows, complete))
    if given == fitted.facts.columns.get("cluster"):
        return rows
    if not rows.is_table:
        raise DataError(
            f"X has no column names, so {given!r} cannot be looked up. Pass the values."
        )
    if given not in rows.features.columns:
        raise DataError(
            f"The model has not kept a column {given!r}. Pass its values, as in "
            f"{name}=data[{given!r}]."
        )
    used = replace(rows, positions=None, dropped={}, index=None, repeated=0)
    return replace(rows, cluster=kept_labels(f"`{name}`", rows.features[given], used, complete))


def input_rows(rows: Observations) -> int:
    """Count the rows that were given, including those that were dropped."""
    return rows.rows - rows.repeated + sum(rows.dropped.values())


def kept_labels(name: str, given: Any, rows: Observations, complete: bool = True) -> Any:
    """From a label per input row, take those of the rows kept. If `complete`, each needs one."""
    require_aligned({"the data": rows, name: given})
    values = per_row(name, given, input_rows(rows))
    if values.ndim != 1:
        raise DataError(f"{name} must be one column, but its shape is {values.shape}.")
    values = values if rows.positions is None else values[rows.positions]
    if complete and pd.isna(values).any():
        raise DataError(f"{name} must have one label for every row, and none may be missing.")
    return values


def own_rows(
    predictor: Predictor,
    observations: Observations,
    request: Request,
    segments: pd.DataFrame | None = None,
) -> Scored:
    """Score rows that were prepared for a fit."""
    for name in ("y", "weights", "trials", "offset"):
        if getattr(request, name) is not None:
            raise DataError(
                f"`{name}` needs the data that it belongs to. Pass that too, or leave out both to "
                "use the training rows as they were fitted."
            )
    scores = predictor.scores(observations.features, observations.offset, request.unseen)
    return _beside_truth(predictor, observations, *scores, segments, in_sample=True)


def new_rows(
    predictor: Predictor,
    formula: str | None,
    columns: Mapping[str, str],
    request: Request,
    design: SurveyFacts | None = None,
) -> Scored:
    """Read and score new rows. `columns` has the fit's column for each per-row option."""
    data, y, cluster = request.data, request.y, request.cluster
    counts = {"weights": request.weights, "trials": request.trials}
    others = counts | {"offset": request.offset, "cluster": cluster, "by": request.by}
    require_aligned({"X": data, "y": y} | {f"`{name}`": given for name, given in others.items()})
    table, whole, by = None, None, {}
    if is_table(data) and not (isinstance(data, pd.Series) and predictor.encoder is None):
        inherited = {
            name: columns[name]
            for name in (*counts, "cluster")
            if others[name] is None and columns.get(name)
        }
        data, y, whole = _read(predictor, formula, inherited, request, design)
        table = whole
        by = {name: table[name] for name in request.by_columns}
        if isinstance(cluster, str) or inherited.get("cluster") in table.columns:
            cluster = table[inherited.get("cluster", cluster)]
        for name in filter(inherited.get, counts):
            if inherited[name] in table.columns:
                counts[name] = inherited[name]
            else:
                warn(
                    f"The model was fitted with the {name} in {columns[name]!r}, but the data has "
                    f"no such column, so each row counts once. Pass {option(name)}; 1 means once."
                )
        table = table[list(dict.fromkeys(n for n in counts.values() if isinstance(n, str)))]
    elif y is None:
        raise DataError("X holds no response. Pass the labels too, as the second argument.")
    elif isinstance(cluster, str) or request.by_columns:
        name = cluster if isinstance(cluster, str) else request.by
        raise DataError(f"X has no column names, so {name!r} cannot be looked up.")
    features, offset = predictor.features(data, request.offset, needed_only=True)
    count = features.shape[0]
    for name, given in counts.items():
        if isinstance(given, int | float | np.number):
            counts[name] = np.full(count, given)
    if design:
        counts["survey"] = design_of_new_rows(design, whole, counts.pop("weights"), cluster)
        cluster = None
    # With no predictors to look at, `gather` checks and filters just the labels and the counts.
    rows = gather(np.empty((count, 0)) if table is None else table, y, Options(**counts))
    if cluster is not None:  # kept from `gather`, since a row needs no cluster to be scored
        rows = replace(rows, cluster=kept_labels("`cluster`", cluster, rows, complete=False))
    segments = _segments(
        request, lambda given: kept_labels("`by`", by[given] if by else given, rows, complete=False)
    )
    if (used := rows.positions) is not None:  # a row that is not used may hold an unseen level
        features = features.take(used) if isinstance(features, pd.DataFrame) else features[used]
        offset = None if offset is None else offset[used]
    # The offset is read already, so the predictor must not look for it again.
    scores = replace(predictor, offset=None).scores(features, offset, request.unseen)
    return _beside_truth(predictor, rows, *scores, segments, in_sample=False)


def read_once(fitted: Fitted, request: Request, outcomes: bool = False) -> Any:
    """Read a table's variables and what else it has of the fit's columns. Pass on a matrix."""
    predictor, data, columns = fitted.predictor, request.data, fitted.facts.columns
    if not is_table(data) or (isinstance(data, pd.Series) and predictor.encoder is None):
        return data
    counts = [one for one in (request.weights, request.trials) if isinstance(one, str)]
    own = [columns[name] for name in ("weights", "trials") if columns.get(name)]
    wanted = predictor.column_request(request.offset, needed_only=False)
    needed = [*predictor.column_request(request.offset).columns, *counts, *request.by_columns]
    optional = [*wanted.columns, *wanted.optional, *own, *_design_columns(fitted.facts.survey)]
    if outcomes:
        sources = response_columns(fitted, request.y)
        (needed if isinstance(request.y, str) else optional).extend(sources)
        optional += filter(None, [columns.get("cluster")])
        if isinstance(request.y, str) or sources == (fitted.family.response,):
            levels = {**wanted.levels, sources[0]: fitted.family.classes}
            wanted = replace(wanted, response=sources[0], levels=levels)
    wanted = replace(
        wanted,
        columns=tuple(dict.fromkeys(needed)),
        optional=tuple(name for name in dict.fromkeys(optional) if name not in needed),
        numeric=(*wanted.numeric, *counts, *own),
    )
    return as_frame(data, wanted, request.read)


def response_columns(fitted: Fitted, y: Any) -> tuple[str, ...]:
    """The columns of a table that the observed classes come from; none if `y` holds them."""
    if y is not None:
        return (y,) if isinstance(y, str) else ()
    formula = fitted.facts.formula
    return parse(formula).response_variables if formula else (fitted.family.response,)


def unlabelled_rows(
    fitted: Fitted, request: Request
) -> tuple[Any, tuple[Floats, Floats | None], Floats | None]:
    """Return the predictors, scores and any frequencies of rows that need no response."""
    predictor, data, design = fitted.predictor, request.data, fitted.facts.survey
    counts = {"weights": request.weights, "trials": request.trials}
    others = counts | {"offset": request.offset}
    require_aligned({"the data": data} | {f"`{name}`": one for name, one in others.items()})
    if isinstance(data := read_once(fitted, request), pd.DataFrame):
        own = {k: c for k in counts if counts[k] is None and (c := fitted.facts.columns.get(k))}
        counts |= {name: column for name, column in own.items() if column in data.columns}
        counts = {name: data[one] if isinstance(one, str) else one for name, one in counts.items()}
    features, offset = predictor.features(data, request.offset, needed_only=True)
    size, weights = features.shape[0], None
    for name, given in counts.items():
        if given is not None:
            values = np.full(size, given) if np.isscalar(given) else per_row(name, given, size)
            values = as_numbers(option(name), values)
            if values.ndim != 1 or (values < 0).any():
                raise DataError(f"{option(name)} must be one column of numbers, none negative.")
            weights = np.nan_to_num(values) * (1.0 if weights is None else weights)
    table = data if isinstance(data, pd.DataFrame) else None
    if (
        design
        and request.weights is None
        and (survey := design_of_new_rows(design, table, None, None))
    ):
        sample, reasons = read_design(survey, None, size, {})
        used, shares = np.flatnonzero(~np.logical_or(*reasons.values())), np.zeros(size)
        shares[used] = sample.take(used).relative_weights() if used.size else 0.0
        weights = shares * (1.0 if weights is None else weights)
    if not size or (weights is not None and not weights.any()):
        raise DataError("The data has no rows that count: it is empty, or every weight is 0.")
    scores = replace(predictor, offset=None).scores(features, offset, request.unseen)
    return features, scores, weights


def _read(
    predictor: Predictor,
    text: str | None,
    inherited: Mapping[str, str],
    request: Request,
    design: SurveyFacts | None,
) -> tuple[pd.DataFrame, Any, pd.DataFrame]:
    """Read the table once. Return what the predictor needs of it, the labels, and all of it."""
    family, y, formula = predictor.family, request.y, parse(text) if text else None
    label = y if isinstance(y, str) else None
    if y is None and (formula is None or formula.response_variables == (family.response,)):
        label = family.response
    sources: tuple[str, ...] = (label,) if label is not None else ()
    if formula and label is None and y is None:
        sources = formula.response_variables
    named = tuple(name for name in (request.weights, request.trials) if isinstance(name, str))
    if isinstance(request.cluster, str):
        sources += (request.cluster,)
    sources += tuple(name for name in request.by_columns if name not in predictor.variables)
    wanted = predictor.column_request(request.offset)
    wanted = replace(
        wanted,
        columns=tuple(dict.fromkeys((*wanted.columns, *sources, *named, *request.by_columns))),
        optional=tuple(dict.fromkeys((*inherited.values(), *_design_columns(design)))),
        response=label,
        levels={**wanted.levels, **({label: family.classes} if label else {})},
        numeric=(*wanted.numeric, *named, *(v for k, v in inherited.items() if k != "cluster")),
    )
    frame = as_frame(request.data, wanted, request.read)
    if label is not None:
        y = frame[label]
    elif y is None and formula:
        y = formula.response(frame)
    if predictor.encoder is None:  # every other column is a predictor
        return frame.drop(columns=[*sources, *named]), y, frame
    return frame, y, frame


def _design_columns(design: SurveyFacts | None) -> list[str]:
    return [name for names in design.columns().values() for name in names if name] if design else []


def _beside_truth(
    predictor: Predictor,
    rows: Observations,
    finite: Floats,
    along: Floats | None,
    segments: pd.DataFrame | None,
    in_sample: bool,
) -> Scored:
    # From here on `positions` must index the scores, and the predictors need not be copied.
    rows = replace(rows, features=np.empty((rows.rows, 0)), positions=None)
    family, unscorable = predictor.family, np.isnan(finite.sum(axis=1))
    rows = without(rows, {"a missing or unusable predictor": unscorable})
    if not rows.rows:
        reasons = describe_dropped(rows.dropped) or "the data is empty"
        raise DataError(f"No rows are left to evaluate: {reasons}.")
    if rows.trials is not None and family.classes != [0, 1]:
        raise DataError(f"{option('trials')} is for a model of counts, or of the labels 0 and 1.")
    truth = truth_of(rows, family)
    if (unknown := truth.classes < 0).any():
        may_be_counts = family.classes == [0, 1] and is_numeric_dtype(rows.response)
        raise DataError(
            f"The response {rows.response_name!r} has {preview(pd.unique(rows.response[unknown]))} "
            f"in {plural(int(unknown.sum()), 'row')}, but the model's classes are "
            f"{preview(family.classes, 12)}. Recode or remove those rows."
            + (f" If it counts events, pass {option('trials')}." if may_be_counts else "")
        )
    if rows.positions is not None or rows.trials is not None:
        kept = truth.rows if rows.positions is None else rows.positions[truth.rows]
        finite, along = finite[kept], None if along is None else along[kept]
        segments = None if segments is None else segments.take(kept)
    clusters = None
    if rows.cluster is not None:
        codes, labels = pd.factorize(rows.cluster)
        # A row without a label is a cluster of its own.
        clusters = np.where(codes < 0, len(labels) - 1 + np.cumsum(codes < 0), codes)[truth.rows]
    chances, is_separated = predictor.probabilities(finite, along), along is not None
    scored = Scored(truth, chances, is_separated, rows.rows, in_sample, rows.dropped, clusters)
    survey = rows.survey if rows.trials is None else rows.survey and rows.survey.take(truth.rows)
    return replace(scored, segments=segments, survey=survey)
