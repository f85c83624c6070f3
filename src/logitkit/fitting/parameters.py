"""The link between the solver's parameters and the coefficients that a user sees."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.build import Layout
from logitkit.fitting.problem import Problem
from logitkit.likelihoods.base import Likelihood
from logitkit.likelihoods.binary import Binary
from logitkit.likelihoods.conditional import Conditional
from logitkit.likelihoods.multinomial import Multinomial
from logitkit.likelihoods.ordinal import Ordinal
from logitkit.solve.objective import Objective
from logitkit.solve.penalties import Penalty
from logitkit.sources.base import Source


@dataclass(frozen=True)
class Parameterisation:
    """Reported numbers are each score's coefficients in the model's order, then any cutpoints."""

    problem: Problem
    layout: Layout  # the problem's, or that with extra columns

    @cached_property
    def likelihood(self) -> Likelihood:
        outcome, width = self.problem.outcome, self.layout.width
        if outcome.family == "multinomial":
            return Multinomial(width, len(outcome.classes))
        if outcome.family == "ordinal":
            return Ordinal(width, len(outcome.classes))
        return Conditional(width) if outcome.family == "conditional" else Binary(width)

    @property
    def reference(self) -> int | None:
        outcome = self.problem.outcome
        return outcome.special if outcome.family == "multinomial" else None

    @property
    def is_symmetric(self) -> bool:
        return self.problem.outcome.family == "multinomial" and self.reference is None

    def objective(
        self, columns: Integers, penalty: Penalty | None = None, source: Source | None = None
    ) -> Objective:
        """The objective in which these design columns have coefficients."""
        likelihood = self.likelihood
        free = likelihood.parameters_of(columns)
        if self.reference is not None:
            free = free[free // likelihood.width != self.reference]
        return Objective(
            source or self.problem.source, likelihood, free, penalty, self.is_symmetric
        )

    def report(self, parameters: Floats) -> Floats:
        """Map parameters (along the last axis) to reported numbers. The map is linear."""
        coef = self.likelihood.coefficients(parameters)
        reported = self.layout.to_model(coef)
        if self.is_symmetric and self.layout.intercept:
            reported[..., 0] -= reported[..., 0].mean(axis=-1, keepdims=True)
        reported = reported.reshape(*parameters.shape[:-1], reported.shape[-2] * reported.shape[-1])
        if not self.likelihood.extra:
            return reported
        cutpoints = parameters[..., -self.likelihood.extra :] + self.layout.shift(coef)
        return np.concatenate([reported, cutpoints], axis=-1)

    def start(self, guess: Floats | None = None) -> Floats:
        """The best model without predictors, or that with the coefficients `guess`."""
        likelihood, offset = self.likelihood, self.problem.mean_offset
        parameters = likelihood.start(self.problem.totals)
        coef = likelihood.coefficients(parameters)
        if likelihood.extra:
            parameters[-likelihood.extra :] += 0.0 if offset is None else offset
            return parameters
        coef[:, 0] = (coef[:, 0] - (0.0 if offset is None else offset)) * self.layout.intercept
        if guess is not None:
            coef[:] = self.layout.to_design(guess)
        if isinstance(likelihood, Multinomial):
            coef -= coef.mean(axis=0) if self.reference is None else coef[self.reference].copy()
        return parameters

    def rebased(self, parameters: Floats) -> Floats:
        """Restate parameters of every class against the reference class, if there is one."""
        if self.reference is None:
            return parameters
        coef = self.likelihood.coefficients(parameters)
        return np.asarray(coef - coef[self.reference]).ravel()

    def with_layout(self, layout: Layout) -> "Parameterisation":
        return self if layout is self.layout else replace(self, layout=layout)
