"""Profile-likelihood intervals and tests: the best fit with one coefficient held at a value."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.special import chdtrc

from logitkit.arrays import Floats
from logitkit.errors import SeparationWarning, UnavailableError
from logitkit.estimators import covariance
from logitkit.estimators.estimator import Estimate
from logitkit.fitted.fitted import PROFILE_P, Fitted
from logitkit.inference.conditions import refuse, require_likelihood
from logitkit.inference.unbounded import UnboundedProfiler
from logitkit.solve.curvature import Cholesky
from logitkit.solve.loop import Solution, Stopping, minimise
from logitkit.solve.newton import Newton
from logitkit.solve.separation import EITHER, FINITE
from logitkit.text import preview
from logitkit.threads import in_order, parallel

# The error of a profile is the square of its fit's distance from the optimum.
TOLERANCE = 2e-4
MOST_TRIALS = 60


class Profiler:
    def __init__(self, estimate: Estimate) -> None:
        self._objective = objective = estimate.objective
        self._best = estimate.exact_point()
        self._factor = Cholesky(objective.hessian(self._best))
        # Row j says how reported number j depends on the solver's parameters.
        self.functionals = estimate.mapping.report(np.diag(objective.is_free)).T

    def _held(self, functional: Floats, start: Floats, stop: Stopping) -> tuple[Solution, float]:
        """Minimise with ``functional @ parameters`` held. Also return the slope of the profile."""
        rule = Newton(self._objective, held=functional)
        rule.inherit(self._factor, self._best.value)
        solution = minimise(self._objective, start, rule, stop)
        if not solution.converged:
            raise UnavailableError(
                "The profile likelihood could not be maximised. Use method='wald'."
            )
        return solution, rule.multiplier()

    def _tangent(self, functional: Floats) -> tuple[Floats, float]:
        """Return how the parameters move per unit of the coefficient, and its standard error."""
        free, tangent = self._objective.free, np.zeros(len(functional))
        tangent[free] = self._factor.solve(functional[free])
        variance = float(tangent @ functional)
        return tangent / variance, math.sqrt(variance)

    def interval(self, quantile: float, place: int) -> tuple[float, float]:
        functional = self.functionals[place]
        tangent, error = self._tangent(functional)
        centre = float(functional @ self._best.parameters)
        upper, bend = self._limit(functional, tangent, quantile, quantile * error, 0 * tangent)
        # To second order the two sides mirror each other, so the first predicts the second.
        mirrored = -quantile * error * min(max(quantile * error / upper, 0.5), 2.0)
        lower, _ = self._limit(functional, tangent, quantile, mirrored, bend)
        return centre + lower, centre + upper

    def _limit(
        self, functional: Floats, tangent: Floats, quantile: float, shift: float, bend: Floats
    ) -> tuple[float, Floats]:
        """Find the shift where the deviance's root is `quantile`, by guarded Newton steps."""
        best, inner, outer = self._best, 0.0, math.copysign(math.inf, shift)
        tolerance = 0.05
        for _ in range(MOST_TRIALS):
            start = best.parameters + shift * tangent + shift**2 * bend
            solution, slope = self._held(functional, start, Stopping(tolerance, math.inf, 500))
            bend = (solution.parameters - best.parameters - shift * tangent) / shift**2
            root = math.sqrt(2 * max(solution.value - best.value, 0.0))
            if abs(root - quantile) > 2 * solution.distance**2:
                inner, outer = (shift, outer) if root < quantile else (inner, shift)
            move = (quantile - root) * root / slope if slope * shift > 0 else math.nan
            if abs(root - quantile) < TOLERANCE and solution.distance < TOLERANCE and move == move:
                return shift + move, bend
            tolerance = max(TOLERANCE, min(tolerance, abs(root - quantile)))
            shift += move
            if (
                not abs(inner) <= abs(shift) <= min(abs(outer), 4 * abs(shift - move))
                or shift * outer < 0
            ):
                shift = 2 * inner if math.isinf(outer) else (inner + outer) / 2
                bend = 0 * bend
        raise UnavailableError(
            "A limit of the profile interval could not be found. Use method='wald'."
        )

    def p_value(self, place: int) -> float:
        """The likelihood-ratio test that the coefficient is zero."""
        functional, best = self.functionals[place], self._best
        start = best.parameters - (functional @ best.parameters) * self._tangent(functional)[0]
        solution, _ = self._held(functional, start, Stopping(TOLERANCE, math.inf, 500))
        return float(chdtrc(1, 2 * max(solution.value - best.value, 0.0)))


def _each(
    fitted: Fitted,
    finite: Callable[[Profiler, int], object],
    infinite: Callable[[UnboundedProfiler, float], object],
    unidentified: object,
    unknown: object,
) -> Floats:
    """Find a result for every shown coefficient, across threads, as its status requires."""
    training = require_likelihood(fitted, "A profile likelihood", or_firth=True)
    refuse(fitted.why_no_errors())
    size, separation = len(fitted.estimates) // len(training.estimates), fitted.facts.separation
    places = fitted.shown[fitted.shown < fitted.predictor.coef.size]
    failed: list[int] = []

    def one(place: int) -> object:
        fit, value = place // size, fitted.estimates[place]
        if math.isfinite(value):
            return finite(profilers[fit], place % size)
        if math.isinf(value):
            with suppress(UnavailableError):
                profiler = UnboundedProfiler(training.estimates[fit], place % size)
                return infinite(profiler, math.copysign(1, value))
        elif separation is None or separation.status[place] == FINITE:  # aliased
            return unknown
        elif separation.status[place] == EITHER:
            return unidentified
        failed.append(place)
        return unknown

    with parallel(training.options.threads):
        profilers = [Profiler(part) for part in training.estimates]
        is_remote = training.problem.source.is_remote
        results = np.array(list((map if is_remote else in_order)(one, places.tolist())))
    if failed:
        names = fitted.shown_index()[np.isin(fitted.shown, failed)]
        warnings.warn(
            f"The classes are separated, and the profile likelihood of {preview(names)} could not "
            "be maximised, so the result is NaN. lk.Firth() gives finite intervals.",
            SeparationWarning,
            stacklevel=5,
        )
    return results


def profile_intervals(fitted: Fitted, level: float) -> Floats:
    """Return the lower and upper limit of each shown coefficient."""
    quantile, key = covariance.quantile(level), ("profile", level)
    if key not in fitted.cache:
        fitted.cache[key] = _each(
            fitted,
            lambda profiler, place: profiler.interval(quantile, place),
            lambda profiler, sign: sorted([profiler.finite_limit(quantile, sign), sign * np.inf]),
            unidentified=(-np.inf, np.inf),
            unknown=(np.nan, np.nan),
        )
    return np.array(fitted.cache[key]).reshape(-1, 2)


def profile_p_values(fitted: Fitted) -> Floats:
    """Return the likelihood-ratio test that each shown coefficient is zero."""
    if PROFILE_P not in fitted.cache:
        fitted.cache[PROFILE_P] = _each(
            fitted,
            Profiler.p_value,
            lambda profiler, _: chdtrc(1, profiler.deviance(0.0)),
            unidentified=1.0,
            unknown=np.nan,
        )
    return np.array(fitted.cache[PROFILE_P])
