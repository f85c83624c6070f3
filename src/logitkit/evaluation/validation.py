"""Estimate how a model will do on new rows, by repeating its whole fit on resamples."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.choices import require_count, require_one_of
from logitkit.errors import ConvergenceWarning, DataError, SeparationWarning, unknown_column
from logitkit.evaluation.decisions import evaluate, judge
from logitkit.evaluation.folds import kept_labels, make_splits
from logitkit.evaluation.outcomes import Truth, truth_of
from logitkit.evaluation.printing import TITLES, measures, number
from logitkit.evaluation.rows import Request, Scored, own_rows, training_rows
from logitkit.fitting.observations import Observations
from logitkit.fitting.options import Options
from logitkit.fitting.problem import prepare
from logitkit.progress import progress_line
from logitkit.results.fitted import Fitted
from logitkit.results.predictor import Predictor
from logitkit.results.run import fit_problem
from logitkit.sources.threads import parallel
from logitkit.text import aligned, paragraph, plural, preview


@dataclass(frozen=True, repr=False)
class Validation:
    """The result of `Model.validate`."""

    method: str
    scores: pd.DataFrame
    """By measure: `apparent` on the training rows, less `optimism`, is `validated`."""
    resamples: int
    """How many bootstrap samples or folds there were."""
    separated: int
    """How many had separated classes. Their limiting predictions are included in the scores."""
    unconverged: int
    """How many fits stopped short of the optimum. They are included too."""
    failed: dict[str, int]
    """How many could not be fitted and are left out, by reason."""

    def __repr__(self) -> str:
        noun = "bootstrap sample" if self.method == "bootstrap" else "fold"
        cells = [[TITLES[str(name)], *map(number, row)] for name, row in self.scores.iterrows()]
        commonest = Counter(self.failed).most_common(3)
        notes = [f"Left out {plural(count, noun)}: {why}" for why, count in commonest]
        if self.unconverged:
            notes.append(f"The fit did not converge in {plural(self.unconverged, noun)}.")
        if self.separated:
            notes.append(
                f"The classes were separated in {plural(self.separated, noun)}. Such a fit is "
                "certain about some rows, and each wrong certainty costs 36 in log-loss. A "
                "penalty, a prior or lk.Firth() avoids this."
            )
        table = aligned([["", *self.scores.columns], *cells])
        lines = [f"Validation by {plural(self.resamples, noun)}", "", *table]
        return "\n".join(lines + [""] * bool(notes) + list(map(paragraph, notes)))


@dataclass
class _Refitter:
    """Fits as the model was fitted, and keeps count of what goes wrong instead of warning."""

    model: Predictor
    options: Options
    warned: Counter[type[Warning]] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)

    def fit(self, rows: Observations) -> Predictor | None:
        outcome = self.model.outcome
        counts = np.bincount(truth_of(rows, outcome).classes, minlength=len(outcome.classes))
        try:
            if absent := [outcome.classes[k] for k in np.flatnonzero(counts == 0)]:
                raise DataError(f"There was no row of {preview(absent)} to fit to.")
            fitted, notices = fit_problem(prepare(rows, self.options), self.options)
        except DataError as error:
            self.failed[str(error)] += 1
            return None
        self.warned.update({kind for kind, _ in notices})
        return replace(fitted.predictor, threshold=self.model.threshold)

    def require_success(self, successes: int) -> None:
        if not successes:
            raise DataError(f"No resample could be fitted. {self.failed.most_common(1)[0][0]}")


def validate(
    fitted: Fitted, method: str, resamples: int | None, groups: Any, seed: int, progress: bool
) -> Validation:
    require_one_of("method", method, ("bootstrap", "cv"))
    if resamples is None:
        resamples = 200 if method == "bootstrap" else 10
    require_count("resamples", resamples, 2)
    require_count("seed", seed, 0)
    rows = training_rows(fitted, "`validate`", "Fit the model again, to data in memory.")
    predictor, options = fitted.predictor, fitted.require_training("`validate`").options
    apparent = _measures(predictor, rows)
    rows = _individuals(_with_groups(rows, groups), predictor)
    refitter = _Refitter(
        predictor, replace(options, family=predictor.outcome.family, progress=False)
    )

    def announced(items: Iterator[Any]) -> Iterator[Any]:
        for count, item in enumerate(items, 1):
            if report:
                report(f"{count:,} of {resamples:,}")
            yield item

    with parallel(options.threads), progress_line(progress, "Validating") as report:
        if method == "bootstrap":
            optimism = _optimism(refitter, rows, announced(_samples(rows, resamples, seed)))
        else:
            optimism = apparent - _held_out(refitter, announced(_folds(rows, resamples, seed)))
    scores = {"apparent": apparent, "optimism": optimism, "validated": apparent - optimism}
    return Validation(
        method,
        pd.DataFrame(scores),
        resamples,
        refitter.warned[SeparationWarning],
        refitter.warned[ConvergenceWarning],
        dict(refitter.failed),
    )


def _scored(predictor: Predictor, rows: Observations) -> Scored:
    return own_rows(predictor, rows, Request(unseen="baseline"))


def _measures(predictor: Predictor, rows: Observations) -> "pd.Series[float]":
    return pd.Series(measures(evaluate(predictor, _scored(predictor, rows))))


def _optimism(
    refitter: _Refitter, rows: Observations, samples: Iterator[Observations]
) -> "pd.Series[float]":
    """How much better a fit does, on average, on its own sample than on the rows it came from."""
    gaps = [
        _measures(predictor, sample) - _measures(predictor, rows)
        for sample in samples
        if (predictor := refitter.fit(sample))
    ]
    refitter.require_success(len(gaps))
    return pd.DataFrame(gaps).mean()  # skips a sample in which a measure is undefined


def _held_out(
    refitter: _Refitter, folds: Iterator[tuple[Observations, Observations]]
) -> "pd.Series[float]":
    """Measure all held-out predictions together, since one fold may have too few events."""
    truths, probabilities = [], []
    for train, test in folds:
        if test.rows and (predictor := refitter.fit(train)):
            scored = _scored(predictor, test)
            truths.append(scored.truth)
            probabilities.append(predictor.probabilities(scored.finite, scored.along))
    refitter.require_success(len(truths))
    classes = np.concatenate([truth.classes for truth in truths])
    weights = np.concatenate([truth.weights for truth in truths])
    pooled = np.concatenate(probabilities)
    rows = Scored(Truth(np.arange(len(pooled)), classes, weights), pooled, None, len(pooled), False)
    return pd.Series(measures(judge(refitter.model, rows, pooled)))


def _with_groups(rows: Observations, groups: Any) -> Observations:
    """Put `groups` in the place of the fit's clusters: both name rows that stay together."""
    if groups is None:
        return rows
    if not isinstance(groups, str):
        return replace(rows, cluster=kept_labels("`groups`", groups, rows))
    if not isinstance(rows.features, pd.DataFrame):
        raise DataError(
            f"X has no column names, so {groups!r} cannot be looked up. Pass the values."
        )
    if groups not in rows.features.columns:
        raise unknown_column(groups, rows.features.columns)
    used = replace(rows, positions=None, dropped={})
    return replace(rows, cluster=kept_labels("`groups`", rows.features[groups], used))


def _individuals(rows: Observations, predictor: Predictor) -> Observations:
    """Turn grouped counts into weighted rows of one class each."""
    if rows.trials is None:
        return rows
    truth = truth_of(rows, predictor.outcome)
    return replace(
        rows.take(truth.rows), response=truth.classes, weights=truth.weights, trials=None
    )


def _frequencies(rows: Observations) -> Integers | None:
    """The weights, if they count individuals that may be drawn one by one."""
    weights = rows.weights
    if weights is None or rows.cluster is not None or (weights % 1).any():
        return None
    return weights.astype(np.int64) if rows.rows < weights.sum() < 2**53 else None


def _reweighted(rows: Observations, counts: Integers | Floats) -> Observations:
    counted = np.flatnonzero(counts)
    return replace(rows.take(counted), weights=counts[counted].astype(np.float64))


def _samples(rows: Observations, count: int, seed: int) -> Iterator[Observations]:
    rng, frequencies = np.random.default_rng(seed), _frequencies(rows)
    units = np.arange(rows.rows) if rows.cluster is None else pd.factorize(rows.cluster)[0]
    size = units.max() + 1
    for _ in range(count):
        if frequencies is not None:
            total = frequencies.sum()
            yield _reweighted(rows, rng.multinomial(total, frequencies / total))
        else:
            # Rows are repeated, not weighted, so that medians and knots see the sample too.
            draws = np.bincount(rng.integers(size, size=size), minlength=size)
            yield rows.take(np.repeat(np.arange(rows.rows), draws[units]))


def _folds(
    rows: Observations, count: int, seed: int
) -> Iterator[tuple[Observations, Observations]]:
    if (frequencies := _frequencies(rows)) is None:
        for train, test in make_splits(rows, count, None, seed):
            yield rows.take(train), rows.take(test)
        return
    rng, remaining = np.random.default_rng(seed), frequencies
    for folds_left in range(count, 0, -1):
        held_out = rng.binomial(remaining, 1 / folds_left)
        remaining = remaining - held_out
        yield _reweighted(rows, frequencies - held_out), _reweighted(rows, held_out)
