"""What a model keeps of its fit until it is saved, and the check that its rows are unchanged.

Small inputs are copied. Large ones are read in place, so the user can still edit them.
"""

from dataclasses import dataclass

import numpy as np

from logitkit.errors import DataError
from logitkit.fitting.estimate import Estimate
from logitkit.fitting.options import Options
from logitkit.fitting.problem import Problem
from logitkit.solve.objective import NotFinite
from logitkit.sources.threads import parallel

# Two passes over the same rows differ by rounding alone, which is far below this share of a sum.
SAME_SUM = 1e-10


@dataclass(frozen=True)
class Training:
    problem: Problem
    options: Options
    estimates: list[Estimate]  # one per class for one-vs-rest; otherwise just one
    # Reading a whole matrix would cost a pass, so the solver's last pass vouches for it. That
    # says nothing of separated rows, which it gives no weight.
    whole_matrix: bool

    @classmethod
    def of(cls, problem: Problem, options: Options, estimates: list[Estimate]) -> "Training":
        first, rows = estimates[0], problem.observations
        whole_matrix = first.solution.point is None or first.maximum.limit is not None
        if rows and isinstance(rows.features, np.ndarray):  # the solver may copy an unusual view
            whole_matrix |= not (rows.features.flags.forc and rows.features.flags.aligned)
        if rows and rows.is_borrowed and whole_matrix not in problem.checksums:
            problem.checksums[whole_matrix] = rows.checksum(whole_matrix)
        return cls(problem, options, estimates, whole_matrix)

    def verify(self) -> None:
        """Raise a `DataError` if the rows are no longer those that were fitted."""
        problem, rows, whole = self.problem, self.problem.observations, self.whole_matrix
        if not (rows.is_borrowed if rows else problem.source.may_change):
            return
        with parallel(self.options.threads):
            is_same = rows is None or rows.checksum(whole) == problem.checksums[whole]
            if not (is_same and _repeats_last_pass(self.estimates[0])):
                raise DataError(
                    "The training data has been changed since the fit. Large data is read in "
                    "place, not copied, so keep it as it is while you use the model, or fit again."
                )


def _repeats_last_pass(estimate: Estimate) -> bool:
    """The gradient is a weighted sum of each column, so any edit of a cell moves it."""
    if (last := (estimate.uncorrected or estimate.solution).point) is None:
        return True
    try:
        again = estimate.objective.evaluate(last.parameters)
    except NotFinite:
        return False
    layout, likelihood = estimate.mapping.layout, estimate.mapping.likelihood
    sizes = np.ones(likelihood.size)
    likelihood.coefficients(sizes)[:, 1 : 1 + len(layout.spread)] = layout.spread
    allowed = SAME_SUM * (abs(last.loss) + estimate.mapping.problem.totals.sum())
    moved = np.abs(again.gradient - last.gradient) / sizes
    return bool(abs(again.loss - last.loss) <= allowed and moved.max(initial=0.0) <= allowed)
