"""Translate the user's penalty or prior to the solver's parameters."""

from collections.abc import Mapping

import numpy as np

from logitkit.arrays import Floats
from logitkit.choices import AnyPrior, Factors
from logitkit.design.block import Block
from logitkit.design.explicit import as_dense
from logitkit.errors import DataError
from logitkit.fitting.problem import Problem
from logitkit.likelihoods.base import Likelihood
from logitkit.solve.objective import NotFinite
from logitkit.solve.penalties import Prior, Shrinkage
from logitkit.sources.base import larger
from logitkit.text import preview


def moments(problem: Problem) -> tuple[Floats, Floats]:
    """Return the weighted mean and variance of each design column."""
    sums, squares = problem.source.reduce(_power_sums, size=problem.layout.width)
    if not np.isfinite(squares).all():
        raise NotFinite
    total = problem.totals.sum() if problem.outcome.family != "conditional" else problem.source.rows
    means, squares = sums / total, squares / total
    variances = squares - means**2
    return means, np.where(variances > 1e-13 * squares, variances, 0.0)


def _power_sums(block: Block) -> tuple[Floats, Floats]:
    weights = block.row_weights()
    return block.design.transpose_times(weights), block.design.squares(weights)


class ShrinkageScale:
    """The part of an elastic-net penalty that does not depend on its strength."""

    def __init__(self, problem: Problem, standardize: bool, factors: Factors) -> None:
        layout = problem.layout
        self._total = problem.totals.sum()
        self._factors = np.zeros(layout.width)
        self._factors[layout.positions] = _column_factors(problem, factors)
        self._factors[0] = 0.0
        self._sizes = np.sqrt(moments(problem)[1]) if standardize else np.ones(layout.width)
        # Constant columns have no standard deviation to be penalised by, and add nothing.
        idle = (self._sizes[layout.positions] == 0) & (layout.positions > 0)
        self.columns = layout.positions[~idle] if layout.intercept else layout.positions
        self.unpenalised = self.columns[(self._factors * self._sizes)[self.columns] == 0]

    def penalty(self, likelihood: Likelihood, alpha: float, l1_ratio: float) -> Shrinkage:
        strength = alpha * self._total * self._factors * self._sizes
        ridge = for_every_score(likelihood, (1 - l1_ratio) * strength * self._sizes)
        return Shrinkage(
            ridge, for_every_score(likelihood, l1_ratio * strength) if l1_ratio else None
        )


def for_every_score(likelihood: Likelihood, values: Floats) -> Floats:
    return np.concatenate([values] * likelihood.scores + [np.zeros(likelihood.extra)])


def _column_factors(problem: Problem, factors: Factors) -> Floats:
    result, first = np.ones(len(problem.layout.positions)), int(problem.layout.intercept)
    if factors is None:
        return result
    try:
        if isinstance(factors, Mapping) or hasattr(factors, "items"):
            names = problem.names()
            places = {name: [place] for place, name in enumerate(names)}
            if problem.encoder:
                skipped = len(problem.encoder.names) - len(names)
                places |= {
                    term.name: [p - skipped for p in term.positions]
                    for term in problem.encoder.terms
                }
            for name, factor in dict(factors.items()).items():
                if name not in places:
                    raise DataError(
                        f"`factors` names {name!r}, but the model has {preview(names, 12)}."
                    )
                result[places[name]] = factor
        elif len(factors) == len(result) - first:
            result[first:] = factors
        else:
            raise DataError(
                f"`factors` has {len(factors)} values, but the model has {len(result) - first} "
                "columns besides the intercept."
            )
    except DataError:
        raise
    except (TypeError, ValueError):
        result[:] = np.nan
    if not (np.isfinite(result) & (result >= 0)).all():
        raise DataError("`factors` must be numbers of at least 0.")
    return result


def prior_penalty(problem: Problem, likelihood: Likelihood, prior: AnyPrior) -> Prior:
    means, variances = moments(problem)
    sizes = np.ones(problem.layout.width)
    if prior.standardize:
        negated_lows, highs = problem.source.reduce(_extremes, larger)
        # Only a column with two values has the largest variance that its range and mean allow.
        two_valued = variances >= (highs - means) * (means + negated_lows) * (1 - 1e-9)
        total = problem.totals.sum()
        deviations = np.sqrt(variances * (total / (total - 1) if total > 1 else 1))
        sizes = np.where(two_valued, highs + negated_lows, 2 * deviations)
        sizes[variances == 0] = 1.0
    rates = sizes / prior.scale
    rates[0] = problem.layout.intercept / prior.intercept_scale
    means[0] = 1.0
    return Prior(prior.df, for_every_score(likelihood, rates), means, likelihood.scores)


def _extremes(block: Block) -> Floats:
    found = np.full((2, block.design.width), -np.inf)
    for _, tile in block.design.tiles():
        matrix = tile.explicit()
        extremes = -as_dense(matrix.min(axis=0)).ravel(), as_dense(matrix.max(axis=0)).ravel()
        np.maximum(found, extremes, out=found)
    return found
