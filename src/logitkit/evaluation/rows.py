"""Read and score the rows to judge a classifier by: its own, or new ones."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from logitkit.alignment import require_aligned
from logitkit.arrays import Floats, Integers
from logitkit.errors import DataError, UnavailableError
from logitkit.evaluation.losses import log_loss
from logitkit.evaluation.scored import Scored, Truth, describe_dropped, truth_of
from logitkit.families.family import Family
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.formula import parse
from logitkit.inference.row_labels import kept_labels
from logitkit.inference.sampling.clustered import cluster_codes
from logitkit.inference.sampling.independent import Sampling
from logitkit.inference.sampling.plan import (
    SamplingPlan,
    Stated,
    kind_of_weights,
    lacking_column,
    sampling_of,
)
from logitkit.problem.inputs import is_table
from logitkit.problem.observations import Observations, gather, without
from logitkit.problem.options import Options
from logitkit.tables.read import as_frame
from logitkit.tables.request import ReadOptions
from logitkit.text import Spelling, advised, option, plural, prefaced, preview

# `by` may name up to this many columns. A longer list of strings is read as a label for each row.
MOST_BY_COLUMNS = 5
# The options that say how many individuals a row stands for.
COUNTS = "weights", "trials"
# Two computations of the same rows' log-loss differ by less than this share of it.
SAME_LOSS = 1e-6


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
    independent: str | None = None
    strata: Any = None

    def __post_init__(self) -> None:
        # On the command line a flag's value is always text. Here "1" is not a column's name: it
        # means that each row counts once.
        for name in COUNTS:
            if Spelling.as_flags and isinstance(given := getattr(self, name), str) and given == "1":
                vars(self)[name] = 1

    @property
    def by_columns(self) -> tuple[str, ...]:
        """The columns that `by` names; none if it holds a label for each row."""
        names = self.by if isinstance(self.by, list | tuple) else [self.by]
        are_names = len(names) <= MOST_BY_COLUMNS and all(isinstance(one, str) for one in names)
        return tuple(names) if are_names else ()

    @property
    def columns(self) -> list[str]:
        """The columns that any argument but `offset` names."""
        given = self.y, self.weights, self.trials, self.cluster, self.strata, *self.by_columns
        return [one for one in given if isinstance(one, str)]


def training_rows(fitted: Fitted, what: str, remedy: str) -> Observations:
    """Return the rows of the fit, or say that `what` needs them and give the `remedy`."""
    if not fitted.has_rows:
        raise UnavailableError(
            advised(
                "needs rows, and a model that was loaded or streamed keeps none.",
                remedy,
                subject=what,
            )
        )
    return fitted.require_rows(what)


class Predicted(NamedTuple):
    """The rows that could be scored, with their outcomes and their linear predictors."""

    rows: Observations  # without their features
    finite: Floats
    along: Floats | None  # the part that any separation multiplies by infinity
    sampling: Sampling
    segments: pd.DataFrame | None  # the labels of `Request.by`
    places: Integers  # each one's row in the user's table
    tables: int = 1  # for a pooled model, how many completed tables are stacked in these rows


def predicted_rows(fitted: Fitted, request: Request, what: str) -> Predicted:
    """Score the rows that `request` names; with no data, the training rows."""
    if request.data is None:
        return _training_predictions(fitted, request, what)
    return Reader.of(fitted, request).predicted()


def model_rows(fitted: Fitted, request: Request, what: str) -> Scored:
    """As `predicted_rows`, for a classifier: each row's probabilities beside its class."""
    if reason := fitted.family.why_no_classifier:
        raise UnavailableError(prefaced("is for a classifier.", reason, subject=what))
    if request.strata is not None:
        raise DataError(f"{option('strata')} is for a conditional model. Leave it out.")
    plan, in_sample = SamplingPlan.of(fitted), request.data is None
    rows = _beside_truth(fitted.predictor, predicted_rows(fitted, request, what), in_sample)
    if in_sample:
        rows = rows.over_tables(fitted)
    else:
        rows = replace(rows, repeats_training=_has_training_loss(fitted, rows))
    is_as_fitted = request.cluster is None and request.independent is None
    return replace(rows, wants_delong=plan.wants_delong and is_as_fitted and rows.m == 1)


def _has_training_loss(fitted: Fitted, rows: Scored) -> bool:
    """Recognise the training rows by their number and their loss, which a saved model keeps."""
    facts, truth = fitted.facts, rows.truth
    if rows.nobs != facts.nobs:
        return False
    loss = log_loss(truth.classes, rows.probabilities, truth.weights)
    return math.isclose(loss, -facts.loglik / facts.sum_weights, rel_tol=SAME_LOSS, abs_tol=1e-12)


def _training_predictions(fitted: Fitted, request: Request, what: str) -> Predicted:
    rows = training_rows(fitted, what, "Pass a table that holds the response, or X and y.")

    def labels(name: str, given: Any) -> Any:
        return None if given is None else training_labels(fitted, rows, name, given, False)

    stated = Stated(labels("cluster", request.cluster), request.independent)
    tables = fitted.member_count
    plan = replace(SamplingPlan.of(fitted), tables=tables)
    counted, sampling = plan.for_own_rows(rows, partial(labels, "cluster"), stated)
    segments = _segments(request, partial(labels, "by"))
    if counted.strata is not None and tables > 1:
        of_tables = np.arange(counted.rows) // (counted.rows // tables)
        counted = replace(counted, strata=cluster_codes(counted.strata, of_tables))
    found = own_predictions(fitted.predictor, counted, request, segments, sampling)
    return found._replace(tables=tables)


def _segments(request: Request, labels: Callable[[Any], Any]) -> pd.DataFrame | None:
    """`labels` gives those of the rows in use, from a column's name or from one for every row."""
    if request.by is None:
        return None
    given = {name: name for name in request.by_columns}
    if not given and isinstance(request.by, list | tuple) and _are_names(request.by, labels):
        raise DataError(f"{option('by')} may name at most {MOST_BY_COLUMNS} columns.")
    given = given or {getattr(request.by, "name", None) or "segment": request.by}
    return pd.DataFrame({name: labels(one) for name, one in given.items()})


def _are_names(given: Sequence[Any], labels: Callable[[Any], Any]) -> bool:
    """Whether a list that is too long for `by` names columns, and so is no label for each row."""
    try:
        return all(isinstance(one, str) and labels(one) is not None for one in given)
    except DataError:
        return False


def with_clusters(fitted: Fitted, rows: Observations, name: str, given: Any) -> Observations:
    """Cluster the training rows by the argument `name`: a column, or a label per input row."""
    return replace(rows, cluster=training_labels(fitted, rows, name, given, complete=True))


def training_labels(
    fitted: Fitted, rows: Observations, name: str, given: Any, complete: bool
) -> Any:
    """The training rows' labels, from the argument `name`: a column, or a label per input row."""
    if not isinstance(given, str):
        return kept_labels(f"`{name}`", given, rows, complete)
    if given == fitted.facts.columns.get("cluster") and rows.cluster is not None:
        return rows.cluster
    features = rows.features.rename(columns=str) if rows.is_table else None
    if features is not None and given not in features.columns:
        raise DataError(
            f"The model has not kept a column {given!r}. Pass its values, as in "
            f"{name}=data[{given!r}]."
        )
    used = replace(rows, positions=None, dropped={}, index=None, repeated=0)
    return kept_labels(f"`{name}`", _look_up(features, given), used, complete)


def own_rows(
    predictor: Predictor,
    observations: Observations,
    request: Request,
    segments: pd.DataFrame | None = None,
    sampling: Sampling | None = None,
) -> Scored:
    """Score rows that were prepared for a fit, beside their classes."""
    found = own_predictions(predictor, observations, request, segments, sampling)
    return _beside_truth(predictor, found, in_sample=True)


def own_predictions(
    predictor: Predictor,
    observations: Observations,
    request: Request,
    segments: pd.DataFrame | None = None,
    sampling: Sampling | None = None,
) -> Predicted:
    """Score rows that were prepared for a fit."""
    for name in ("y", "weights", "trials", "offset", "strata"):
        if getattr(request, name) is not None:
            raise DataError(
                f"`{name}` needs the data that it belongs to. Pass that too, or leave out both to "
                "use the training rows as they were fitted."
            )
    linear = predictor.linear_predictors(observations.features, observations.offset, request.unseen)
    sampling = sampling or sampling_of(observations)
    return _scorable(predictor, observations, sampling, *linear, segments)


class Unlabelled(NamedTuple):
    """Rows that need no response."""

    features: Any
    # The finite part of the linear predictors and, for a separated model, each row's product with
    # the separating direction.
    linear_predictors: tuple[Floats, Floats | None]
    weights: Floats | None  # how many individuals each row stands for; 0 if it is not used
    sampling: Sampling  # how the rows that are used were sampled


def unlabelled_rows(fitted: Fitted, request: Request) -> Unlabelled:
    reader = Reader.of(fitted, request, outcomes=False)
    table = reader.table(needed_only=False)
    reader.require_counts(table)
    features, offset, rows = reader.gather(table, None)
    if not rows.rows:
        raise DataError("The data has no rows that count: it is empty, or every weight is 0.")
    weights = rows.frequencies()
    if rows.positions is not None:
        weights = np.bincount(rows.positions, weights, features.shape[0]).astype(np.float64)
    linear = replace(fitted.predictor, offset=None).linear_predictors(
        features, offset, request.unseen
    )
    return Unlabelled(features, linear, weights, reader.sampling(rows, table, None)[1])


def read_once(fitted: Fitted, request: Request, outcomes: bool = False) -> Any:
    """Read a table's variables and what else it has of the fit's columns. Pass on a matrix."""
    reader = Reader.of(fitted, request, outcomes)
    table = reader.table(needed_only=False)
    return request.data if table is None else table


@dataclass(frozen=True)
class Reader:
    """Reads the new rows of a `request` as a model's own were read."""

    predictor: Predictor
    formula: str | None
    columns: Mapping[str, str]  # the fit's column for each per-row option
    request: Request
    plan: SamplingPlan = field(default_factory=SamplingPlan)
    outcomes: bool = True  # whether the response is of any use

    @classmethod
    def of(cls, fitted: Fitted, request: Request, outcomes: bool = True) -> "Reader":
        facts, plan = fitted.facts, SamplingPlan.of(fitted)
        return cls(fitted.predictor, facts.formula, facts.columns, request, plan, outcomes)

    @property
    def inherited(self) -> dict[str, str]:
        """The fit's column for each of the `COUNTS` that was left out; "" if it had an array."""
        left_out = (name for name in COUNTS if getattr(self.request, name) is None)
        return {name: self.columns[name] for name in left_out if name in self.columns}

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns that the observed classes come from; none if `y` holds them."""
        if (y := self.request.y) is not None or not self.outcomes:
            return (y,) if isinstance(y, str) else ()
        response = self.predictor.family.response
        return parse(self.formula).response_variables if self.formula else (response,)

    def table(self, required: Sequence[str] = (), needed_only: bool = True) -> pd.DataFrame | None:
        """Read the data, unless it is a matrix. The fit's columns and `sources` may be absent."""
        predictor, request, family = self.predictor, self.request, self.predictor.family
        data, sources = request.data, self.sources
        if not is_table(data) or (isinstance(data, pd.Series) and predictor.encoder is None):
            return None
        wanted = predictor.column_request(request.offset, needed_only=needed_only)
        needed = [*predictor.column_request(request.offset).columns, *required, *request.columns]
        optional = [*wanted.named, *sources, *self.inherited.values()]
        optional += [
            *self.plan.design_columns,
            *self.plan.group_columns,
            self.columns.get("strata", ""),
        ]
        numbers = [self.inherited.get(name, getattr(request, name)) for name in COUNTS]
        is_plain = isinstance(request.y, str) or sources == (family.response,)
        if is_plain and family.is_fractional:
            numbers += sources
        elif is_plain:
            levels = {**wanted.levels, sources[0]: family.classes}
            wanted = replace(wanted, response=sources[0], levels=levels)
        has_weights = request.weights is not None or "weights" in self.columns or self.plan.design
        wanted = replace(
            wanted,
            columns=tuple(dict.fromkeys(needed)),
            unweighted=not has_weights,
            optional=tuple(name for name in dict.fromkeys(optional) if name and name not in needed),
            numeric=(*wanted.numeric, *(one for one in numbers if isinstance(one, str) and one)),
        )
        return as_frame(data, wanted, request.read)

    def require_counts(self, table: pd.DataFrame | None) -> None:
        """Refuse rows without the weights or trials that the fit's rows had."""
        for name, column in self.inherited.items():
            if table is None or column not in table.columns:
                raise lacking_column(name, column, name)

    def scored(self) -> Scored:
        """Read and score rows that have their classes."""
        return _beside_truth(self.predictor, self.predicted(), in_sample=False)

    def predicted(self) -> Predicted:
        """Read and score rows that have their outcomes."""
        request, table = self.request, self.table(self.sources)
        y = self.labels(table)
        self.require_counts(table)
        features, offset, rows = self.gather(table, y)
        if self.predictor.family.is_stratified:
            rows = self._with_strata(table, rows)
        segments = _segments(request, partial(_new_labels, table, rows, "by"))
        # Unused rows are removed before scoring, since an unseen level in one would raise an error.
        if (used := rows.positions) is not None:
            features = features.take(used) if isinstance(features, pd.DataFrame) else features[used]
            offset = None if offset is None else offset[used]
        # The offset is read already, so the predictor must not look for it again.
        linear = replace(self.predictor, offset=None).linear_predictors(
            features, offset, request.unseen
        )
        counted, sampling = self.sampling(rows, table, linear[0])
        return _scorable(self.predictor, counted, sampling, *linear, segments)

    def _with_strata(self, table: pd.DataFrame | None, rows: Observations) -> Observations:
        """Give the rows their strata, and drop those that have none."""
        given = self.columns["strata"] if self.request.strata is None else self.request.strata
        if isinstance(given, str) and (table is None or given not in table.columns):
            lack = f"has no column {given!r}" if given else "came without any"
            raise DataError(
                f"A conditional model is measured within strata, but the data {lack}. Pass them as "
                f"{option('strata')}."
            )
        rows = replace(rows, strata=_new_labels(table, rows, "strata", given))
        return without(rows, {"a missing stratum": np.asarray(pd.isna(rows.strata))})

    def sampling(
        self, rows: Observations, table: pd.DataFrame | None, predictions: Floats | None
    ) -> tuple[Observations, Sampling]:
        """Return the rows as they count, and how they were sampled."""
        request, labels = self.request, partial(_new_labels, table, rows)

        def look_up(column: str) -> Any:
            return labels(column, column) if table is not None and column in table else None

        kind = None if request.weights is None else kind_of_weights(rows, predictions)
        stated = Stated(labels("cluster", request.cluster), request.independent, kind)
        return self.plan.for_new_rows(rows, table, look_up, stated)

    def labels(self, table: pd.DataFrame | None) -> Any:
        if self.request.y is not None:
            return _look_up(table, self.request.y)
        if table is None:
            raise DataError("X holds no response. Pass the labels too, as the second argument.")
        if self.formula and self.sources != (self.predictor.family.response,):
            return parse(self.formula).response(table)
        return table[self.sources[0]]

    def gather(self, table: pd.DataFrame | None, y: Any) -> tuple[Any, Floats | None, Observations]:
        """Return every row's predictors and offset, and the rest for the rows that count."""
        predictor, request, data = self.predictor, self.request, self.request.data
        given = {name: getattr(request, name) for name in (*COUNTS, "cluster")}
        others = given | {"offset": request.offset, "by": request.by}
        inputs = {"the data" if request.y is None else "X": data, "y": request.y}
        require_aligned(inputs | {f"`{name}`": one for name, one in others.items()})
        if table is not None:
            given |= {name: one for name, one in self.inherited.items() if one in table.columns}
            named = {*self.sources, *request.columns}.difference(predictor.variables)
            # For a model of a matrix, every other column is a predictor.
            data = table if predictor.encoder else table.drop(columns=list(named))
        features, offset = predictor.features(data, request.offset, needed_only=True)
        size, cluster = features.shape[0], _look_up(table, given.pop("cluster"))
        # With no predictors to look at, `gather` checks and filters just the labels and the counts.
        names = {one for one in given.values() if isinstance(one, str)}
        counts = np.empty((size, 0)) if table is None else table[list(names)]
        for name, one in given.items():
            if isinstance(one, int | float | np.number):
                given[name] = np.full(size, one)
        given |= self.plan.weighting(table, given.pop("weights"), cluster)
        if predictor.family.is_fractional:
            given["family"] = predictor.family.name
        rows = gather(counts, np.zeros(size) if y is None else y, Options(**given))
        return features, offset, rows


def _new_labels(table: pd.DataFrame | None, rows: Observations, name: str, given: Any) -> Any:
    """The labels of the new rows in use, from the argument `name`; None if it was left out."""
    if given is None:
        return None
    return kept_labels(f"`{name}`", _look_up(table, given), rows, complete=False)


def _look_up(table: pd.DataFrame | None, given: Any) -> Any:
    """The values of an argument, which may be the name of a column."""
    if not isinstance(given, str):
        return given
    if table is None:
        raise DataError(
            f"X has no column names, so {given!r} cannot be looked up. Pass the values."
        )
    return table[given]


def _scorable(
    predictor: Predictor,
    rows: Observations,
    sampling: Sampling,
    finite: Floats,
    along: Floats | None,
    segments: pd.DataFrame | None,
) -> Predicted:
    places = np.arange(rows.rows) if rows.positions is None else rows.positions
    # From here on `positions` must index the predictions, and the features need not be copied.
    rows = replace(rows, features=np.empty((rows.rows, 0)), positions=None)
    lacking = "predictor or group" if predictor.absorbed else "predictor"
    reasons = {f"a missing or unusable {lacking}": np.isnan(finite.sum(axis=1))}
    is_crossed = predictor.family.is_undefined(*predictor.log_odds_parts(finite, along))
    if is_crossed is not None:
        reasons["cumulative probabilities that cross"] = is_crossed
    rows = without(rows, reasons)
    if not rows.rows:
        why = describe_dropped(rows.dropped) or "the data is empty"
        raise DataError(f"No rows are left to evaluate: {why}.")
    found = Predicted(rows, finite, along, sampling, segments, places)
    return found if rows.positions is None else _taken(found, rows.positions)


def _taken(found: Predicted, kept: Integers) -> Predicted:
    """Take some entries of everything but the `rows`."""
    return found._replace(
        finite=found.finite[kept],
        along=None if found.along is None else found.along[kept],
        sampling=found.sampling.take(kept),
        segments=None if found.segments is None else found.segments.take(kept),
        places=found.places[kept],
    )


def known_truth(rows: Observations, family: Family) -> Truth:
    """Number the observed labels, and refuse any that the model does not know."""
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
    return truth


def _beside_truth(predictor: Predictor, found: Predicted, in_sample: bool) -> Scored:
    truth = known_truth(rows := found.rows, predictor.family)
    if rows.trials is not None:
        found = _taken(found, truth.rows)
    chances = predictor.probabilities(found.finite, found.along)
    about = rows.rows, in_sample, rows.dropped, found.sampling, found.segments, found.places
    return Scored(truth, chances, found.along is not None, *about)
