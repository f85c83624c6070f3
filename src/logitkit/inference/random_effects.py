"""Inference with random effects: their spread, and tests by the marginal likelihood."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.errors import UnavailableError
from logitkit.estimators.covariance import quantile
from logitkit.estimators.estimator import Estimate
from logitkit.estimators.few_groups import sd_profile_reaches, variance_ratios
from logitkit.estimators.random_effects import fit_with_groups
from logitkit.fitted.fitted import SD_LIMITS, Facts, Fitted
from logitkit.fitted.random_effects import (
    NO_GROUPS,
    Component,
    GroupEffects,
    group_df_of,
)
from logitkit.inference.conditions import refuse, require_overlap
from logitkit.lazy import special
from logitkit.problem.problem import Problem
from logitkit.solve.loop import Solution, Stopping
from logitkit.text import advised

if TYPE_CHECKING:
    from logitkit.mixed.fit import MixedFit

T = TypeVar("T")
# A profile limit is taken as infinite if doubling the Wald limit this often does not pass it.
MOST_DOUBLINGS = 30
# Two fits of one model can differ by this likelihood ratio, so one below it counts as zero.
NO_GAIN = 1e-4


class RandomSummary:
    """The random effects of a model, as `Model.random` gives them. Dicts are by grouping."""

    def __init__(self, fitted: Fitted) -> None:
        assert fitted.predictor.random is not None
        self._fitted, self._random = fitted, fitted.predictor.random
        # What to multiply estimates by: with no row left to fit, nothing is known of the groups.
        self._known = math.nan if fitted.is_wholly_separated else 1.0

    def _each(self, part: Callable[[Component], T]) -> dict[str, T]:
        return {one.name: part(one) for one in self._random.components}

    @property
    def sd(self) -> "dict[str, pd.Series[float]]":
        """The standard deviation of each column's effects, on the log-odds scale."""
        return self._each(lambda one: pd.Series(one.sd * self._known, one.slopes.names))

    @property
    def corr(self) -> dict[str, pd.DataFrame]:
        """The correlations of the effects. NaN beside a standard deviation of zero."""
        return self._each(
            lambda one: pd.DataFrame(one.correlations, one.slopes.names, one.slopes.names)
        )

    @property
    def effects(self) -> dict[str, pd.DataFrame]:
        """Each group's likeliest departure from the coefficients: its conditional mode."""
        return self._by_group(lambda _, known: known.modes)

    @property
    def effect_se(self) -> dict[str, pd.DataFrame]:
        """The standard errors of `effects`, which allow for the other estimates' own errors.

        With ``cov="model"`` they take the coefficients and variances as known, as lme4 does.
        """
        return self._by_group(Component.effect_errors)

    def _by_group(
        self, values: Callable[[Component, GroupEffects], Floats]
    ) -> dict[str, pd.DataFrame]:
        def table(one: Component) -> pd.DataFrame:
            if one.known is None:
                raise UnavailableError(NO_GROUPS)
            labels = one.known.groups.labels()
            return pd.DataFrame(values(one, one.known) * self._known, labels, one.slopes.names)

        return self._each(table)

    @property
    def icc(self) -> dict[str, float]:
        """Each grouping's share of the variance of the latent logistic outcome.

        That variance is the sum of all the groupings' variances and π²/3.
        With slopes, a grouping's variance is that of a row's effect, averaged over the rows.
        """
        return {name: share * self._known for name, share in self._random.variance_shares.items()}

    @property
    def singular(self) -> bool:
        """Whether a variance is estimated as zero, or some effects as perfectly correlated."""
        return self._random.is_singular

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Return each `sd`, by grouping and column, with its `se` and its profile interval."""
        limits, method = sd_limits(self._fitted, level)
        components = self._random.components
        keys = [(one.name, name) for one in components for name in one.slopes.names]
        values = np.vstack([np.column_stack([one.sd, one.sd_errors]) for one in components])
        index = pd.MultiIndex.from_tuples(keys, names=["group", "column"])
        table = pd.DataFrame(np.hstack([values, limits]), index, ["sd", "se", "lower", "upper"])
        table.attrs["interval"] = f"{100 * level:g}% CI ({method})"
        return table

    def __repr__(self) -> str:
        parts = (
            f"{name} (sd {', '.join(f'{column} {x:.4g}' for column, x in sds.items())})"
            for name, sds in self.sd.items()
        )
        return f"<logitkit random effects: {'; '.join(parts)}>"


def sd_limits(fitted: Fitted, level: float) -> tuple[Floats, str]:
    """Return an interval for each standard deviation, and the name of its method."""
    reach, key, random = quantile(level), (SD_LIMITS[0], level), fitted.predictor.random
    assert random is not None
    require_overlap(fitted, "A variance's interval")
    refuse(None if fitted.facts.converged else fitted.why_no_errors())
    if key not in fitted.cache and fitted.has_training:
        fit = _fit_of(fitted.require_training("A variance's interval").estimates[0])
        limits = []
        for k, one in enumerate(random.components):
            reaches = np.full((len(one.sd), 2), reach)
            if (counts := _few_df(one)) is not None:
                reaches = sd_profile_reaches(counts, level)
            for j, (down, up) in enumerate(reaches.tolist()):
                others = one.slopes.sets.count(one.slopes.sets[j]) - 1
                limits.append(fit.sd_interval(k, j, down, up, 0 if one.sd_df is None else others))
        fitted.cache[key] = np.array(limits)
    if key in fitted.cache:
        return fitted.cache[key], "profile likelihood"
    each = [_wald_sd_limits(one, level) for one in random.components]
    return np.vstack(each), "Wald, on the log scale"


def _few_df(component: Component) -> Floats | None:
    """The degrees of freedom of each standard deviation, if they are few enough to matter."""
    from logitkit.mixed.information import MANY_GROUPS

    counts = component.sd_df
    return counts if counts is not None and counts[:, 0].min() < MANY_GROUPS else None


def _wald_sd_limits(component: Component, level: float) -> Floats:
    """On the log scale: of the standard deviation or, with few groups, of their means' variance."""
    sd, errors, reach = component.sd[:, None], component.sd_errors[:, None], quantile(level)
    with np.errstate(all="ignore"):
        if (counts := _few_df(component)) is not None:
            # A variance of G means has the standard error sqrt(2 / G) times itself.
            total = sd * errors * np.sqrt(2 * counts.sum(axis=1, keepdims=True))
            variances = sd**2 + np.maximum(total, sd**2) * (variance_ratios(counts, level) - 1)
            return np.asarray(np.sqrt(variances.clip(0)))
        limits: Floats = sd * np.exp(errors / sd * [-reach, reach])
    if component.sd_df is not None:
        # A logarithm never reaches zero, even where the variance is within its own error of it.
        limits[(sd < 2 * reach * errors)[:, 0], 0] = 0.0
    return limits


def _fit_of(estimate: Estimate) -> "MixedFit":
    if not (estimate.random and estimate.random.fit):
        raise UnavailableError(
            advised(
                "Every row is predicted perfectly, so the random effects have no likelihood.",
                "Remove or merge the columns that `separation.status` marks.",
            )
        )
    return estimate.random.fit


def refit_without(estimate: Estimate, dropped: Integers) -> tuple[Solution, int]:
    """Fit again without these model columns. Return the solution, and its number of parameters."""
    problem, fit = estimate.mapping.problem, _fit_of(estimate)
    columns = np.delete(problem.layout.positions, dropped)
    if estimate.aliased or estimate.limit or estimate.mapping.layout.extras is not None:
        reduced = fit_with_groups(problem, columns, fit.points, Stopping())
        return reduced.solution, reduced.rank
    fit = fit.refit(estimate.mapping.likelihood.parameters_of(columns))
    solution = Solution(fit.parameters, fit.loss, fit.loss, fit.converged, 0.0)
    return solution, estimate.rank - len(dropped)


class MarginalProfiler:
    """The profile of a finite coefficient, over the other coefficients and the variances."""

    def __init__(self, estimate: Estimate) -> None:
        self._fit, self._free = _fit_of(estimate), estimate.objective.free
        self._functionals = estimate.mapping.report(np.diag(estimate.objective.is_free)).T
        self._groups = group_df_of(estimate)

    def _picking(self, place: int) -> Floats:
        return np.asarray(np.arange(len(self._functionals)) == place, np.float64)

    def _deviance(self, place: int, value: float) -> float:
        loss = self._fit.constrained_loss(self._functionals[place], value)
        return 2 * max(loss - self._fit.loss, 0.0)

    def interval(self, quantile: float, place: int) -> tuple[float, float]:
        """`quantile` is the normal distribution's. Few groups widen it."""
        if self._groups:
            quantile = self._groups.profile_reach(self._picking(place), quantile)
        if math.isnan(quantile):
            return math.nan, math.nan
        weights = self._functionals[place][self._free]
        reach = quantile * math.sqrt(weights @ self._fit.covariance @ weights)
        return self._limit(quantile, place, -reach), self._limit(quantile, place, reach)

    def _limit(self, quantile: float, place: int, reach: float) -> float:
        from scipy.optimize import brentq

        centre, known = float(self._functionals[place] @ self._fit.parameters), {0.0: -quantile}

        def excess(steps: float) -> float:
            if steps not in known:
                known[steps] = math.sqrt(self._deviance(place, centre + steps * reach)) - quantile
            return known[steps]

        near, far = 0.0, 1.0
        for _ in range(MOST_DOUBLINGS):
            if excess(far) > 0:
                return centre + reach * float(brentq(excess, near, far, xtol=1e-5))
            near, far = far, 2 * far - 0.9  # the first step past the Wald limit is short
        return math.copysign(math.inf, reach)

    def p_value(self, place: int) -> float:
        lr = self._deviance(place, 0.0)
        if self._groups:
            return self._groups.likelihood_ratio_p(self._picking(place)[None], lr)
        return float(special.chdtrc(1, lr))


def added_variances(small: Problem, large: Problem) -> int | None:
    """Count the variances that `large` adds to `small`; None if it lacks one of its parameters."""
    for ours in small.groupings:
        if not any(
            ours.correlated_pairs <= theirs.correlated_pairs and ours.has_same_groups(theirs)
            for theirs in large.groupings
        ):
            return None
    fewer, more = (sum(len(g.slopes.names) for g in one.groupings) for one in (small, large))
    return more - fewer


def has_few_groups(fitted: Fitted) -> bool:
    return bool(fitted.predictor.random and fitted.predictor.random.group_df)


def likelihood_ratio_p(fitted: Fitted, weights: Floats, lr: float) -> float:
    """The p-value of a likelihood ratio that tests these contrasts of the shown coefficients."""
    if (random := fitted.predictor.random) and random.group_df:
        return random.group_df.likelihood_ratio_p(weights, lr)
    return float(special.chdtrc(len(weights), lr))


def boundary_test(lr: float, df: float, added: int) -> tuple[float, str]:
    """The p-value where `added` variances are zero under the hypothesis, and a note on it.

    For one, the statistic is an even mixture of chi-squared on ``df - 1`` and ``df`` (Stram and
    Lee, 1994). For more, that mixture bounds the p-value from above (Kodde and Palm, 1986).
    """
    fewer = special.chdtrc(df - 1, lr) if df > 1 else float(lr < NO_GAIN)
    note = (
        "A variance cannot be negative, so a test that adds one takes its p from an even mixture "
        "of chi-squared on df and on df - 1."
    )
    if added > 1:
        note += " With several added at once, that p errs on the large side."
    return float(fewer + special.chdtrc(df, lr)) / 2, note


def _must_share_laplace(exact: Problem, rough: Problem) -> bool:
    """By default Laplace's method was found accurate, but only for the groups that it was used on.

    Its small error cancels between models of the same groups, and may be large for other groups.
    """
    pairs = (exact, rough), (rough, exact)
    return rough.options.quadrature == 1 or any(added_variances(*one) is not None for one in pairs)


def on_one_scale(fits: list[Fitted], estimates: list[Estimate]) -> tuple[list[Facts], list[str]]:
    """Return facts whose log-likelihoods are approximated alike, and notes on them."""
    facts, notes = [fitted.facts for fitted in fits], list[str]()
    points = {
        place: random.points
        for place, fitted in enumerate(fits)
        if (random := fitted.predictor.random) and random.using("average").active
    }
    rough = [estimates[place].mapping.problem for place, count in points.items() if count == 1]
    for place in (place for place, count in points.items() if count > 1):
        problem = estimates[place].mapping.problem
        if not any(_must_share_laplace(problem, other) for other in rough):
            continue
        again = fit_with_groups(problem, problem.layout.positions, 1, Stopping()).solution
        if not again.converged:
            raise UnavailableError(
                f"Model {place + 1} has no fit by the Laplace approximation, which another uses, "
                "so their likelihoods cannot be compared."
            )
        facts[place] = replace(facts[place], loglik=problem.constant - again.loss)
        notes.append(
            f"Model {place + 1} is shown as refitted by the Laplace approximation, which another "
            "uses: likelihoods can be compared only if they are approximated alike."
        )
    return facts, notes
