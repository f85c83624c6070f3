"""Predictions beside the observed classes, and the variance of a statistic of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers, Mask
from logitkit.estimators.covariance import quantile
from logitkit.families.family import Family
from logitkit.fitted.fitted import Fitted
from logitkit.formula.levels import as_level, match_levels
from logitkit.limits import CLASSES
from logitkit.problem.labels import event_counts
from logitkit.problem.observations import Observations
from logitkit.problem.survey_design import SurveyRows


@dataclass(frozen=True)
class Truth:
    """A row of grouped counts appears twice, once for each class."""

    rows: Integers  # of the observations
    classes: Integers  # -1 for a label that the model does not know
    weights: Floats
    counts: Floats | None = None  # how many were observed, if `weights` are a survey's

    def take(self, entries: Integers | Mask) -> "Truth":
        counts = None if self.counts is None else self.counts[entries]
        return Truth(self.rows[entries], self.classes[entries], self.weights[entries], counts)


def truth_of(observations: Observations, family: Family) -> Truth:
    """Number the observed labels as the classes of `family`."""
    rows = np.arange(observations.rows)
    # A copy, since measures are computed later and the weights may be the user's own array.
    weights = np.ones(len(rows)) if observations.weights is None else observations.weights.copy()
    counts = np.ones(len(rows)) if observations.survey else None
    if (trials := observations.trials) is not None:
        events = event_counts(observations.response_name, observations.response, trials)
        both = np.concatenate([trials - events, events])
        weights = np.tile(weights, 2) * both
        classes = np.repeat([0, 1], len(rows))
        whole = Truth(np.tile(rows, 2), classes, weights, None if counts is None else both)
        return whole.take(weights > 0)
    codes, labels = pd.factorize(observations.response)
    # A continuous column has millions of labels, and a few of them show that it is the wrong one.
    places = np.full(len(labels), -1)
    some = [as_level(label) for label in labels[: 2 * CLASSES]]
    places[: len(some)] = match_levels(some, family.classes, observations.response_name)
    return Truth(rows, places[codes], weights, counts)


@dataclass(frozen=True)
class Scored:
    """Rows with both a prediction and an observed class."""

    truth: Truth
    probabilities: Floats  # a row per entry of `truth`, and a column per class
    is_separated: bool  # whether a probability of 0 or 1 is a limit, and not a rounding
    nobs: int
    in_sample: bool
    dropped: dict[str, int] = field(default_factory=dict)
    clusters: Integers | None = None  # numbered from 0
    clusters_given: bool = False  # whether they are named here or by random terms, not by `fit`
    lacks_clusters: bool = False  # whether the fit had clusters, and these rows name none
    segments: pd.DataFrame | None = None  # the labels of `Request.by`, for each entry of `truth`
    survey: SurveyRows | None = None  # likewise
    # For a pooled model's own rows: which of its `m` completed tables each entry is from.
    tables: Integers | None = None
    m: int = 1

    def take(self, entries: Integers) -> "Scored":
        """Some entries of `truth`, such as those of one segment."""
        truth = self.truth.take(entries)
        return replace(
            self,
            truth=truth,
            probabilities=self.probabilities[entries],
            nobs=math.ceil(len(pd.unique(truth.rows)) / self.m),
            clusters=None if self.clusters is None else pd.factorize(self.clusters[entries])[0],
            segments=None,
            survey=self.survey and self.survey.take(entries),
            tables=None if self.tables is None else self.tables[entries],
        )

    def over_tables(self, fitted: Fitted) -> "Scored":
        """Mark the scores of all a model's own rows, if those are several completed tables."""
        if fitted.imputations is None:
            return self
        m, truth = fitted.imputations.m, self.truth
        truth = truth if truth.counts is None else replace(truth, counts=truth.counts / m)
        tables = truth.rows // (self.nobs // m)
        return replace(self, truth=truth, nobs=fitted.facts.nobs, tables=tables, m=m)

    @cached_property
    def _each_table(self) -> list[tuple[Integers, "Scored"]]:
        """The entries of each completed table, and those rows with their whole weights."""
        assert self.tables is not None
        whole = replace(self.truth, weights=self.truth.weights * self.m)
        single, ends = (
            replace(self, truth=whole, tables=None, m=1),
            np.bincount(self.tables).cumsum(),
        )
        parts = np.split(np.argsort(self.tables, kind="stable"), ends[:-1])
        return [(part, single.take(part)) for part in parts if len(part)]

    @property
    def is_independent(self) -> bool:
        """Whether each unit of weight is an independent observation."""
        return self.clusters is None and self.survey is None and self.tables is None

    @property
    def quantile(self) -> float:
        """How many standard errors a 95% interval reaches."""
        return quantile(0.95, self.survey.facts.df if self.survey else math.inf)

    def variance(self, influence: Floats) -> float:
        """The variance of a statistic that one more of each entry would move by `influence`."""
        weights = self.truth.weights
        if self.tables is not None:  # Rubin's rules, with each table's statistic linearised
            within = sum(rows.variance(influence[part]) for part, rows in self._each_table) / self.m
            each = np.bincount(self.tables, weights * influence, self.m) * self.m
            return within + (1 + 1 / self.m) * float(each.var(ddof=1))
        if survey := self.survey:
            column = (weights * influence)[:, None]
            return np.nan if survey.why_no_variance() else max(survey.variance(column).item(), 0.0)
        if self.clusters is None:
            return float(weights @ influence**2)
        totals = np.bincount(self.clusters, weights * influence)
        return float(len(totals) * totals.var(ddof=1)) if len(totals) > 1 else np.nan


def describe_dropped(dropped: Mapping[str, int]) -> str:
    return "; ".join(f"{count:,} left out for {reason}" for reason, count in dropped.items())
