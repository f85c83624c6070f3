"""The group lasso, which keeps or drops whole terms."""

from dataclasses import replace
from functools import partial

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.choices import GroupLasso
from logitkit.design.block import Block
from logitkit.errors import DataError
from logitkit.estimators.parts import Constraints
from logitkit.estimators.shrinkage import LassoPenalty, PenalisedProblem, StagedProblem
from logitkit.lazy import sp
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.problem.problem import Problem
from logitkit.solve.groups import GroupPenalty, Norms, solve_groups
from logitkit.solve.loop import Solution, Stopping
from logitkit.solve.objective import Objective
from logitkit.text import option

# An eigenvalue of a term's correlation matrix below this is the rounding error of a zero.
NO_VARIANCE = 1e-12


class GroupLassoPenalty(LassoPenalty):
    name, noun = "group lasso", "a group-lasso penalty"
    why_no_errors = (
        "A group-lasso fit has no valid standard errors or p-values, since the same data chose "
        "its terms."
    )

    def penalised(
        self, problem: Problem, constraints: Constraints, stop: Stopping
    ) -> PenalisedProblem:
        widest = max(map(len, problem.term_places().values()), default=1)
        # If every term has a single coefficient, the group lasso is the ordinary lasso.
        if widest * problem.family.equations <= 1:
            return super().penalised(problem, constraints, stop)
        if constraints.is_bounded:
            raise DataError(
                f"The group lasso takes {option('bounds')} only if every term has one coefficient; "
                "more is not implemented. Use the lasso, or woe() for each category."
            )
        return GroupedProblem(problem, constraints, stop)


class GroupedProblem(StagedProblem):
    """A term costs the root of its rank times the standard deviation of its log-odds.

    That does not depend on how the term is coded. Without `standardize`, it is the root of the
    number of columns, times the length of the coefficients.
    """

    def __init__(self, problem: Problem, constraints: Constraints, stop: Stopping) -> None:
        super().__init__(problem, constraints, stop)
        likelihood, terms = self.mapping.likelihood, self._penalised_terms(problem)
        roots = self._roots(problem, terms)
        ranks = [len(whiten) for whiten, _ in roots]
        weights = np.array([self._factors[term[0]] for term in terms]) * np.sqrt(ranks)

        # Group 0 holds the unpenalised parameters. Each other group holds one term's coefficients
        # for all the classes.
        unpenalised = self.mapping.objective(self._unpenalised).free
        identity, starts = (
            np.eye(len(unpenalised)),
            np.arange(likelihood.equations) * likelihood.width,
        )
        places = np.concatenate([unpenalised, *(at + term for term in terms for at in starts)])
        order = sp.eye_array(likelihood.size, format="csr")[places]
        whiten, restore = (
            sp.block_diag([identity, *(pair[side] for pair in roots for _ in starts)], "csr")
            for side in (0, 1)
        )
        sizes = [len(unpenalised), *(rank * likelihood.equations for rank in ranks)]
        norms = Norms(np.repeat(np.arange(len(sizes)), sizes), np.append(0.0, weights))
        self._penalty = GroupPenalty(
            norms, sp.csr_array(order.T @ whiten.T).T, sp.csc_array(order.T @ restore)
        )

    def _penalised_terms(self, problem: Problem) -> list[Integers]:
        """The design columns of each term, less any that are constant."""
        terms, is_penalised = [], self._weights > 0
        for name, places in problem.term_places().items():
            columns = np.sort(problem.layout.positions[places])
            if (count := len(columns) * problem.family.equations) > DENSE_COEFFICIENTS:
                raise DataError(
                    f"The term {name!r} has {count:,} coefficients, and the group lasso's limit is "
                    f"{DENSE_COEFFICIENTS:,}. Merge rare levels, as C(x, min_count=50) does."
                )
            if len(set(self._factors[columns])) > 1:
                raise DataError(
                    f"The group lasso needs one factor for all the columns of {name!r}. Name the "
                    "term in `factors`, not its columns."
                )
            if is_penalised[columns].any():
                terms.append(columns[is_penalised[columns]])
        return terms

    def _roots(self, problem: Problem, terms: list[Integers]) -> list[tuple[Floats, Floats]]:
        """For each term, the map from its coefficients to whitened ones, and the map back."""
        assert isinstance(problem.options.penalty, GroupLasso)
        if not problem.options.penalty.standardize:
            return [(np.eye(len(term)),) * 2 for term in terms]
        wide = [np.append(0, term) for term in terms if len(term) > 1]
        grams = iter(problem.source.reduce(partial(_grams, wide)) if wide else ())
        family, roots = problem.family, list[tuple[Floats, Floats]]()
        total = problem.source.rows if family.is_stratified else problem.totals.sum()
        for term in terms:
            sizes = self._sizes[term]
            if len(term) == 1:
                roots.append((sizes[None], 1 / sizes[None]))
                continue
            products = next(grams) / total
            # Without an intercept to absorb it, a term's mean is penalised too, so the columns are
            # not centred.
            means = products[0, 1:] * (problem.layout.intercept or family.absorbs_intercept)
            correlation = (products[1:, 1:] - np.outer(means, means)) / np.outer(sizes, sizes)
            variances, axes = np.linalg.eigh(correlation)
            is_kept = variances > NO_VARIANCE * variances[-1]
            deviations, axes = np.sqrt(variances[is_kept]), axes[:, is_kept]
            roots.append(((axes * deviations).T * sizes, axes / deviations / sizes[:, None]))
        return roots

    def objective(self, alpha: float) -> Objective:
        norms = replace(self._penalty.norms, weights=alpha * self._penalty.norms.weights)
        return self.mapping.objective(self._columns, replace(self._penalty, norms=norms))

    def _solve(self, objective: Objective, start: Floats, stop: Stopping) -> Solution:
        if objective.penalty is None:
            return super()._solve(objective, start, stop)
        return solve_groups(objective, self.mapping.layout, start, stop)

    def _least_alpha(self, gradient: Floats) -> float:
        norms = self._penalty.norms
        slopes = norms.lengths(gradient @ self._penalty.restore)
        return float((slopes[1:] / norms.weights[1:]).max(initial=0.0))


def _grams(terms: list[Integers], block: Block) -> tuple[Floats, ...]:
    return tuple(block.design.gram(block.row_weights(), columns) for columns in terms)
