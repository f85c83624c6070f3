"""Predictions beside the observed classes, and how those rows were sampled."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers, Mask
from logitkit.families.family import Family
from logitkit.fitted.fitted import Fitted
from logitkit.formula.levels import as_level, match_levels
from logitkit.inference.sampling.imputed import Imputed
from logitkit.inference.sampling.independent import Sampling
from logitkit.inference.sampling.plan import weights_count_individuals
from logitkit.inference.sampling.spread import Spread
from logitkit.limits import CLASSES
from logitkit.problem.labels import event_counts
from logitkit.problem.observations import Observations


@dataclass(frozen=True)
class Truth:
    """A row of grouped counts, or of a share, appears twice, once for each class."""

    rows: Integers  # each entry's row in the observations
    classes: Integers  # -1 for a label that the model does not know
    weights: Floats
    counts: Floats | None = None  # how many were observed, if `weights` do not count individuals

    def take(self, entries: Integers | Mask) -> "Truth":
        counts = None if self.counts is None else self.counts[entries]
        return Truth(self.rows[entries], self.classes[entries], self.weights[entries], counts)


def truth_of(observations: Observations, family: Family) -> Truth:
    """Number the observed labels as the classes of `family`."""
    rows = np.arange(observations.rows)
    # The weights are copied, since they may be the user's own array, which could change before the
    # measures are computed.
    weights = np.ones(len(rows)) if observations.weights is None else observations.weights.copy()
    counts = None if weights_count_individuals(observations) else np.ones(len(rows))
    if (both := _split_by_class(observations)) is not None:
        weights = np.tile(weights, 2) * both
        classes = np.repeat([0, 1], len(rows))
        whole = Truth(np.tile(rows, 2), classes, weights, None if counts is None else both)
        return whole.take(weights > 0)
    codes, labels = pd.factorize(observations.response)
    # Only the first labels are matched. A continuous column given by mistake has millions, and a
    # few are enough to show that it is not the response.
    places = np.full(len(labels), -1)
    some = [as_level(label) for label in labels[: 2 * CLASSES]]
    places[: len(some)] = match_levels(some, family.classes, observations.response_name)
    return Truth(rows, places[codes], weights, counts)


def _split_by_class(rows: Observations) -> Floats | None:
    """How much of each row is no event, and then how much is; None if its response is a label."""
    if rows.is_fractional:
        return np.concatenate([1 - rows.response, rows.response])
    if rows.trials is None:
        return None
    events = event_counts(rows.response_name, rows.response, rows.trials)
    return np.concatenate([rows.trials - events, events])


@dataclass(frozen=True)
class Scored:
    """Rows with both a prediction and an observed class."""

    truth: Truth
    probabilities: Floats  # a row per entry of `truth`, and a column per class
    # Whether separation makes some probabilities exactly 0 or 1, as opposed to merely rounding to
    # it.
    is_separated: bool
    nobs: int
    in_sample: bool
    dropped: dict[str, int] = field(default_factory=dict)
    sampling: Sampling = field(default_factory=Sampling)  # how the entries of `truth` were sampled
    segments: pd.DataFrame | None = None  # the labels of `Request.by`, for each entry of `truth`
    places: Integers | None = None  # for each entry of `truth`, its row in the user's table
    m: int = 1  # for a pooled model, how many completed tables are stacked in these rows
    # Whether the AUC's standard error is to be DeLong's, as it is when the fit asked for textbook
    # computations.
    wants_delong: bool = False
    repeats_training: bool = False  # whether data was given, and proved to be the training rows

    @property
    def were_fitted(self) -> bool:
        return self.in_sample or self.repeats_training

    def take(self, entries: Integers) -> "Scored":
        """Some entries of `truth`, such as those of one segment."""
        truth = self.truth.take(entries)
        return replace(
            self,
            truth=truth,
            probabilities=self.probabilities[entries],
            nobs=math.ceil(len(pd.unique(truth.rows)) / self.m),
            sampling=self.sampling.take(entries),
            segments=None,
            places=None if self.places is None else self.places[entries],
        )

    def over_tables(self, fitted: Fitted) -> "Scored":
        """Mark the predictions for a model's own rows, if those are several completed tables."""
        m, truth = fitted.member_count, self.truth
        if m == 1:
            return self
        truth = truth if truth.counts is None else replace(truth, counts=truth.counts / m)
        sampling = Imputed(self.sampling, truth.rows // (self.nobs // m), m)
        return replace(self, truth=truth, nobs=fitted.facts.nobs, sampling=sampling, m=m)

    def spread(
        self, influence: Callable[[], Floats], if_independent: float | None = None
    ) -> Spread:
        """The spread of a statistic that one more of each entry would move by `influence`."""
        return self.sampling.spread(influence, self.truth.weights, if_independent)


def describe_dropped(dropped: Mapping[str, int]) -> str:
    return "; ".join(f"{count:,} left out for {reason}" for reason, count in dropped.items())
