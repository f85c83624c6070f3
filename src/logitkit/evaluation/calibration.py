"""Whether probabilities mean what they say: regress the outcome on their log-odds."""

import math

import numpy as np
from scipy.special import logit

from logitkit.arrays import Floats, Integers
from logitkit.evaluation.outcomes import SMALLEST_PROBABILITY
from logitkit.evaluation.ranking import Ranking
from logitkit.fitting.options import Options
from logitkit.results.run import fit_problem, with_problem

# A band's rows are put at their mean, which errs by the square of its width: under 1e-7.
BANDS = 200_000


def slope(ranking: Ranking) -> float:
    """The coefficient of the log-odds, beside an intercept. NaN if there is no finite one."""
    if not ranking.overlaps:
        return math.nan
    log_odds, is_event, weights = _rows(ranking)
    return _last_coefficient(log_odds[:, None], is_event, Options(weights=weights))


def intercept(ranking: Ranking) -> float:
    """What must be added to every log-odds for the mean probability to be the share of events."""
    log_odds, is_event, weights = _rows(ranking)
    no_columns = np.empty((len(log_odds), 0))
    return _last_coefficient(no_columns, is_event, Options(weights=weights, offset=log_odds))


def _rows(ranking: Ranking) -> tuple[Floats, Integers, Floats]:
    """One row per distinct probability and outcome or, of very many, per narrow band of them."""
    log_odds = logit(ranking.scores.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))
    if len(log_odds) <= BANDS:
        starts = np.arange(len(log_odds))
    else:
        edges = np.linspace(log_odds[0], log_odds[-1], BANDS, endpoint=False)
        starts = np.unique(np.searchsorted(-log_odds, -edges))
    by_outcome = ranking.others, ranking.events
    weights = np.concatenate([np.add.reduceat(part, starts) for part in by_outcome])
    sums = np.concatenate([np.add.reduceat(part * log_odds, starts) for part in by_outcome])
    counted = np.flatnonzero(weights)
    # The solver's tolerance is in standard errors, which tiny weights would make huge.
    scale = min(float(weights[counted].mean()), 1.0)
    return sums[counted] / weights[counted], counted // len(starts), weights[counted] / scale


def _last_coefficient(columns: Floats, is_event: Integers, options: Options) -> float:
    fitted, notices = with_problem(
        columns, is_event, options, lambda problem: fit_problem(problem, options)
    )
    return math.nan if notices else float(fitted.estimates[-1])
