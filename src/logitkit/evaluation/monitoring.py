"""Monitor a model: drift from its training rows, and measures by segment."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from logitkit.arrays import Floats, Integers
from logitkit.errors import DataError, UnavailableError
from logitkit.evaluation.measures import further_measures, measures
from logitkit.evaluation.metrics import IN_SAMPLE, Evaluation, workings
from logitkit.evaluation.rows import Request, Unlabelled, unlabelled_rows
from logitkit.evaluation.scored import Scored, describe_dropped
from logitkit.fitted.distributions import (
    MOST_VARIABLES,
    Distributions,
    Histogram,
    binned,
    distributions,
    levels_of,
)
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.inference.conditions import with_notes
from logitkit.limits import SEGMENTS
from logitkit.text import advised, option, preview

# By the usual rule of thumb in credit scoring, a shift is moderate once the population stability
# index (PSI) reaches this value.
MODERATE = 0.1
# By the same rule of thumb, a shift is large once the population stability index reaches this
# value.
LARGE = 0.25
# An empty bin would make the population stability index infinite, so it is counted as holding this
# fraction of a row.
EMPTY_BIN = 0.5
# Names the row for the model's output, as credit scoring does.
SCORE = "score"
# Names the bin of the rows that have no value.
GAPS = "(missing)"
# Names the bin of the levels that the training rows did not have.
UNSEEN = "(unseen)"

# A function that names the score's bins, given their edges as log-odds.
NameBins = Callable[[list[float]], list[str]]


def stability(
    fitted: Fitted, request: Request, against: Any, name_bins: NameBins | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the table of `Model.stability`, and its detail."""
    predictor = fitted.predictor
    if against is not None:
        other = _by_name(request, against)
        old = distributions(predictor, *unlabelled_rows(fitted, other)[:3])
    elif (found := fitted.training_distributions()) is None:
        raise UnavailableError(
            advised(
                "This model does not have the distribution of its training rows, as when they "
                "were streamed or an earlier release saved it.",
                f"Pass rows to compare with as {option('against')}.",
            )
        )
    else:
        old = _with_gaps(fitted, found)
    rows = unlabelled_rows(fitted, request)
    new = distributions(predictor, *rows[:3], like=old)
    tables = {SCORE: _prediction_bins(predictor, old, new, name_bins)}
    for name in filter(new.variables.__contains__, old.variables):
        before, after = old.variables[name], new.variables[name]
        key = row_name(name)
        labels = _labels(predictor, name, before)
        tables[key] = _bins(labels, np.array(before.shares), np.array(after.shares), old, new)
    bins = pd.concat(tables, names=["variable", "bin"])
    by_variable = bins["psi"].groupby(level=0, sort=False)
    psi = by_variable.sum(min_count=1).reindex(list(tables))
    chance = (by_variable.size() - 1) * (1 / old.size + 1 / new.size)
    chance = chance[psi >= MODERATE / 2] * _design_effects(predictor, rows, old, new, psi)
    notes = _notes(fitted, old, new, chance.dropna())
    histograms = [new.scores[0], *(new.variables[k] for k in old.variables if k in new.variables)]
    verdicts = pd.cut(psi, [-1, MODERATE, LARGE, np.inf], False, ["small", "moderate", "large"])
    table = psi.to_frame().assign(
        shift=verdicts.astype(object),
        missing=[_gaps(*pair) for pair in zip(tables.values(), histograms, strict=True)],
        unseen=[one.shares[-1] for one in histograms],
    )
    return with_notes(table, notes), with_notes(bins, notes)


def _design_effects(
    predictor: Predictor,
    rows: Unlabelled,
    old: Distributions,
    new: Distributions,
    psi: "pd.Series[float]",
) -> "pd.Series[float]":
    """How many times more the bins' shares vary than those of independent rows (Rao and Scott)."""
    weights = np.ones(len(rows.linear_predictors[0])) if rows.weights is None else rows.weights
    used = np.flatnonzero(weights)
    weights, effects = weights[used], {}

    @cache
    def codes() -> dict[str | int, Integers]:
        found = binned(predictor, rows.features, rows.linear_predictors, rows.weights, old)
        return {name: own[used] for name, _, own in found}

    def influence(name: str | int, place: int, share: float) -> Floats:
        return np.asarray(((codes()[name] == place) - share) / weights.sum())

    watched: list[tuple[str | int, Histogram]] = [(0, new.scores[0]), *new.variables.items()]
    for name, histogram in watched:
        if not psi.get(key := row_name(name), 0.0) >= MODERATE / 2:
            continue
        bins = [(place, share) for place, share in enumerate(histogram.shares) if 0 < share < 1]
        plain = [share * (1 - share) / new.size for _, share in bins]
        ratios = [
            rows.sampling.spread(partial(influence, name, *one), weights, variance).variance
            / variance
            for one, variance in zip(bins, plain, strict=True)
        ]
        effects[key] = np.nan_to_num(np.mean(ratios or 1.0), nan=1.0)
    return pd.Series(effects, dtype=float)


def row_name(name: str | int) -> str:
    """The table's label for a variable or, given an equation's number, for the model's output."""
    if isinstance(name, int):
        return SCORE
    return f"{name} (variable)" if name == SCORE else name


def _with_gaps(fitted: Fitted, found: Distributions) -> Distributions:
    """Count the gaps that the fit dropped or imputed beforehand, or they would look like drift."""
    facts, variables = fitted.facts, dict(found.variables)
    given = facts.nobs + facts.incomplete_rows
    for name, count in (facts.gaps or {}).items():
        if (old := variables.get(name)) is None:
            continue
        labels = _labels(fitted.predictor, name, old)
        if not any(share for at, share in zip(labels, old.shares, strict=True) if at == GAPS):
            shares = np.multiply(old.shares, 1 - (gaps := min(count / given, 1.0)))
            shares[-2] = gaps
            variables[name] = replace(old, shares=shares.tolist())
    return replace(found, variables=variables)


def _gaps(bins: pd.DataFrame, histogram: Histogram) -> float:
    """The share of new rows without a value. A binned variable may have a bin for them."""
    return histogram.shares[-2] or float(bins["actual"][bins.index == GAPS].sum())


def _by_name(request: Request, data: Any) -> Request:
    """Ask for other rows. What was given as an array belongs to the first ones alone."""
    for name in ("weights", "trials", "offset"):
        if np.ndim(getattr(request, name)):
            raise DataError(f"With `against`, `{name}` must be a column that both tables have.")
    return replace(request, data=data)


def _bins(
    labels: list[str], expected: Floats, actual: Floats, old: Distributions, new: Distributions
) -> pd.DataFrame:
    """Each bin's part of the index: ``(actual - expected) * log(actual / expected)``."""
    is_used = (expected > 0) | (actual > 0)
    expected, actual = expected[is_used], actual[is_used]
    before = np.where(expected == 0, np.minimum(EMPTY_BIN / old.size, actual), expected)
    after = np.where(actual == 0, np.minimum(EMPTY_BIN / new.size, expected), actual)
    psi = (after - before) * np.log(after / before)
    columns = {"expected": expected, "actual": actual, "psi": psi}
    return pd.DataFrame(columns, pd.Index(labels, dtype=object)[is_used])


def _prediction_bins(
    predictor: Predictor, old: Distributions, new: Distributions, name_bins: NameBins | None
) -> pd.DataFrame:
    """Bin the rows that have a linear predictor. With one for each class, average their PSIs."""
    family, tables = predictor.family, []
    labels = family.equation_labels or family.classes
    for label, before, after in zip(labels, old.scores, new.scores, strict=False):
        edges = before.edges or []
        names = ranges(short(expit(edges).tolist() if family.has_threshold else edges))
        if name_bins:
            names = name_bins(edges)
        elif family.equation_labels:
            names = [f"{label}: {name}" for name in names]
        with np.errstate(invalid="ignore"):
            shares = [np.divide(one.shares[:-2], sum(one.shares[:-2])) for one in (before, after)]
        tables.append(_bins(names, shares[0], shares[1], old, new))
    return pd.concat(tables).assign(psi=lambda table: table["psi"] / len(tables))


def _labels(predictor: Predictor, name: str, histogram: Histogram) -> list[str]:
    encoder, edges = predictor.encoder, histogram.edges or []
    if found := encoder and levels_of(encoder, name):
        return [*map(str, found[1]), GAPS, UNSEEN]
    texts = [f"{edge:.15g}" for edge in edges]
    if encoder and encoder.state.kinds[name] == "date":
        texts = [str(np.datetime64(round(edge * 1440), "m")) for edge in edges]
    return [*ranges(texts), GAPS, UNSEEN]


def short(numbers: list[float], digits: int = 3) -> list[str]:
    """Write sorted numbers with so many `digits`, or as many more as tell them apart."""
    spellings = ([f"{number:.{count}g}" for number in numbers] for count in range(digits, 18))
    return next(texts for texts in spellings if len(set(texts)) == len(set(numbers)))


def ranges(edges: list[str]) -> list[str]:
    if not edges:
        return ["all"]
    inner = [f"{low} to {high}" for low, high in pairwise(edges)]
    return [f"below {edges[0]}", *inner, f"{edges[-1]} or more"]


def _notes(
    fitted: Fitted, old: Distributions, new: Distributions, chance: "pd.Series[Any]"
) -> list[str]:
    names = fitted.predictor.variables
    notes = [f"A shift counts as moderate from a PSI of {MODERATE}, and as large from {LARGE}."]
    if unscored := new.scores[0].shares[-2]:
        is_aliased = fitted.predictor.null_direction is not None
        aliasing = ", or because aliased terms disagree" if is_aliased else ""
        notes.append(
            f"{100 * unscored:.3g}% of the rows have no score, for a gap or an unseen level"
            f"{aliasing}. They count in the variables' PSI, and not in the score's."
        )
    if noisy := chance.index[chance >= MODERATE / 2].tolist():
        notes.append(
            f"There are few independent rows for the bins of {preview(noisy)}: chance alone "
            f"gives a PSI of up to {chance.max():.2f} on average."
        )
    if len(names) > MOST_VARIABLES:
        notes.append(f"With over {MOST_VARIABLES:,} variables, only the score is compared.")
    elif absent := [name for name in names if name not in new.variables.keys() & old.variables]:
        notes.append(f"The data lacks {preview(absent)}, which the score does not need.")
    return notes


def split_segments(rows: Scored) -> tuple["pd.Index[Any]", list[Integers]]:
    """Return the labels of the `segments`, and their entries. Rows without a label are one too."""
    assert rows.segments is not None
    groups = rows.segments.groupby(list(rows.segments), observed=True, dropna=False)
    if len(sizes := groups.size()) > SEGMENTS:
        raise DataError(
            f"{option('by')} makes {len(sizes):,} segments, and the limit is {SEGMENTS:,}. Group "
            "its values first, such as dates into months."
        )
    order = np.argsort(groups.ngroup().to_numpy(), kind="stable")
    return sizes.index, np.split(order, np.cumsum(sizes.to_numpy())[:-1])


def by_segment(predictor: Predictor, rows: Scored, threshold: Any, costs: Any) -> pd.DataFrame:
    """The measures of each of the `segments` of `rows`."""
    (index, segments), records = split_segments(rows), []
    for entries in segments:
        one = Evaluation(predictor, rows.take(entries), threshold, costs)
        worked = workings(one)
        record: dict[str, float] = {"nobs": one.nobs}
        if (event := worked.event) is not None:
            events, weights = worked.counts[event].sum(), worked.truth.weights
            predicted = float(np.average(worked.rows.probabilities[:, event], weights=weights))
            record |= {
                "events": worked.shown_counts[event].sum(),
                "observed": events / weights.sum(),
                "predicted": predicted,
            }
        lower, upper = worked.interval("auc")
        record |= {"auc": one.auc, "auc_lower": lower, "auc_upper": upper, "gini": one.gini}
        records.append(record | measures(one) | further_measures(one))
    table = pd.DataFrame(records, index)
    notes = [IN_SAMPLE if rows.were_fitted else None, *rows.sampling.notes()]
    if rows.dropped:
        notes.append(f"Of all the rows, {describe_dropped(rows.dropped)}.")
    if table["auc"].isna().any():
        notes.append("A segment with only one class has no measures of ranking or calibration.")
    return with_notes(table, notes)
