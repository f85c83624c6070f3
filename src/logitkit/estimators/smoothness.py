"""The penalty on the roughness of smooth terms, with strengths that REML chooses.

The columns of a smooth are a line and some bends (see `formula/smooth_basis.py`). The penalty is a
ridge on the bends, with one strength for each curve. The columns without a penalty are fitted
first, since only they can be aliased, or can separate the classes whatever the strengths are.
"""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.errors import ConvergenceWarning, DataError, Notice, SeparationWarning
from logitkit.estimators.covariance_types import COVARIANCE_TYPES, choose_covariance
from logitkit.estimators.dispersion import pearson_of_counts
from logitkit.estimators.estimator import Estimate, Parameterisation
from logitkit.estimators.maximum_likelihood import maximum_likelihood
from logitkit.estimators.parts import Constraints, Estimator, Finish, InnerFit, PenaltyPart
from logitkit.estimators.smooth_curves import Posterior, Smooth
from logitkit.estimators.smooth_separation import separating_curves
from logitkit.families.likelihood import EXACT, HessianRequest
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem
from logitkit.problem.weights import which_kind
from logitkit.solve.curvature import Cholesky
from logitkit.solve.loop import Step, Stopping, minimise, take_step
from logitkit.solve.objective import Objective, Point, Shrinkage
from logitkit.solve.plan import HESSIAN_SAMPLING, pilot_sample, refined
from logitkit.solve.reml import Quadratic, Strengths
from logitkit.text import advised, option, penalty_option, preview

if TYPE_CHECKING:
    from logitkit.formula.smooths import Curve

# The most times that the strengths are chosen, each for a new approximation of the likelihood.
MOST_ROUNDS = 100
# The criterion allows for how the Hessian changes with the coefficients only up to this many rows
# times squared parameters. That takes a further pass in each round, and matters only for few rows.
EXACT_CRITERION_WORK = 2e8
# When each round takes a whole fit, the strengths count as settled once a round lowers the
# criterion by less than this. They are then within 0.015 standard errors of their best values.
SETTLED_GAIN = 1e-4
# The Hessian of a fit with random effects has only four digits, so a round after such a fit changes
# the logarithm of a strength by at most this.
REFIT_REACH = 3.0
# A curve may be held back by its knots if it uses more than this share of its columns.
CROWDED = 0.9
# A curve whose bends have fewer effective degrees of freedom than this is held by its penalty, and
# so is not examined for separation.
LEAST_BEND = 0.5
# The usual remedy for what smooths cannot do.
UNPENALISED = "write ns(x, df=4) in place of s(x)"


class SmoothnessPenalty(PenaltyPart):
    name, noun = "smooth", "penalised smooths"
    is_prior = keeps_information = True
    why_no_ratios = advised(
        "Likelihood ratios are not chi-squared once the smoothness of a curve has been estimated.",
        "Use Wald's intervals and tests, which are the default.",
    )
    interval_remark = "Wald intervals and p-values, from the Bayesian covariance of the smooths."

    def describe(self, options: Options) -> str:
        return "on the roughness of each smooth, chosen by REML"

    def refusal(self, estimator: Estimator) -> str | None:
        if estimator.constraints.is_bounded:
            return not_with_smooths(option("bounds"))
        return None

    def separation_remedy(self) -> str:
        return "those levels merged with others, or those columns left out"

    def fit(
        self, problem: Problem, constraints: Constraints, stop: Stopping, guess: Floats | None
    ) -> Estimate:
        _check(problem)
        positions, bends = problem.layout.positions, _bends(problem)
        straight = positions[~np.isin(positions, np.concatenate(bends))]
        # The fit of straight lines is only a start, so it takes just the steps that diagnose it.
        rough = Stopping(math.inf, math.inf, report=stop.report)
        lines = maximum_likelihood(Parameterisation.of(problem), straight, rough)
        free = np.union1d(lines.objective.free, np.concatenate(bends))
        objective = replace(lines.objective, free=free)

        start, source = lines.solution.parameters, objective.source
        search = partial(_search, bends, float(problem.totals.sum()))
        if (sample := pilot_sample(source, len(objective.free))).rows < source.rows:
            if not source.is_remote:
                # A sample this large is read in place on every pass unless `map` copies it.
                sample = source.sample(source.rows // HESSIAN_SAMPLING).map(lambda block: block)
            # Each of the sample's rows is weighted to stand for several, which is overdispersion.
            inflation = source.rows / sample.rows
            loose = Stopping(math.sqrt(inflation), math.inf, report=stop.report)
            start = search(replace(objective, source=sample), start, loose, inflation)[1].parameters
        objective, point, is_settled = search(objective, start, stop)
        stop = refined(stop, objective, lines.mapping.layout)
        solution = minimise(objective, point, _ExactNewton(objective), stop)
        rank = lines.rank + sum(map(len, bends))
        estimate = replace(lines, objective=objective, solution=solution, rank=rank)
        return estimate if is_settled else _unsettled(estimate, stop)

    def information(self, estimate: Estimate) -> Cholesky:
        assert estimate.solution.point is not None
        return estimate.objective.factor(estimate.solution.point)

    def tune(self, estimator: Estimator, own: InnerFit, finish: Finish, stop: Stopping) -> Estimate:
        ordinary = own(stop)
        return _diagnosed(self._retuned(estimator, ordinary, finish, stop), ordinary)

    def _retuned(
        self, estimator: Estimator, estimate: Estimate, finish: Finish, stop: Stopping
    ) -> Estimate:
        """Choose the strengths again for the likelihood with random effects, or a dispersion."""

        def finished(estimate: Estimate) -> Estimate:
            return _described(estimator, finish(lambda _: estimate))

        found = finished(estimate)
        problem, objective = found.mapping.problem, estimate.objective
        pearson = pearson_of_counts(found)
        is_scaled = COVARIANCE_TYPES[choose_covariance(problem, pearson)].is_robust
        if not (is_scaled or (found.random and found.random.fit)):
            return found
        free = objective.free
        groups = [np.searchsorted(free, columns) for columns in _bends(problem)]
        assert estimate.solution.point is not None
        curvatures = estimate.solution.point.hessian.diagonal()[free]
        strengths = Strengths(groups, curvatures, float(problem.totals.sum()), REFIT_REACH)
        strengths.start_at(objective.ridge[free])
        for _ in range(MOST_ROUNDS):
            if not found.solution.converged:
                return found
            pearson = pearson_of_counts(found) if is_scaled else None
            dispersion = pearson.dispersion() if pearson else 1.0
            loss = _behind(estimator.information(found), found)
            if strengths.update(loss, dispersion) < SETTLED_GAIN:
                return _described(estimator, found, dispersion)
            objective = _penalised(objective, strengths)
            rule, start = _ExactNewton(objective), estimate.solution.parameters
            solution = minimise(objective, start, rule, stop)
            estimate = replace(estimate, objective=objective, solution=solution)
            found = finished(estimate)
        return _unsettled(found, stop)

    def notices(self, estimate: Estimate) -> list[Notice]:
        if estimate.shortfall or not any(one.separates for one in estimate.smooths):
            return []
        message = (
            f"The shape of {_separating(estimate)} predicts some rows without error, so the data "
            "does not limit how steep it is. It has no test, and its band is only a rough guide. "
            "Merge small levels, or use the variable without s()."
        )
        return [(SeparationWarning, message)]

    def notes(self, estimate: Estimate) -> list[str]:
        curves = zip(estimate.smooths, _curves(estimate.mapping.problem), strict=True)
        crowded = [
            smooth.name
            for smooth, curve in curves
            if smooth.edf > CROWDED * smooth.columns and curve.may_have_more_knots
        ]
        if not crowded:
            return []
        return [
            f"The knots of {preview(crowded)} are nearly used up, so the true curve may bend more "
            "than this one can. Raise k, as in s(x, k=20), and see whether the curve changes."
        ]


def not_with_smooths(given: str) -> str:
    return (
        f"{given} cannot go with smooths: that is not implemented. Leave it out or, for a curve "
        f"without a penalty, {UNPENALISED}."
    )


def _curves(problem: Problem) -> "list[Curve]":
    from logitkit.formula.smooths import curves_of

    assert problem.encoder is not None
    return curves_of(problem.encoder, len(problem.layout.positions))


def _bends(problem: Problem) -> list[Integers]:
    """For each curve, the design's columns that are penalised."""
    return [problem.layout.positions[curve.places[1:]] for curve in _curves(problem)]


def _check(problem: Problem) -> None:
    """Refuse a model that is too large, or whose likelihood cannot choose a smoothness."""
    family, options = problem.family, problem.options
    if family.equations > 1 and not family.is_ordered:
        raise DataError(
            f"Smooths are not implemented in a {family.name} model. If the classes have an order, "
            f"pass {option('family', 'ordinal')}. Otherwise {UNPENALISED}."
        )
    shared = family.coefficient_places(len(problem.layout.positions))
    for curve in _curves(problem):
        if (shared[:, curve.places] != curve.places).any():
            raise DataError(
                f"{option('nonproportional')} is not implemented for a smooth such as "
                f"{curve.name}. Leave that term out of it, or {UNPENALISED}."
            )
    if options.class_weight is not None:
        raise DataError(not_with_smooths(option("class_weight")))
    if problem.weight_kind == "unknown":
        raise DataError(f"How smooth a curve is depends on what the weights are. {which_kind()}")
    if not (kind := COVARIANCE_TYPES[choose_covariance(problem, None)]).allows_penalty:
        advice = "To allow for clusters, give them a random intercept, as in + (1 | g). "
        if options.cluster is None and problem.weight_kind == "counts":
            advice = f"Pass {option('cov', 'quasi')} to scale the errors by one dispersion. "
        elif options.cluster is None:
            advice = ""
        raise DataError(
            f"This model needs {kind.title} errors, which are not implemented for smooths: their "
            "smoothness is chosen by a likelihood that takes each row for an independent count. "
            f"{advice}For a curve without a penalty, "
            f"{UNPENALISED}."
        )
    if (count := len(problem.layout.positions)) > DENSE_COEFFICIENTS:
        raise DataError(
            f"The model has {count:,} coefficients, and with smooths the limit is "
            f"{DENSE_COEFFICIENTS:,}. Merge rare levels, or {UNPENALISED}."
        )


class _ExactNewton:
    """Every pass computes the whole Hessian, since the choice of the strengths needs it."""

    patience = 8

    def __init__(self, objective: Objective) -> None:
        self._objective = objective

    def hessian_request(self) -> HessianRequest:
        return EXACT

    def step(self, point: Point) -> Step:
        free, direction = self._objective.free, np.zeros(len(point.parameters))
        direction[free] = -self._objective.factor(point).solve(point.gradient[free])
        gain = max(float(-point.gradient @ direction), 0.0)
        return Step(direction, gain, math.sqrt(gain))

    def reject_curvature(self) -> bool:
        return False


def _penalised(objective: Objective, strengths: Strengths) -> Objective:
    ridge = np.zeros(objective.likelihood.size)
    ridge[objective.free] = strengths.ridge
    return replace(objective, penalty=Shrinkage(ridge))


def _search(
    bends: list[Integers],
    weight: float,
    objective: Objective,
    start: Floats,
    stop: Stopping,
    dispersion: float = 1.0,
) -> tuple[Objective, Point, bool]:
    """Choose the strengths and take a Newton step, in turn, until neither changes anything.

    Return the objective with its penalty, the last point, and whether the search settled.
    """
    free, point = objective.free, objective.evaluate(start, EXACT)
    groups = [np.searchsorted(free, columns) for columns in bends]
    strengths = Strengths(groups, point.hessian.diagonal()[free], weight)
    for done in range(min(MOST_ROUNDS, stop.max_iter)):
        gradient = point.gradient - objective.ridge * point.parameters
        hessian = point.hessian[np.ix_(free, free)]
        drift = _drift(objective, point) if done and dispersion == 1 else None
        loss = Quadratic(point.parameters[free], gradient[free], hessian, drift)
        gain = strengths.update(loss, dispersion)

        objective, history = _penalised(objective, strengths), point.history
        point = objective.point(point.parameters, (point.loss, gradient, point.hessian), EXACT)
        point.history, rule = history, _ExactNewton(objective)
        distance = max(rule.step(point).distance, math.sqrt(gain))
        if stop.report:
            stop.report(f"smoothness, round {done + 1}, {distance:.2g} standard errors to go")
        if distance <= stop.target(max(point.value, 1.0)):
            return objective, point, True
        history = (*history, point.value)
        point = replace(take_step(objective, point, rule), history=history)
    return objective, point, False


def _drift(objective: Objective, point: Point) -> Floats | None:
    """See `Quadratic.drift`. It is left out for tall data, and without a row likelihood.

    Ordinal and conditional models therefore lack it. So do the rounds of `_retuned`, which follow
    a fit with random effects or a dispersion.
    """
    source, likelihood = objective.source, objective.likelihood
    if not likelihood.rows or source.rows * len(objective.free) ** 2 > EXACT_CRITERION_WORK:
        return None
    root = objective.root(objective.factor(point))
    gradient = source.reduce(partial(likelihood.log_determinant_gradient, point.parameters, root))
    return np.asarray(gradient[objective.free] / 2)


def _behind(information: Cholesky, estimate: Estimate) -> Quadratic:
    """The loss that, with the penalty, has its optimum at `estimate` and this `information`."""
    free = estimate.objective.free
    ridge, parameters = estimate.objective.ridge[free], estimate.solution.parameters[free]
    upper = information.upper / information.scale
    return Quadratic(parameters, -ridge * parameters, upper.T @ upper - np.diag(ridge))


def _described(estimator: Estimator, estimate: Estimate, dispersion: float = 1.0) -> Estimate:
    """Give the estimate its `smooths`."""
    mapping, objective = estimate.mapping, estimate.objective
    root = mapping.report(objective.root(estimator.information(estimate)).T).T
    positions = mapping.problem.layout.positions
    ridge = np.pad(objective.ridge[positions], (0, len(root) - len(positions)))
    posterior = Posterior(mapping.report(estimate.solution.parameters), root, ridge, dispersion)
    smooths = [Smooth.of(one.name, one.places, posterior) for one in _curves(mapping.problem)]
    return replace(estimate, smooths=smooths)


def _diagnosed(estimate: Estimate, ordinary: Estimate) -> Estimate:
    """Mark the curves that separate the classes. The `ordinary` fit has no random effects."""
    problem, smooths = estimate.mapping.problem, list(estimate.smooths)
    bent = [at for at, one in enumerate(smooths) if one.edf - one.has_line > LEAST_BEND]
    # If the columns without a penalty separate the classes, that has been diagnosed already.
    if estimate.limit or not bent:
        return estimate
    bends = _bends(problem)
    if not (found := separating_curves(ordinary, [bends[at] for at in bent])):
        return estimate
    for at in (bent[place] for place in found.curves):
        smooths[at] = replace(smooths[at], separates=True)
    estimate = replace(estimate, smooths=smooths)
    if not found.is_complete:
        return estimate
    message = (
        f"Complete separation: the shape of {_separating(estimate)} tells the classes apart "
        "without error, so a steeper curve always fits better, and the fit has not converged. "
        "Predictions still work, but are too certain. Remove any variable that gives the outcome "
        f"away, or {UNPENALISED} and pass {penalty_option('Firth')}."
    )
    return _stopped_short(estimate, (SeparationWarning, message))


def _separating(estimate: Estimate) -> str:
    return preview([one.name for one in estimate.smooths if one.separates])


def _unsettled(estimate: Estimate, stop: Stopping) -> Estimate:
    remedy = f"Lower k, as in s(x, k=5), or {UNPENALISED}."
    if stop.max_iter < MOST_ROUNDS:
        remedy = f"Raise {option('max_iter')}."
    message = f"The smoothness of the curves did not settle, so the fit has not converged. {remedy}"
    return _stopped_short(estimate, (ConvergenceWarning, message))


def _stopped_short(estimate: Estimate, why: Notice) -> Estimate:
    return replace(estimate, solution=replace(estimate.solution, converged=False), shortfall=why)
