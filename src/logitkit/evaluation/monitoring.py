"""Monitor a model: drift from its training rows, measures by segment, and recalibration."""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq, newton
from scipy.special import expit, logit

from logitkit.arrays import Floats
from logitkit.errors import DataError, UnavailableError, require_number
from logitkit.evaluation.measures import further_measures, measures
from logitkit.evaluation.metrics import IN_SAMPLE, Evaluation
from logitkit.evaluation.rows import Request, model_rows, unlabelled_rows
from logitkit.evaluation.scored import Scored, describe_dropped
from logitkit.fitted.distributions import (
    MOST_VARIABLES,
    Distributions,
    Histogram,
    distributions,
    levels_of,
)
from logitkit.fitted.fitted import PROFILE_LIMITS, PROFILE_P, SAVED_CONE, SD_LIMITS, Fitted
from logitkit.fitted.percentiles import PERCENTILES, percentiles_to_save
from logitkit.fitted.predictor import Predictor
from logitkit.inference.conditions import with_notes
from logitkit.limits import SEGMENTS
from logitkit.problem.observations import MISSING
from logitkit.text import option, preview

# The usual rule of thumb in credit scoring: the PSI from which a shift is moderate, and large.
MODERATE, LARGE = 0.1, 0.25
# An empty bin would make the PSI infinite, so it counts as holding this much of a row.
EMPTY_BIN = 0.5
SCORE, GAPS, UNSEEN = "score", "(missing)", "(unseen)"
# No change of the intercept beyond this moves a probability that is not already 0 or 1.
LARGEST_SHIFT = 500.0


def stability(fitted: Fitted, request: Request, against: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the table of `Model.stability`, and its detail."""
    predictor = fitted.predictor
    if against is not None:
        other = _by_name(request, against)
        old = distributions(predictor, *unlabelled_rows(fitted, other))
    elif (found := fitted.training_distributions()) is None:
        raise UnavailableError(
            "This model does not have the distribution of its training rows, as when they were "
            f"streamed or an earlier release saved it. Pass rows to compare with as "
            f"{option('against')}."
        )
    else:
        old = _with_gaps(fitted, found)
    new = distributions(predictor, *unlabelled_rows(fitted, request), like=old)
    tables = {SCORE: _score_bins(predictor, old, new)}
    for name in filter(new.variables.__contains__, old.variables):
        before, after = old.variables[name], new.variables[name]
        key = f"{name} (variable)" if name == SCORE else name
        labels = _labels(predictor, name, before)
        tables[key] = _bins(labels, np.array(before.shares), np.array(after.shares), old, new)
    bins = pd.concat(tables, names=["variable", "bin"])
    by_variable = bins["psi"].groupby(level=0, sort=False)
    psi = by_variable.sum(min_count=1).reindex(list(tables))
    chance = (by_variable.size() - 1) * (1 / old.size + 1 / new.size)
    notes = _notes(fitted, old, new, chance)
    histograms = [new.scores[0], *(new.variables[k] for k in old.variables if k in new.variables)]
    verdicts = pd.cut(psi, [-1, MODERATE, LARGE, np.inf], False, ["small", "moderate", "large"])
    table = psi.to_frame().assign(
        shift=verdicts.astype(object),
        missing=[_gaps(*pair) for pair in zip(tables.values(), histograms, strict=True)],
        unseen=[one.shares[-1] for one in histograms],
    )
    return with_notes(table, notes), with_notes(bins, notes)


def _with_gaps(fitted: Fitted, found: Distributions) -> Distributions:
    """Count the gaps that the fit dropped or imputed beforehand, or they would look like drift."""
    facts, variables = fitted.facts, dict(found.variables)
    given = facts.nobs + sum(n for reason, n in facts.dropped.items() if reason.startswith(MISSING))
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


def _score_bins(predictor: Predictor, old: Distributions, new: Distributions) -> pd.DataFrame:
    """Of the rows that have a score. With a score per class, the index is their mean."""
    family, tables = predictor.family, []
    for label, before, after in zip(family.classes, old.scores, new.scores, strict=False):
        edges = before.edges or []
        names = _ranges(_short(expit(edges).tolist() if family.has_threshold else edges))
        if family.has_score_per_class:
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
    return [*_ranges(texts), GAPS, UNSEEN]


def _short(numbers: list[float]) -> list[str]:
    """Write sorted numbers with three digits, or as many more as tell them apart."""
    spellings = ([f"{number:.{digits}g}" for number in numbers] for digits in range(3, 18))
    return next(texts for texts in spellings if len(set(texts)) == len(set(numbers)))


def _ranges(edges: list[str]) -> list[str]:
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
        aliasing = ", or because aliased terms disagree" * is_aliased
        notes.append(
            f"{100 * unscored:.3g}% of the rows have no score, for a gap or an unseen level"
            f"{aliasing}. They count in the variables' PSI, and not in the score's."
        )
    if noisy := chance.index[chance >= MODERATE / 2].tolist():
        notes.append(
            f"There are few rows for the bins of {preview(noisy)}: chance alone gives a PSI of up "
            f"to {chance.max():.2f} on average."
        )
    if len(names) > MOST_VARIABLES:
        notes.append(f"With over {MOST_VARIABLES:,} variables, only the score is compared.")
    elif absent := [name for name in names if name not in new.variables.keys() & old.variables]:
        notes.append(f"The data lacks {preview(absent)}, which the score does not need.")
    return notes


def recalibrate(
    fitted: Fitted, event_rate: float | None, oversampled: bool, request: Request
) -> Fitted:
    """See `Model.recalibrate`."""
    predictor, facts, family = fitted.predictor, fitted.facts, fitted.family
    if not (family.has_threshold and predictor.intercept):
        kind = "has none" if family.has_threshold else f"is {family.name}"
        raise UnavailableError(
            f"`recalibrate` moves the intercept of a binary model, and this one {kind}."
        )
    if event_rate is not None:
        require_number("event_rate", event_rate, 0, 1, above=True)
        if event_rate == 1:
            raise DataError(f"{option('event_rate')} is a share, and must be below 1.")
    if request.data is not None:
        if oversampled:
            raise DataError(
                f"Give either the portfolio's rows or {option('oversampled')}, not both."
            )
        given, (event_rate, shift) = event_rate, _shift_on_rows(fitted, event_rate, request)
        if predictor.random:  # log-odds that are averaged over groups move less than the intercept

            def remainder(tried: float) -> float:
                moved = replace(fitted, predictor=_with_intercept(predictor, tried))
                return _shift_on_rows(moved, given, request)[1]

            shift = float(newton(remainder, shift, tol=1e-10))
    elif event_rate is None:
        raise DataError(f"Give {option('event_rate')}, or rows with their outcomes.")
    elif any(
        one is not None for one in (request.y, request.weights, request.trials, request.offset)
    ):
        raise DataError("Labels, weights, trials and offsets need the data that they belong to.")
    elif not oversampled:
        shift = _shift_to(event_rate, *_training_log_odds(fitted))
    elif facts.event_rate is None:
        raise UnavailableError(
            "This model's file does not have the event rate of its training rows. Give rows of "
            f"the portfolio as well as {option('event_rate')}."
        )
    else:
        shift = float(logit(event_rate) - logit(facts.event_rate))
    return _shifted(fitted, shift, event_rate)


def _shift_on_rows(fitted: Fitted, rate: float | None, request: Request) -> tuple[float, float]:
    """Return the rate, and what to add to the log-odds for it to be the rows' mean probability."""
    event, weights = fitted.family.event or 0, None
    if rate is None:
        rows = model_rows(fitted, request, "`recalibrate`")
        probabilities, weights = rows.probabilities, rows.truth.weights
        rate = float(np.average(rows.truth.classes == event, weights=weights))
    elif request.y is not None:
        raise DataError(f"Give either the outcomes or {option('event_rate')}, not both.")
    else:
        _, scores, weights = unlabelled_rows(fitted, request)
        is_scored = ~np.isnan(scores[0][:, 0])
        if not is_scored.any():
            raise DataError("No row can be scored, since each has a gap or an unseen level.")
        probabilities = fitted.predictor.probabilities(*scores)[is_scored]
        weights = None if weights is None else weights[is_scored]
    with np.errstate(divide="ignore"):
        log_odds = np.log(probabilities[:, event]) - np.log(probabilities[:, 1 - event])
    return rate, _shift_to(rate, log_odds, weights)


def _training_log_odds(fitted: Fitted) -> Floats:
    """Two rows: log-odds that stand for those of the training rows, and their weights."""
    found = None if _is_averaged(fitted.predictor) else fitted.training_distributions()
    if found is None or not found.quadrature:
        raise UnavailableError(
            "This model does not have the scores of its training rows, as when they were streamed "
            f"or an earlier release saved it. Give rows with {option('event_rate')}."
        )
    return np.array(found.quadrature)


def _is_averaged(predictor: Predictor) -> bool:
    """Log-odds that are averaged over groups do not move as far as the intercept."""
    return predictor.random is not None and predictor.random.mode == "average"


def _shift_to(rate: float, log_odds: Floats, weights: Floats | None) -> float:
    def excess(shift: float) -> float:
        return float(np.average(expit(log_odds + shift), weights=weights)) - rate

    if not excess(-LARGEST_SHIFT) < 0 < excess(LARGEST_SHIFT):
        raise DataError(
            f"No intercept gives these rows a mean probability of {rate:.4g}. They need both "
            "classes, and probabilities other than 0 and 1."
        )
    return float(brentq(excess, -LARGEST_SHIFT, LARGEST_SHIFT, xtol=1e-13))


def _with_intercept(predictor: Predictor, shift: float) -> Predictor:
    coef = predictor.coef.copy()
    coef[0, 0] += shift
    return replace(predictor, coef=coef)


def _shifted(fitted: Fitted, shift: float, rate: float) -> Fitted:
    """The result is not the fit of the training rows, so it keeps only what a saved model does."""
    predictor, facts = fitted.predictor, fitted.facts
    with suppress(DataError):  # the model stands even if its rows were changed
        fitted.training_means()
        fitted.training_distributions()
        percentiles_to_save(fitted)
    kept = SD_LIMITS, PERCENTILES, SAVED_CONE
    cache: dict[Any, Any] = {k: v for k, v in fitted.cache.items() if k in kept}
    if {PROFILE_LIMITS, PROFILE_P} <= fitted.cache.keys():
        cache |= {key: fitted.cache[key].copy() for key in (PROFILE_LIMITS, PROFILE_P)}
        cache[PROFILE_LIMITS][0] += shift
        cache[PROFILE_P][0] = math.nan
    if found := None if _is_averaged(predictor) else fitted.distributions:
        (score,) = found.scores
        edges = [edge + shift for edge in score.edges or []]
        grid = found.quadrature and np.add(found.quadrature, [[shift], [0.0]]).tolist()
        found = replace(found, scores=[replace(score, edges=edges)], quadrature=grid)
    note = (
        f"Recalibrated to an event rate of {rate:.4g}, by adding {shift:.4f} to the intercept. "
        "Standard errors and measures of fit are those of the fit before that."
    )
    own_rate = facts.event_rate and float(expit(logit(facts.event_rate) + shift))
    return replace(
        fitted,
        predictor=_with_intercept(predictor, shift),
        facts=replace(facts, event_rate=own_rate, notes=[*facts.notes, note]),
        _training=None,
        imputations=None,
        cache=cache,
        distributions=found,
    )


def by_segment(predictor: Predictor, rows: Scored, threshold: Any, costs: Any) -> pd.DataFrame:
    """The measures of each of the `segments` of `rows`. Rows without a label are one too."""
    assert rows.segments is not None
    groups = rows.segments.groupby(list(rows.segments), observed=True, dropna=False)
    if len(sizes := groups.size()) > SEGMENTS:
        raise DataError(
            f"{option('by')} makes {len(sizes):,} segments, and the limit is {SEGMENTS:,}. Group "
            "its values first, such as dates into months."
        )
    order, records = np.argsort(groups.ngroup().to_numpy(), kind="stable"), []
    for entries in np.split(order, np.cumsum(sizes.to_numpy())[:-1]):
        one = Evaluation(predictor, rows.take(entries), threshold, costs)
        record: dict[str, float] = {"nobs": one.nobs}
        if (event := one._event) is not None:
            events, weights = one._counts[event].sum(), one._truth.weights
            predicted = float(np.average(one._rows.probabilities[:, event], weights=weights))
            record |= {
                "events": one._shown_counts[event].sum(),
                "observed": events / weights.sum(),
                "predicted": predicted,
            }
        lower, upper = one._interval_of("auc")
        record |= {"auc": one.auc, "auc_lower": lower, "auc_upper": upper, "gini": one.gini}
        records.append(record | measures(one) | further_measures(one))
    table = pd.DataFrame(records, sizes.index)
    notes = [IN_SAMPLE if rows.in_sample else None, *rows.sampling.notes()]
    if rows.dropped:
        notes.append(f"Of all the rows, {describe_dropped(rows.dropped)}.")
    if table["auc"].isna().any():
        notes.append("A segment with only one class has no measures of ranking or calibration.")
    return with_notes(table, notes)
