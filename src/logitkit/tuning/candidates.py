"""Fit the models that a stepwise search compares, and bound the fit of those it need not try."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.errors import DataError
from logitkit.estimators.estimator import Estimate, Parameterisation
from logitkit.estimators.maximum_likelihood import maximum_likelihood
from logitkit.families.likelihood import EXACT, Likelihood
from logitkit.fitted.assemble import fit_data
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.refit import with_terms, written_terms
from logitkit.formula import Encoder
from logitkit.formula.column_coding import spanning_factors
from logitkit.inference.terms import model_terms
from logitkit.problem.data import Data
from logitkit.solve.curvature import Cholesky
from logitkit.solve.loop import Solution, Stopping
from logitkit.solve.objective import NotFinite, Point
from logitkit.solve.plan import solve
from logitkit.text import option, preview

# A candidate model, as the places of its terms among those of the whole formula.
Terms = frozenset[int]

# A fit this many standard errors from its optimum has a deviance that is right to 1e-8.
CLOSE = Stopping(1e-4)


class Score(NamedTuple):
    loglik: float
    rank: int  # the number of parameters estimated


class Candidates:
    """The models within a `whole` one. Each is fitted from its formula, to the same rows."""

    def __init__(self, whole: Fitted) -> None:
        self.whole, self.terms = whole, model_terms(whole)
        self._training = whole.require_training("`select`", reads_rows=False)
        everything = frozenset(range(len(self.terms)))
        self._scores = {everything: Score(whole.facts.loglik, whole.facts.rank)}

    @staticmethod
    def of(whole: Fitted) -> "Candidates":
        """Choose the quickest kind that is right for the `whole` model."""
        predictor = whole.predictor
        assert predictor.encoder is not None
        is_plain = not (predictor.random or predictor.learned_bins)
        shares_columns = is_plain and _has_fixed_coding(predictor.encoder)
        return SharedColumns(whole) if shares_columns else Candidates(whole)

    def fit(self, terms: Terms) -> Fitted:
        problem, written = self._training.problem, written_terms(self.whole)
        assert problem.observations is not None
        assert problem.encoder is not None
        if self._is_empty(terms):
            raise DataError(
                "No term was selected, and a model without an intercept needs one. Name a term in "
                f"{option('keep')}."
            )
        chosen = [written[place] for place in sorted(terms)]
        chosen = chosen if problem.encoder.intercept else ["0", *chosen]
        rows = with_terms(self.whole, problem.observations, chosen)
        # The trends of monotone bins become bounds, which each fit must find for itself.
        options = replace(problem.options, bounds=None, is_refit=True, progress=False)
        return fit_data(Data.of(rows, options))

    def score(self, terms: Terms) -> Score:
        if terms not in self._scores:
            empty = Score(self.whole.facts.null_loglik, 0)
            self._scores[terms] = empty if self._is_empty(terms) else self._score(terms)
        return self._scores[terms]

    def ceilings(self, current: Terms, neighbours: Sequence[Terms]) -> list[Score | None]:
        """For each model one term from the `current`: its rank, and a loglik it cannot exceed.

        None stands for a model of which nothing is known until it is fitted.
        """
        return [None] * len(neighbours)

    def _is_empty(self, terms: Terms) -> bool:
        return not (terms or self.whole.predictor.intercept or self.whole.family.is_ordered)

    def _score(self, terms: Terms) -> Score:
        facts = self.fit(terms).facts
        if not facts.converged:
            raise self._not_converged(terms)
        return Score(facts.loglik, facts.rank)

    def _not_converged(self, terms: Terms) -> DataError:
        names = preview([self.terms[place].name for place in sorted(terms)]) or "no terms"
        return DataError(
            f"The model with {names} did not reach its optimum, so it cannot be compared with the "
            "others. Fit that model alone, and its summary will say why."
        )


def _has_fixed_coding(encoder: Encoder) -> bool:
    """Whether a term has the same columns in every candidate that includes it.

    A category drops its baseline only if the rest of its term is also in the model. In
    ``y ~ 0 + a + b``, dropping ``a`` would give ``b`` another column.
    """
    structure = encoder.structure
    present = {frozenset(term) for term in structure.terms}
    present |= {frozenset[str]()} if encoder.intercept else set()
    spanning = spanning_factors(structure, encoder.state)
    return all(term - {name} in present for term in present for name in term & spanning)


class SharedColumns(Candidates):
    """Candidates that are subsets of the whole model's columns, which are encoded only once.

    A model is *regular* if its columns are clearly independent and its maximum exists. Every model
    within a regular one is regular too, and is fitted from a nearby start with no further checks.
    """

    def __init__(self, whole: Fitted) -> None:
        super().__init__(whole)
        self._problem = problem = self._training.problem
        self._mapping = Parameterisation.of(problem)
        self._objective = self._mapping.objective(problem.layout.positions)
        self._optima: dict[Terms, Floats] = {}  # the parameters of each regular model fitted
        self._regular: list[Terms] = []  # the models that were checked and found regular
        self._starts: dict[Terms, Floats] = {}  # for the neighbours of the current model
        self._note(frozenset(range(len(self.terms))), self._training.estimates[0])

    def ceilings(self, current: Terms, neighbours: Sequence[Terms]) -> list[Score | None]:
        """One Hessian, of all the columns, gives a Newton step to every regular neighbour."""
        self._starts = {}
        regular = [one for one in neighbours if any(one <= known for known in self._regular)]
        if current not in self._optima or not regular:
            return super().ceilings(current, neighbours)
        point = self._objective.evaluate(self._optima[current], EXACT)
        model, free = _Quadratic(point, self._free(current)), list(map(self._free, regular))
        steps = np.array([model.step_to(one) for one in free])
        for terms, own, step in zip(regular, free, steps, strict=True):
            self._starts[terms] = start = np.zeros_like(step)
            start[own] = (point.parameters + step)[own]
        likelihood = self._objective.likelihood
        if not likelihood.is_canonical:
            return super().ceilings(current, neighbours)
        moves = self._objective.source.reduce(partial(_largest_moves, likelihood, steps))
        sizes, loglik = ((steps @ point.hessian) * steps).sum(axis=1), self.score(current).loglik
        found = {
            terms: Score(loglik + _most_gain(size, move, terms < current), len(own))
            for terms, own, size, move in zip(regular, free, sizes, np.max(moves, 0), strict=True)
            if size > 0
        }
        return [found.get(one) for one in neighbours]

    def _columns(self, terms: Terms) -> Integers:
        layout = self._problem.layout
        places = [np.arange(layout.intercept), *(self.terms[at].positions for at in sorted(terms))]
        return layout.positions[np.concatenate(places).astype(np.intp)]

    def _free(self, terms: Terms) -> Integers:
        return self._mapping.objective(self._columns(terms)).free

    def _score(self, terms: Terms) -> Score:
        if solution := self._fit_from_nearby(terms):
            self._optima[terms], rank = solution.parameters, len(self._free(terms))
        else:
            estimate = maximum_likelihood(self._mapping, self._columns(terms), CLOSE)
            self._note(terms, estimate)
            solution, rank = estimate.solution, estimate.rank
        if not solution.converged:
            raise self._not_converged(terms)
        return Score(self._problem.constant - solution.loss, rank)

    def _fit_from_nearby(self, terms: Terms) -> Solution | None:
        """Return None if there is no start, or if one step from the current model overshot."""
        if terms not in self._starts:
            return None
        objective = self._mapping.objective(self._columns(terms))
        with suppress(NotFinite), np.errstate(all="ignore"):
            opening = objective.evaluate(self._starts[terms], EXACT)
            if opening.loss < 2 * (self._problem.constant - self.whole.facts.null_loglik):
                solution = solve(objective, self._problem.layout, opening, CLOSE)
                return solution if solution.converged else None
        return None

    def _note(self, terms: Terms, estimate: Estimate) -> None:
        """Record that a model which was fitted with every check is regular, if it is."""
        has_own_columns = estimate.mapping.layout is self._problem.layout and not estimate.aliased
        if has_own_columns and estimate.is_proven and not estimate.limit:
            self._regular.append(terms)
            # The user's own fit may have stopped too early for the bounds, which need the optimum.
            solution = estimate.solution
            if solution.distance > CLOSE.tolerance:
                solution = solve(
                    estimate.objective, self._problem.layout, solution.parameters, CLOSE
                )
            self._optima[terms] = solution.parameters
            self._scores[terms] = Score(self._problem.constant - solution.loss, estimate.rank)


class _Quadratic:
    """The loss to second order, around a `point` that is optimal in the `free` parameters."""

    def __init__(self, point: Point, free: Integers) -> None:
        self._point, self._free = point, free
        root = Cholesky(point.hessian[np.ix_(free, free)]).inverse_root()
        self._covariance = root @ root.T

    def step_to(self, wanted: Integers) -> Floats:
        """The step to its minimum over the `wanted` parameters: more of them, or else fewer."""
        point, free, covariance = self._point, self._free, self._covariance
        step, is_wanted = np.zeros_like(point.parameters), np.zeros(len(point.parameters), bool)
        is_wanted[wanted] = True
        gone = np.flatnonzero(~is_wanted[free])
        is_wanted[free] = False
        if len(gone):
            pull = Cholesky(covariance[np.ix_(gone, gone)]).solve(point.parameters[free[gone]])
            step[free] = -covariance[:, gone] @ pull
        elif len(new := np.flatnonzero(is_wanted)):
            cross = point.hessian[np.ix_(free, new)]
            explained = covariance @ cross
            rest = point.hessian[np.ix_(new, new)] - cross.T @ explained
            step[new] = -Cholesky(rest).solve(point.gradient[new])
            step[free] = -explained @ step[new]
        return step


def _largest_moves(likelihood: Likelihood, steps: Floats, block: Block) -> list[Floats]:
    """For each run of rows: the most that each step moves the log-odds between any two classes."""
    coef = np.ascontiguousarray(likelihood.coefficients(steps).reshape(-1, likelihood.width).T)
    largest = []
    for _, tile in block.design.tiles(coef.shape[1]):
        moves = tile.times(coef)
        if likelihood.equations > 1:
            moves = np.ptp(moves.reshape(tile.rows, len(steps), -1), axis=2)
        largest.append(np.maximum(moves.max(axis=0), -moves.min(axis=0)))
    return largest


def _most_gain(size: float, move: float, is_drop: bool) -> float:
    """An upper bound on the change of log-likelihood from adding or dropping a term.

    `size` is ``step @ hessian @ step``: the score statistic of an added term, or the Wald statistic
    of a dropped one. `move` is the most that the step changes any log-odds.

    To first order, the step gives probabilities that solve the new model's score equations. If no
    log-odds moves by more than 1, none of them is negative, and so they are a feasible point of the
    dual problem, whose value bounds the likelihood. For a dropped term, any share of the step gives
    such a point too. docs/architecture.md has the derivation.
    """
    share = 1 / (1 + move) if is_drop else 1.0
    if not (move := share * move) <= 1:
        return math.inf
    divergence = share**2 * size * (1 / 2 + move / 6 + move**2 / 3)
    return divergence - share * size if is_drop else divergence
