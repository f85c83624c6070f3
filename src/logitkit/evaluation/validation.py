"""Estimate how a model will do on new rows, by repeating its whole fit on resamples."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.errors import (
    ConvergenceWarning,
    DataError,
    SeparationWarning,
    require_count,
    require_one_of,
)
from logitkit.evaluation.decisions import evaluate, judge
from logitkit.evaluation.folds import Fold, bootstrap_samples, make_folds
from logitkit.evaluation.outcomes import Truth, truth_of
from logitkit.evaluation.printing import TITLES, measures, number
from logitkit.evaluation.rows import (
    Request,
    Scored,
    own_rows,
    training_rows,
    with_clusters,
)
from logitkit.fitted.assemble import fit_data
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.problem.data import Data
from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.progress import progress_line
from logitkit.text import aligned, paragraph, plural, preview
from logitkit.threads import parallel


@dataclass(frozen=True, repr=False)
class Validation:
    """The result of `Model.validate`."""

    method: str
    scores: pd.DataFrame
    """By measure: `apparent` on the training rows, less `optimism`, is `validated`."""
    resamples: int
    """How many bootstrap samples or folds there were."""
    separated: int
    """How many had separated classes. Their limiting predictions are included in the scores.

    The calibration slope alone leaves out the rows that such a fit is certain about.
    """
    unconverged: int
    """How many fits stopped short of the optimum. They are included too."""
    failed: dict[str, int]
    """How many could not be fitted and are left out, by reason."""
    undefined: dict[str, int] = field(default_factory=dict)
    """By measure, how many bootstrap samples left it undefined, and so are not in its mean."""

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
                "certain about some rows. The calibration slope leaves those rows out, since their "
                "log-odds are infinite, so it does not show that overfitting. The other measures "
                "include them, and each wrong certainty costs 36 in log-loss, an arbitrary limit. "
                "A penalty, a prior or lk.Firth() avoids this."
            )
        if self.undefined:
            counts = ", ".join(f"{TITLES[name]} {n:,}" for name, n in self.undefined.items())
            notes.append(f"Samples left out of a measure that they leave undefined: {counts}.")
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
        family = self.model.family
        counts = np.bincount(truth_of(rows, family).classes, minlength=len(family.classes))
        try:
            if absent := [family.classes[k] for k in np.flatnonzero(counts == 0)]:
                raise DataError(f"There was no row of {preview(absent)} to fit to.")
            fitted = fit_data(Data.of(rows, self.options))
        except DataError as error:
            self.failed[str(error)] += 1
            return None
        self.warned.update({kind for kind, _ in fitted.notices})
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
    predictor, family = fitted.predictor, fitted.family
    options = fitted.require_training("`validate`", reads_rows=False).options
    if groups is not None:  # like clusters, these name rows that stay together
        rows = with_clusters(fitted, rows, "groups", groups)
    apparent = _measures(predictor, rows)
    refitter = _Refitter(predictor, replace(options, family=family.name, progress=False))

    def announced(items: Iterator[Any]) -> Iterator[Any]:
        for count, item in enumerate(items, 1):
            if report:
                report(f"{count:,} of {resamples:,}")
            yield item

    undefined = {}
    with parallel(options.threads), progress_line(progress, "Validating") as report:
        if method == "bootstrap":
            samples = bootstrap_samples(rows, family, resamples, seed)
            gaps = _optimism(refitter, rows, announced(samples))
            optimism = gaps.mean()
            undefined = {str(name): int(n) for name, n in gaps.isna().sum().items() if n}
        else:
            folds = make_folds(rows, family, resamples, None, seed)[1]
            optimism = apparent - _held_out(refitter, announced(folds))
    scores = {"apparent": apparent, "optimism": optimism, "validated": apparent - optimism}
    return Validation(
        method,
        pd.DataFrame(scores),
        resamples,
        refitter.warned[SeparationWarning],
        refitter.warned[ConvergenceWarning],
        dict(refitter.failed),
        undefined,
    )


def _scored(predictor: Predictor, rows: Observations) -> Scored:
    return own_rows(predictor, rows, Request(unseen="baseline"))


def _measures(predictor: Predictor, rows: Observations) -> "pd.Series[float]":
    return pd.Series(measures(evaluate(predictor, _scored(predictor, rows))))


def _optimism(
    refitter: _Refitter, rows: Observations, samples: Iterator[Observations]
) -> pd.DataFrame:
    """How much better each fit does on its own sample than on the rows that it came from."""
    gaps = [
        _measures(predictor, sample) - _measures(predictor, rows)
        for sample in samples
        if (predictor := refitter.fit(sample))
    ]
    refitter.require_success(len(gaps))
    return pd.DataFrame(gaps)


def _held_out(refitter: _Refitter, folds: Iterator[Fold]) -> "pd.Series[float]":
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
    # Only the presence of `along` is read: it says that a probability of 0 or 1 is a limit.
    along = np.zeros(len(pooled)) if refitter.warned[SeparationWarning] else None
    truth = Truth(np.arange(len(pooled)), classes, weights)
    rows = Scored(truth, pooled, along, len(pooled), False)
    return pd.Series(measures(judge(refitter.model, rows, pooled)))
