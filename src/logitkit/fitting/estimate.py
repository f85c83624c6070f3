"""The estimate of one likelihood, and how it is found when there is no penalty."""

from dataclasses import dataclass, field, replace

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.fitting.parameters import Parameterisation
from logitkit.likelihoods.base import EXACT
from logitkit.likelihoods.binary import Binary
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.separation.limit import Maximum, maximise
from logitkit.separation.wide import maximise_wide
from logitkit.solve.loop import Solution, Stopping
from logitkit.solve.objective import Objective
from logitkit.solve.plan import pilot_sample
from logitkit.solve.rank import Basis, clearly_independent, well_conditioned
from logitkit.sources.base import Source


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
    null_direction: Floats | None = None  # see `Predictor`

    @property
    def objective(self) -> Objective:
        return self.maximum.objective

    @property
    def solution(self) -> Solution:
        return self.maximum.solution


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
    basis = conditioned_basis(mapping, columns, sample)
    if basis.source is not source:
        sample = pilot_sample(basis.source, len(objective.free))
    if basis.columns is not columns:
        mapping = mapping.with_layout(basis.layout)
        objective = mapping.objective(basis.columns, source=basis.source)
    maximum = maximise(objective, basis.layout, mapping.start(), stop, sample, mapping.report)
    return with_aliasing(Estimate(mapping, maximum, len(objective.free)), basis)


def conditioned_basis(mapping: Parameterisation, columns: Integers, sample: Source) -> Basis:
    source, layout = mapping.problem.source, mapping.layout
    if not mapping.likelihood.extra:
        return well_conditioned(source, layout, columns, sample)
    # Cutpoints do the work of an intercept, so a column can be aliased with the ones.
    basis = well_conditioned(source, layout, np.append(0, columns), sample)
    return replace(basis, columns=basis.columns[1:])


def with_aliasing(estimate: Estimate, basis: Basis) -> Estimate:
    """Restate the dependencies of `basis` in terms of the model's columns."""
    if (null := basis.null_direction) is None:
        return estimate
    problem = estimate.mapping.problem
    layout = problem.layout
    place = {int(column): place for place, column in enumerate(layout.positions)}
    aliased = {
        place[column]: sorted(place[part] for part in basis.aliased[column] if part in place)
        for column in sorted(basis.aliased, key=place.__getitem__)
    }
    if problem.outcome.family == "conditional":  # only differences within a stratum have meaning
        return replace(estimate, aliased=aliased)
    direction = np.append(null[layout.positions], 0.0 if layout.intercept else null[0])
    return replace(estimate, aliased=aliased, null_direction=direction)
