"""Whether probabilities mean what they say: regress the outcome on their log-odds."""

import math

import numpy as np
from scipy.special import logit

from logitkit.arrays import Floats, Integers, Mask
from logitkit.errors import DataWarning
from logitkit.evaluation.outcomes import SMALLEST_PROBABILITY
from logitkit.evaluation.ranking import Ranking
from logitkit.fitted.assemble import fit_data
from logitkit.problem.data import open_data
from logitkit.problem.options import Options

# A band's rows are put at their mean, which errs by the square of its width: under 1e-7.
BANDS = 200_000


def slope(ranking: Ranking, is_separated: bool) -> float:
    """The coefficient of the log-odds, beside an intercept. NaN if there is no finite one.

    The certainties of a separated model are left out. Their log-odds are infinite, and with one
    wrong certainty the slope would depend on whatever finite number stood in for them.
    """
    is_used = ~(is_separated & ((ranking.scores == 0) | (ranking.scores == 1)))
    events, others = (np.flatnonzero(part * is_used) for part in (ranking.events, ranking.others))
    # Some event must be strictly above a non-event, and some strictly below one.
    if not (len(events) and len(others) and events[0] < others[-1] and others[0] < events[-1]):
        return math.nan
    log_odds, is_event, weights = _rows(ranking, is_used)
    return _last_coefficient(log_odds[:, None], is_event, Options(weights=weights))


def intercept(ranking: Ranking) -> float:
    """What must be added to every log-odds for the mean probability to be the share of events."""
    log_odds, is_event, weights = _rows(ranking)
    no_columns = np.empty((len(log_odds), 0))
    return _last_coefficient(no_columns, is_event, Options(weights=weights, offset=log_odds))


def _rows(ranking: Ranking, is_used: Mask | bool = True) -> tuple[Floats, Integers, Floats]:
    """One row per distinct probability and outcome or, of very many, per narrow band of them."""
    log_odds = logit(ranking.scores.clip(SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY))
    if len(log_odds) <= BANDS:
        starts = np.arange(len(log_odds))
    else:
        edges = np.linspace(log_odds[0], log_odds[-1], BANDS, endpoint=False)
        starts = np.unique(np.searchsorted(-log_odds, -edges))
    by_outcome = ranking.others * is_used, ranking.events * is_used
    weights = np.concatenate([np.add.reduceat(part, starts) for part in by_outcome])
    sums = np.concatenate([np.add.reduceat(part * log_odds, starts) for part in by_outcome])
    counted = np.flatnonzero(weights)
    # The solver's tolerance is in standard errors, which tiny weights would make huge.
    scale = min(float(weights[counted].mean()), 1.0)
    return sums[counted] / weights[counted], counted // len(starts), weights[counted] / scale


def _last_coefficient(columns: Floats, is_event: Integers, options: Options) -> float:
    fitted = fit_data(open_data(columns, is_event, options))
    # A doubt about the data, such as its weights, is no failure of this fit.
    has_failed = any(kind is not DataWarning for kind, _ in fitted.notices)
    return math.nan if has_failed else float(fitted.estimates[-1])
