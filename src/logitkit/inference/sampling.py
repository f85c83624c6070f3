"""What the sampling of a survey's rows adds to the error of an average over them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.estimators.covariance_types import parameter_root
from logitkit.estimators.sandwich import cluster_totals
from logitkit.fitted.fitted import Fitted
from logitkit.problem.observations import Observations
from logitkit.problem.survey_design import SurveyRows

# A design gives whole covariance matrices, so variances are asked of it this many at a time.
BATCH = 16


@dataclass(frozen=True)
class Units:
    """The primary sampling units of a model's training rows."""

    codes: Integers  # each row's unit
    count: int
    survey: SurveyRows | None = None  # without one, units were drawn independently

    @classmethod
    def of(cls, fitted: Fitted, some: Observations | None = None) -> "Units | None":
        """Those of all the rows, or of `some` of them. None unless they stand for a population."""
        facts = fitted.facts
        if not facts.survey and (facts.weight_kind != "sampling" or facts.has_stated_cov):
            return None
        estimate = fitted.require_training("A population's average", reads_rows=False).estimates[0]
        rows = estimate.mapping.problem.observations
        assert rows is not None
        if rows.survey:
            units = cls(rows.survey.units, len(rows.survey.strata), rows.survey)
        elif rows.cluster is None:
            units = cls(np.arange(rows.rows), rows.rows)
        else:
            codes, labels = pd.factorize(rows.cluster)
            units = cls(codes, len(labels))
        if some is None or some.positions is None or some.rows == rows.rows:
            return units
        positions = pd.RangeIndex(rows.rows) if rows.positions is None else pd.Index(rows.positions)
        return replace(units, codes=units.codes[positions.get_indexer(pd.Index(some.positions))])

    def errors_of_totals(self, by_unit: Floats) -> Floats:
        """From units x quantities, the standard error of each quantity's total."""
        if self.survey is None:
            return np.asarray(np.sqrt(self.count * by_unit.var(axis=0, ddof=1)))
        if self.survey.replicates is None:
            covariance = self.survey.unit_variance(np.arange(self.count), by_unit)
        else:  # then each row is a unit
            covariance = self.survey.variance(by_unit[self.codes])
        return np.sqrt(np.maximum(covariance.diagonal(), 0.0))


def population_errors(fitted: Fitted, jacobian: Floats, by_unit: Floats, errors: Floats) -> Floats:
    """The design-based errors of averages, by the whole linearisation (Graubard and Korn, 1999).

    A primary unit moves an average in two ways: through the coefficients, and directly, since its
    rows are among those averaged. `by_unit` is the direct part, and `errors` are those of the first
    part alone. The result is the design's error of their sum.
    """
    estimate = fitted.require_training("A population's average", reads_rows=False).estimates[0]
    units = Units.of(fitted)
    assert units is not None
    source = estimate.objective.source.map(lambda block: replace(block, cluster=units.codes))
    objective = replace(estimate.objective, source=source)
    used, gradients = cluster_totals(objective, estimate.solution.parameters)
    root = parameter_root(fitted.estimator, estimate)
    # How the reported numbers move when the gradient of the loss is disturbed.
    response = -root @ estimate.mapping.report(root.T)

    combined = np.full(len(errors), np.nan)
    known = np.flatnonzero(np.isfinite(errors))
    for start in range(0, len(known), BATCH):
        batch = known[start : start + BATCH]
        indirect = np.zeros((units.count, len(batch)))
        indirect[used] = gradients @ (response @ jacobian[batch].T)
        # The model's covariance may be refitted or bias-reduced, so scale this part to agree.
        linear = units.errors_of_totals(indirect)
        indirect *= errors[batch] / np.where(linear > 0, linear, 1.0)
        combined[batch] = units.errors_of_totals(indirect + by_unit[batch].T)
    return combined
