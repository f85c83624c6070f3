"""Find the coefficients of one likelihood, under whichever penalty was asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.choices import AnyPrior, Firth, GradientDescent, Shrinking
from logitkit.design.block import Block
from logitkit.errors import DataError, preview
from logitkit.fitting.options import Options
from logitkit.fitting.parameters import Parameterisation
from logitkit.fitting.penalise import ShrinkageScale, prior_penalty
from logitkit.fitting.problem import Problem
from logitkit.likelihoods.base import EXACT
from logitkit.likelihoods.binary import Binary
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.separation.limit import Limit, Maximum, maximise
from logitkit.separation.signs import EITHER, FINITE
from logitkit.separation.wide import maximise_wide, widest_gap
from logitkit.solve.descent import descend
from logitkit.solve.firth import FirthObjective
from logitkit.solve.loop import MOST_ITERATIONS, PROMISE, Solution, Stopping
from logitkit.solve.objective import Objective
from logitkit.solve.path import follow_path
from logitkit.solve.plan import pilot_sample, solve
from logitkit.solve.rank import Basis, clearly_independent, well_conditioned
from logitkit.sources.base import Source

# Each Firth step computes the whole Hessian and every row's leverage.
FIRTH_COEFFICIENTS = 2_000


@dataclass(frozen=True)
class Estimate:
    mapping: Parameterisation
    maximum: Maximum
    rank: int
    # Each aliased column of the model, and the columns that it is a combination of.
    aliased: dict[int, list[int]] = field(default_factory=dict)
    # Firth's own solution, if the intercept was corrected afterwards.
    uncorrected: Solution | None = None
    # Whether gradient descent was run on data that has no maximum.
    is_endless: bool = False

    @property
    def objective(self) -> Objective:
        return self.maximum.objective

    @property
    def solution(self) -> Solution:
        return self.maximum.solution


def stopping(options: Options, report: Callable[[str], None] | None) -> Stopping:
    return Stopping(
        options.tol or PROMISE, max_iter=options.max_iter or MOST_ITERATIONS, report=report
    )


def subproblems(problem: Problem) -> Iterator[Problem]:
    """Yield the problem itself or, for one-vs-rest, a binary problem per class."""
    outcome = problem.outcome
    if outcome.family != "one-vs-rest":
        yield problem
        return
    for index, label in enumerate(outcome.classes):
        total, offset = problem.totals[index], problem.mean_offset
        yield replace(
            problem,
            source=problem.source.map(partial(_against_the_rest, index)),
            outcome=replace(
                outcome, family="binary", classes=["any other class", label], special=1
            ),
            totals=np.array([problem.totals.sum() - total, total]),
            mean_offset=None if offset is None else offset[index],
        )


def _against_the_rest(index: int, block: Block) -> Block:
    offset = None if block.offset is None else block.offset[:, index].copy()
    return replace(block, response=(block.response == index).astype(np.float64), offset=offset)


def estimate(
    problem: Problem, options: Options, stop: Stopping, guess: Floats | None = None
) -> Estimate:
    mapping, penalty = Parameterisation(problem, problem.layout), options.penalty
    if options.solver:
        return _by_descent(mapping, options, options.solver, stop)
    if isinstance(penalty, Firth):
        return _firth(mapping, penalty, stop)
    if isinstance(penalty, AnyPrior):
        objective = mapping.objective(
            problem.layout.positions, prior_penalty(problem, mapping.likelihood, penalty)
        )
        solution = solve(objective, problem.layout, mapping.start(), stop)
        return Estimate(mapping, Maximum(objective, solution), len(objective.free))
    if isinstance(penalty, Shrinking) and options.shrinks:
        shrunk = Shrunk(problem, penalty, stop)
        objective = shrunk.objective(penalty.alpha)
        start = mapping.start(guess) * objective.is_free
        return shrunk.wrap(objective, solve(objective, problem.layout, start, stop))
    found = maximum_likelihood(mapping, problem.layout.positions, stop)
    limit, rows = found.maximum.limit, problem.source.rows
    if limit and limit.rows == rows < len(problem.layout.positions):
        return _wider_than_tall(found, limit, mapping)
    return found


def _wider_than_tall(found: Estimate, limit: Limit, mapping: Parameterisation) -> Estimate:
    """Which of these columns were dropped as aliased is an accident of their order: undo it."""
    layout, likelihood = mapping.layout, mapping.likelihood
    status, direction = limit.status.copy(), limit.direction
    involved = [*found.aliased, *(part for parts in found.aliased.values() for part in parts)]
    by_score = status[: len(status) - likelihood.extra].reshape(likelihood.scores, -1)
    by_score[:, involved] = EITHER
    if mapping.reference is not None:
        by_score[mapping.reference] = FINITE
    if mapping.problem.outcome.family in ("binary", "multinomial"):
        widest = widest_gap(mapping.objective(layout.positions), layout)
        direction = direction if widest is None else mapping.report(mapping.rebased(widest))
    maximum = replace(found.maximum, limit=replace(limit, status=status, direction=direction))
    return replace(found, maximum=maximum, aliased={})


def maximum_likelihood(mapping: Parameterisation, columns: Integers, stop: Stopping) -> Estimate:
    """Fit these design columns without a penalty, with aliasing and separation accounted for."""
    source = mapping.problem.source
    objective = mapping.objective(columns)
    if len(objective.free) > DENSE_COEFFICIENTS:
        maximum = maximise_wide(objective, mapping.layout, mapping.start(), stop, mapping.report)
        return Estimate(mapping, maximum, len(objective.free))
    sample = pilot_sample(source, len(objective.free))
    if sample is source and isinstance(mapping.likelihood, Binary):
        # The first Hessian is needed anyway, and usually shows that nothing is aliased.
        opening = objective.evaluate(mapping.start(), EXACT)
        if clearly_independent(objective.factor(opening), opening.hessian, mapping.layout):
            start, report = opening.parameters, mapping.report
            maximum = maximise(objective, mapping.layout, start, stop, sample, report, opening)
            return Estimate(mapping, maximum, len(objective.free))
    basis = _basis(mapping, columns, sample)
    if basis.source is not source:
        sample = pilot_sample(basis.source, len(objective.free))
    if basis.columns is not columns:
        mapping = mapping.with_layout(basis.layout)
        objective = mapping.objective(basis.columns, source=basis.source)
    maximum = maximise(objective, basis.layout, mapping.start(), stop, sample, mapping.report)
    return Estimate(mapping, maximum, len(objective.free), _aliased(mapping, basis))


def _basis(mapping: Parameterisation, columns: Integers, sample: Source) -> Basis:
    source, layout = mapping.problem.source, mapping.layout
    if not mapping.likelihood.extra:
        return well_conditioned(source, layout, columns, sample)
    # Cutpoints do the work of an intercept, so a column can be aliased with the ones.
    basis = well_conditioned(source, layout, np.append(0, columns), sample)
    return replace(basis, columns=basis.columns[1:])


def _aliased(mapping: Parameterisation, basis: Basis) -> dict[int, list[int]]:
    if not basis.aliased:
        return {}
    place = {int(column): place for place, column in enumerate(mapping.layout.positions)}
    return {
        place[column]: sorted(place[part] for part in basis.aliased[column] if part in place)
        for column in sorted(basis.aliased, key=place.__getitem__)
    }


class Shrunk:
    """A problem under ridge, lasso or elastic net, at any strength."""

    def __init__(self, problem: Problem, penalty: Shrinking, stop: Stopping) -> None:
        self._mapping = Parameterisation(problem, problem.layout)
        self._scale = ShrinkageScale(problem, penalty.standardize, penalty.factors)
        self._l1_ratio, self._stop = penalty.l1_ratio, stop
        self._columns, self._unpenalised = self._scale.columns, self._scale.unpenalised
        self._aliased: dict[int, list[int]] = {}
        if self._unpenalised.any():  # the penalty is no protection for these columns
            outcome = problem.outcome
            plain = replace(problem, outcome=replace(outcome, special=outcome.special or 0))
            alone = maximum_likelihood(
                Parameterisation(plain, problem.layout), self._unpenalised, stop
            )
            if alone.maximum.limit:
                names = np.array(problem.names())[
                    np.isin(problem.layout.positions, self._unpenalised)
                ]
                raise DataError(
                    f"The unpenalised columns ({preview(names)}) separate the classes, so the fit "
                    "has no optimum. Give them penalty factors above 0."
                )
            self._aliased = alone.aliased
            dropped = problem.layout.positions[list(alone.aliased)]
            self._columns = self._columns[~np.isin(self._columns, dropped)]
            self._unpenalised = self._unpenalised[~np.isin(self._unpenalised, dropped)]

    def objective(self, alpha: float) -> Objective:
        penalty = self._scale.penalty(self._mapping.likelihood, alpha, self._l1_ratio)
        return self._mapping.objective(self._columns, penalty)

    def wrap(self, objective: Objective, solution: Solution) -> Estimate:
        rank = len(objective.free) - objective.symmetric * len(self._unpenalised)
        if self._l1_ratio:
            rank -= int((solution.parameters[objective.free] == 0).sum())
        return Estimate(self._mapping, Maximum(objective, solution), max(rank, 0), self._aliased)

    def null_solution(self) -> tuple[Floats, float]:
        """Return the fit with no penalised coefficients, and the least alpha that gives it."""
        mapping = self._mapping
        start = solve(
            mapping.objective(self._unpenalised), mapping.layout, mapping.start(), self._stop
        ).parameters
        gradient = mapping.objective(self._columns).evaluate(start).gradient
        weights = self._scale.penalty(mapping.likelihood, 1.0, 1.0).lasso
        assert weights is not None
        largest = (np.abs(gradient[weights > 0]) / weights[weights > 0]).max(initial=0.0)
        # Ridge never reaches zero; start where it is close, as glmnet does.
        return start, float(largest * (1 + 1e-9) / max(self._l1_ratio, 1e-3))

    def path(self, start: Floats, alphas: Sequence[float]) -> Iterator[Estimate]:
        """Fit at each of the decreasing `alphas`."""
        stop = replace(self._stop, report=None)
        for objective, solution in follow_path(
            self.objective, alphas, self._mapping.layout, start, stop
        ):
            yield self.wrap(objective, solution)


def _firth(mapping: Parameterisation, penalty: Firth, stop: Stopping) -> Estimate:
    problem = mapping.problem
    if problem.outcome.family not in ("binary", "multinomial"):
        raise DataError(
            f"lk.Firth() is not available for a {problem.outcome.family} model. "
            "lk.StudentTPrior() and lk.Ridge(alpha) also give finite estimates."
        )
    if penalty.correct_intercept and not (
        problem.outcome.family == "binary" and problem.layout.intercept
    ):
        raise DataError("`correct_intercept` needs two classes and a model with an intercept.")
    if (count := len(mapping.objective(problem.layout.positions).free)) > FIRTH_COEFFICIENTS:
        raise DataError(
            f"lk.Firth() is limited to {FIRTH_COEFFICIENTS:,} coefficients, and this model has "
            f"{count:,}. Use lk.Ridge(alpha), or merge rare levels."
        )
    basis = _basis(mapping, problem.layout.positions, problem.source)
    mapping = mapping.with_layout(basis.layout)
    plain = mapping.objective(basis.columns, source=basis.source)
    objective = FirthObjective(basis.source, mapping.likelihood, plain.free)
    solution, uncorrected = solve(objective, basis.layout, mapping.start(), stop), None
    if penalty.correct_intercept:
        refit = solve(replace(plain, free=plain.free[:1]), basis.layout, solution.parameters, stop)
        uncorrected = solution
        solution = replace(solution, parameters=refit.parameters, loss=refit.loss, point=None)
    return Estimate(
        mapping,
        Maximum(objective, solution),
        len(plain.free),
        _aliased(mapping, basis),
        uncorrected,
    )


def _by_descent(
    mapping: Parameterisation, options: Options, solver: GradientDescent, stop: Stopping
) -> Estimate:
    problem, penalty = mapping.problem, options.penalty
    is_smooth = penalty is None or (isinstance(penalty, Shrinking) and not penalty.l1_ratio)
    if problem.outcome.family not in ("binary", "multinomial") or not is_smooth:
        raise DataError(
            "lk.GradientDescent fits binary, multinomial and one-vs-rest models, plain or with "
            "lk.Ridge. Leave out `solver` for anything else."
        )
    best = estimate(problem, replace(options, solver=None), Stopping())
    objective = best.objective if options.shrinks else mapping.objective(problem.layout.positions)
    every_class = replace(
        objective, free=mapping.likelihood.parameters_of(problem.layout.positions)
    )
    point, history = descend(
        every_class, solver.learning_rate / problem.totals.sum(), solver.iterations, stop.report
    )
    parameters = mapping.rebased(point.parameters)
    # Near the optimum, the objective's excess is half the squared distance in standard errors.
    distance = float(np.sqrt(2 * max(point.value - best.solution.value, 0.0)))
    endless = best.maximum.limit is not None
    solution = Solution(
        parameters,
        point.value,
        point.loss,
        distance <= stop.tolerance and not endless,
        distance,
        history,
    )
    return Estimate(mapping, Maximum(objective, solution), best.rank, is_endless=endless)
