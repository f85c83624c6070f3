"""The profile likelihood of a coefficient whose estimate is infinite.

The profile falls towards its limit on one side and rises without end on the other, so the
interval has one finite limit. Holding the coefficient may leave the data separated by others.
Newton's method still closes a fixed share of the gap to the supremum with each step.
"""

import math

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import UnavailableError
from logitkit.estimators.estimator import Estimate, Parameterisation
from logitkit.families.likelihood import EXACT, HessianRequest
from logitkit.solve.curvature import Cholesky
from logitkit.solve.loop import Step, Stopping, minimise
from logitkit.solve.objective import Objective, Point

# The gap left in the log-likelihood is about the square of this.
TOLERANCE = 2e-5
# The curvature along a separating direction vanishes, so this share of the null model's is added.
DAMPING = 1e-13
MOST_DOUBLINGS = 30
FAILURE = "The profile likelihood of an infinite coefficient could not be maximised."


class _HeldNewton:
    """Newton steps among the parameters' directions that leave ``held @ parameters`` as it is.

    Projecting whole steps, as `Newton` does, would need the Hessian along the held direction too,
    and here that is singular.
    """

    patience = 30

    def __init__(self, objective: Objective, held: Floats, typical_hessian: Floats) -> None:
        self._objective, held = objective, held[objective.free]
        pivot = np.argmax(np.abs(held) / np.sqrt(typical_hessian.diagonal()))
        basis = np.eye(len(held))
        basis[pivot] -= held / held[pivot]
        self._basis, self._damping = np.delete(basis, pivot, axis=1), DAMPING * typical_hessian

    def hessian_request(self) -> HessianRequest:
        return EXACT

    def reject_curvature(self) -> bool:
        return False

    def step(self, point: Point) -> Step:
        basis, free = self._basis, self._objective.free
        factor = Cholesky(basis.T @ (self._objective.hessian(point) + self._damping) @ basis)
        direction = np.zeros(len(point.parameters))
        direction[free] = -basis @ factor.solve(point.gradient[free] @ basis)
        gain = abs(float(point.gradient @ direction))
        return Step(direction, gain, math.sqrt(gain))


class UnboundedProfiler:
    def __init__(self, estimate: Estimate, place: int) -> None:
        problem = estimate.mapping.problem
        mapping = Parameterisation.of(problem)
        columns = np.delete(problem.layout.positions, list(estimate.aliased))
        self._objective = objective = mapping.objective(columns)
        self._least, self._start = estimate.solution.value, mapping.start()
        self._functional = mapping.report(np.diag(objective.is_free))[:, place]
        hessian = objective.hessian(objective.evaluate(self._start, EXACT))
        self._rule = _HeldNewton(objective, self._functional, hessian)
        factor = Cholesky(hessian)
        self._tangent = np.zeros(len(self._start))
        self._tangent[objective.free] = factor.solve(self._functional[objective.free])
        self._variance = float(self._tangent @ self._functional)

    def deviance(self, value: float) -> float:
        """Twice the log-likelihood that is lost by holding the coefficient at `value`."""
        shift = (value - self._functional @ self._start) / self._variance
        point = self._objective.evaluate(self._start + shift * self._tangent, EXACT)
        if not math.isfinite(point.value):  # the cutpoints are out of order
            raise UnavailableError(FAILURE)
        solution = minimise(self._objective, point, self._rule, Stopping(TOLERANCE, math.inf, 500))
        if not solution.converged:
            raise UnavailableError(FAILURE)
        return 2 * max(solution.value - self._least, 0.0)

    def finite_limit(self, quantile: float, sign: float) -> float:
        """`sign` is that of the infinite estimate."""
        from scipy.optimize import brentq

        def excess(value: float) -> float:
            return math.sqrt(self.deviance(value)) - quantile

        is_outside = excess(0.0) > 0
        near, far = 0.0, math.sqrt(self._variance) * (sign if is_outside else -sign)
        for _ in range(MOST_DOUBLINGS):
            if (excess(far) > 0) != is_outside:
                return float(brentq(excess, near, far, xtol=1e-8 * abs(far)))
            near, far = far, 2 * far
        raise UnavailableError(FAILURE)
