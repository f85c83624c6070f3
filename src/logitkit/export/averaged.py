"""Follow `averaged_log_odds` in steps that every engine has, which do not include erf."""

from math import sqrt

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from logitkit.export.functions import Arithmetic
from logitkit.export.graph import Value, apply, choose, equal, total
from logitkit.families.averaged import SCALES, SHARES

# The probability that a standard normal variable exceeds x is computed as ``t * exp(-x * x / 2) *
# polynomial(t)``, with ``t = 1 / (1 + x / _UNIT)``.
_UNIT = 4.0
# With a polynomial of this degree, the normal tail probability has a relative error below 1e-11.
_DEGREE = 16
# A linear predictor or variance smaller than this is taken as 0, so that no step underflows.
_TINY = 1e-50
# A linear predictor or variance larger than this is as good as infinite, and is held at this size
# so that no step overflows.
_HUGE = 1e50
# The exponential of a number below this is taken as 0, so that its products do not underflow.
_LOWEST_POWER = -600.0


def _tail_coefficients() -> list[float]:
    def factor(t: np.ndarray) -> np.ndarray:
        return np.asarray(erfcx(_UNIT * (1 / t - 1) / sqrt(2)) / (2 * t))

    series = Chebyshev.interpolate(factor, _DEGREE, domain=[0, 1])
    return [float(x) for x in series.convert(domain=[-1, 1], kind=Polynomial).coef[::-1]]


def averaged_log_odds(log_odds: Value, variance: Value, arithmetic: Arithmetic) -> Value:
    def bounded(size: Value) -> Value:
        return choose(size < _TINY, 0.0, size > _HUGE, _HUGE, size)

    size, spread = bounded(abs(log_odds)), bounded(variance)
    tilt = choose(size > spread * 0.5, spread * 0.5 - size, 0.0)
    point, coefficients, parts = -size - tilt * 2.0, _tail_coefficients(), []
    for share, scale in zip(SHARES, SCALES, strict=True):
        x = abs(point) / apply("sqrt", spread + scale**-2)
        t = 1.0 / (x / _UNIT + 1.0)
        polynomial: Value = coefficients[0]
        for coefficient in coefficients[1:]:
            polynomial = polynomial * t + coefficient
        parts.append(arithmetic.exp(x * x * -0.5, _LOWEST_POWER) * t * polynomial * share)
    tail = total(parts)
    log_mean = tilt + arithmetic.log(choose(point < 0.0, tail, 1.0 - tail))
    low = log_mean - arithmetic.log(1.0 - arithmetic.exp(log_mean))
    # Adding zero times the log-odds and the variance passes on a NaN in either, which the
    # comparisons above may have dropped.
    return (
        choose(equal(variance, 0.0), log_odds, log_odds < 0.0, low, -low)
        + (log_odds + variance) * 0.0
    )
