"""How many individuals it takes to develop a binary prediction model (Riley et al. 2019)."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, logit, ndtri, roots_hermitenorm

from logitkit.errors import DataError, require_count, require_number
from logitkit.text import option

# The apparent Nagelkerke's R-squared may exceed that in new individuals by this much.
OPTIMISM = 0.05
# The 95% interval of the overall risk may reach this far to each side.
MARGIN = 0.05
# The published formula rounds the normal quantile to this, and sizes must match it to the unit.
QUANTILE = 1.96
# Gauss-Hermite quadrature with this many points gives an AUC's R-squared to eight digits.
POINTS = 400
# Past this many individuals, floating-point numbers no longer count them exactly.
MOST_INDIVIDUALS = 2**53


@dataclass(frozen=True)
class Plan:
    """What is assumed of a study, and the size that each of Riley's criteria asks for."""

    parameters: int
    event_rate: float
    r2_cox_snell: float
    sizes: dict[str, int]  # by the criterion, in words


def plan(
    parameters: int,
    event_rate: float,
    auc: float | None,
    r2_cox_snell: float | None,
    shrinkage: float,
) -> Plan:
    """See `logitkit.sample_size`."""
    require_count("parameters", parameters)
    _require_between("event_rate", event_rate, 0, 1)
    _require_between("shrinkage", shrinkage, 0, 1)
    if (auc is None) == (r2_cox_snell is None):
        raise DataError(
            f"Say how well the model is expected to predict, by either {option('auc')} or "
            f"{option('r2_cox_snell')}. Take it from a published model of the same outcome."
        )
    event_rate = float(event_rate)
    most = -math.expm1(-2 * _entropy(event_rate))
    if auc is not None:
        _require_between("auc", auc, 0.5, 1)
        r2_cox_snell = r2_of_auc(auc, event_rate)
    else:
        require_number("r2_cox_snell", r2_cox_snell, 0, 1, above=True)
    assert r2_cox_snell is not None
    r2 = float(r2_cox_snell)
    if r2 > most:
        raise DataError(
            f"With an event rate of {event_rate:.3g}, Cox and Snell's R² is at most {most:.3g}, so "
            f"it cannot be {r2:.3g}. If that is Nagelkerke's R², pass "
            f"{option('r2_cox_snell', float(f'{r2 * most:.3g}'))}."
        )
    if shrinkage <= r2:
        raise DataError(
            f"The size is undefined unless {option('shrinkage')} is above Cox and Snell's R², "
            f"which is {r2:.3g}. The usual choice is {option('shrinkage', 0.9)}."
        )

    def size_for(slope: float) -> float:
        gain = (slope - 1) * math.log1p(-r2 / slope) if r2 > 0 else 0.0
        return parameters / gain if parameters < gain * MOST_INDIVIDUALS else math.inf

    for_optimism = size_for(r2 / (r2 + OPTIMISM * most))
    for_risk = (QUANTILE / MARGIN) ** 2 * event_rate * (1 - event_rate)
    sizes = {
        f"Calibration slope of at least {shrinkage:g}": size_for(shrinkage),
        f"Optimism of at most {OPTIMISM:g} in Nagelkerke's R²": for_optimism,
        f"Overall risk known to within {MARGIN:g}": for_risk,
    }
    if math.inf in sizes.values():
        raise DataError(
            "No study could be large enough for so many parameters and so weak a model. Check "
            f"{option('parameters')} and {option('r2_cox_snell' if auc is None else 'auc')}."
        )
    return Plan(int(parameters), event_rate, r2, {why: math.ceil(n) for why, n in sizes.items()})


def r2_of_auc(auc: float, event_rate: float) -> float:
    """Cox and Snell's R² in the population, if the log-odds are normal in each class.

    With equal variances the logistic model is then exact (Riley, Van Calster and Collins 2021).
    """
    distance = math.sqrt(2) * float(ndtri(auc))  # between the classes, in standard deviations
    points, weights = roots_hermitenorm(POINTS)
    loss = 0.0
    for share in (event_rate, 1 - event_rate):
        own_log_odds = logit(share) + distance**2 / 2 + distance * points
        loss += share * float(np.average(np.logaddexp(0, -own_log_odds), weights=weights))
    return -math.expm1(-2 * (_entropy(event_rate) - loss))


def _entropy(event_rate: float) -> float:
    """The log-loss of a model with no predictors."""
    return float(entr(event_rate) + entr(1 - event_rate))


def _require_between(name: str, value: float, low: float, high: float) -> None:
    require_number(name, value, low, high, above=True)
    if value == high:
        raise DataError(f"{option(name)} must be below {high:g}.")
