"""Draw the missing values of one variable from a regression on the others, in many chains at once.

Predictors are chains x columns x rows. Column 0 is all ones, and the others are centred: a number
has standard deviation 1, and the two values of an indicator are 1 apart. Every method first draws
its parameters from their posterior, which is what makes the imputation *proper* (Rubin 1987).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.lazy import cached_property

Method = Literal["predictive mean matching", "logistic", "multinomial", "ordinal"]
# Predictive mean matching chooses among this many donors, as R's mice package does. With fewer, the
# same donor repeats too often, and with more, the matches are less close.
DONORS = 5
# A residual is drawn from the rows with the nearest predictions. Their number is this many times
# the square root of the number of observed rows, so that in larger data they are both more numerous
# and closer.
NEIGHBOURS = 8.0
# A value that this share of the rows have is treated as a spike in the distribution, and not as an
# ordinary point on a continuous scale.
SPIKE = 0.05
# A weak normal prior keeps every draw finite under collinearity, perfect prediction and unseen
# levels. For imputing a number, its standard deviation is this many residual standard deviations.
NUMBER_PRIOR = 2.0
# For imputing a category, this is the standard deviation of the normal prior on each slope, in
# log-odds.
SLOPE_PRIOR = 2.5
# The prior on an intercept or a cutpoint is wider, since a level may be rare.
INTERCEPT_PRIOR = 10.0
# Predictions closer than this many standard deviations are ties, whatever BLAS has rounded.
TIED = 2.0**-24
# Newton's method stops after a step that starts within this many standard errors of the posterior
# mode, since such a step ends far nearer.
NEAR_MODE = 0.3
# The search for the mode gives up after this many of Newton's steps.
MOST_STEPS = 100
# A multinomial model with more parameters than this is fitted one level at a time, because the cost
# of its Hessian grows with the square of the number of parameters.
MOST_JOINT_PARAMETERS = 200

# A function from the parameters to the loss, gradient and Hessian, each of which has a leading axis
# for the chains.
Objective = Callable[[Floats], tuple[Floats, Floats, Floats]]


@dataclass
class Target:
    """The observed values of one variable, and the draws for its missing ones."""

    values: Floats  # Standardised numbers, or level codes that count from 0 with no code unused.
    counts: Floats | None  # the individuals that each value stands for
    rng: np.random.Generator
    mode: Floats | None = None  # the last fit's posterior mode, from which the next fit starts

    def draw(self, method: Method, known: Floats, unknown: Floats) -> Integers:
        """Return chains x missing: for each, the place among `values` of the one that it gets."""
        if method == "predictive mean matching":
            return self.by_matching(known, unknown)
        return self._examples[self.codes(method, known, unknown)]

    def codes(self, method: Method, known: Floats, unknown: Floats, copies: int = 1) -> Integers:
        by_method = self.by_ordinal if method == "ordinal" else self.by_multinomial
        return by_method(known, unknown, copies)

    @cached_property
    def _examples(self) -> Integers:
        return np.unique(self.values, return_index=True)[1]

    def by_matching(self, known: Floats, unknown: Floats) -> Integers:
        """Predictive mean matching. Return chains x missing: the place of each one's donor.

        Donors are predicted from the estimate and recipients from a draw (type 1 matching).
        """
        fitted, drawn = self._regression(known)
        return _match(fitted, (drawn[:, None] @ unknown)[:, 0], self.counts, self.rng)

    def by_residuals(self, known: Floats, unknown: Floats, copies: int, observed: float) -> Floats:
        """For one chain, return copies x missing numbers: a prediction plus another's residual.

        The residual is that of a row with a like prediction, so skewness and unequal spread are
        kept. Unlike five donors, those rows are enough to show the whole distribution. Imputed
        values only repeat the `observed` ones, so the number of those decides how many are enough.
        """
        drawn, weights = self._regression(known)[1][0], self._weights()
        fitted, wanted = (np.rint(drawn @ part[0] / TIED) * TIED for part in (known, unknown))
        order = np.argsort(fitted, kind="stable")
        fitted, ends = fitted[order], np.append(0.0, weights[order].cumsum())
        reach = min(NEIGHBOURS / np.sqrt(observed), 1.0) * ends[-1] / 2
        middle = sum(ends[np.searchsorted(fitted, wanted, side)] for side in ("left", "right")) / 2
        middle = np.clip(middle, reach, ends[-1] - reach)
        lowest, highest = (
            fitted[np.searchsorted(ends[1:-1], at)] for at in (middle - reach, middle + reach)
        )
        # Rows with tied predictions are all included or all left out, since their order in the data
        # may follow the outcome.
        start, stop = np.searchsorted(fitted, lowest), np.searchsorted(fitted, highest, "right")
        # A Bayesian bootstrap keeps the uncertainty about the distribution of the residuals.
        sums = np.append(0.0, self.rng.standard_gamma(weights[order]).cumsum())
        picks = self.rng.uniform(sums[start], sums[stop], (copies, len(wanted)))
        chosen = (np.searchsorted(sums, picks, "right") - 1).clip(start, stop - 1)
        shifts = np.where(self._is_spike()[order][chosen], 0.0, wanted - fitted[chosen])
        return np.asarray(self.values[order][chosen] + shifts)

    def _is_spike(self) -> Mask:
        """Mark the values, such as a dose of zero, that many share in a measure of many values."""
        distinct, places = np.unique(self.values, return_inverse=True)
        totals = np.bincount(places, self._weights())
        return np.asarray((totals > SPIKE * totals.sum())[places] & (len(distinct) > 1 / SPIKE))

    def _regression(self, known: Floats) -> tuple[Floats, Floats]:
        """Return the fitted values of a linear regression, and a draw of its coefficients."""
        chains, width, rows = known.shape
        counts, rng = self.counts, self.rng
        weighted = known if counts is None else known * counts
        ridge = np.append(0.0, np.full(width - 1, NUMBER_PRIOR**-2))
        gram = weighted @ known.swapaxes(1, 2) + np.diag(ridge)
        estimate = _solve(gram, weighted @ self.values)
        fitted = (estimate[:, None] @ known)[:, 0]
        squares = np.square(self.values - fitted)
        total = (squares.sum(axis=1) if counts is None else squares @ counts) + estimate**2 @ ridge
        df = max((rows if counts is None else counts.sum()) - width, 1)
        sigma = np.sqrt(total / rng.chisquare(df, chains))
        return fitted, estimate + sigma[:, None] * _normal(gram, rng)

    def by_multinomial(self, known: Floats, unknown: Floats, copies: int = 1) -> Integers:
        """Logistic or multinomial regression. Return chains x missing codes, `copies` times."""
        others, width = int(self.values.max()), known.shape[1]
        if others > 1 and others * width > MOST_JOINT_PARAMETERS:
            return self._by_dichotomies(known, unknown, copies)
        is_level = 1.0 * (self.values == np.arange(1, others + 1)[:, None])
        linear = np.tile(self.multinomial_coefficients(known, is_level) @ unknown, copies)
        linear = np.concatenate([np.zeros_like(linear[:, :1]), linear], axis=1)
        # Taking the largest linear predictor after adding Gumbel noise draws each level with its
        # softmax probability.
        return np.asarray((linear + self.rng.gumbel(size=linear.shape)).argmax(axis=1))

    def multinomial_coefficients(self, known: Floats, is_level: Floats) -> Floats:
        """Draw chains x levels x columns. `is_level` has each row's share in all but the first."""
        others, width = len(is_level), known.shape[1]
        prior = np.tile([INTERCEPT_PRIOR] + [SLOPE_PRIOR] * (width - 1), others)
        objective = partial(_multinomial, known, is_level, self._weights())
        drawn = self._draw(objective, np.zeros((len(known), len(prior))), prior)
        return drawn.reshape(-1, others, width)

    def by_ordinal(self, known: Floats, unknown: Floats, copies: int = 1) -> Integers:
        """Proportional-odds regression. Return chains x missing codes, `copies` times over."""
        cutpoints, slopes = self.ordinal_coefficients(known)
        latent = np.tile(slopes[:, None] @ unknown[:, 1:], copies)
        latent += self.rng.logistic(size=latent.shape)
        return np.asarray((latent > cutpoints[..., None]).sum(axis=1))

    def ordinal_coefficients(self, known: Floats) -> tuple[Floats, Floats]:
        """Draw each chain's cutpoints, and its slopes for all the columns but the first."""
        codes, slopes = self.values.astype(np.intp), known.shape[1] - 1
        below = np.bincount(codes, self._weights()).cumsum()
        cuts = len(below) - 1
        start = np.append(np.log(below[:-1] / (below[-1] - below[:-1])), np.zeros(slopes))
        prior = np.array([INTERCEPT_PRIOR] * cuts + [SLOPE_PRIOR] * slopes)
        objective = partial(_ordinal, known[:, 1:], codes, self._weights())
        drawn = self._draw(objective, np.tile(start, (len(known), 1)), prior)
        return drawn[:, :cuts], drawn[:, cuts:]

    def _by_dichotomies(self, known: Floats, unknown: Floats, copies: int) -> Integers:
        """Fit each level against the rarer ones, from the commonest down."""
        weights = self._weights()
        *levels, rarest = np.argsort(
            -np.bincount(self.values.astype(np.intp), weights), kind="stable"
        )
        codes = np.full((len(unknown), unknown.shape[2] * copies), -1)
        left = np.arange(len(weights))
        for level in levels:
            is_level = self.values[left] == level
            split = Target(1.0 * is_level, weights[left], self.rng)
            is_drawn = split.by_multinomial(known[..., left], unknown, copies) == 1
            codes[(codes < 0) & is_drawn] = level
            left = left[~is_level]
        return np.where(codes < 0, rarest, codes)

    def _weights(self) -> Floats:
        return np.ones(len(self.values)) if self.counts is None else self.counts

    def _draw(self, objective: Objective, start: Floats, prior: Floats) -> Floats:
        """Find each chain's posterior mode, and draw from the normal approximation there."""
        precision = prior**-2.0
        point = start if self.mode is None else self.mode
        best, step = np.full(len(start), np.inf), np.zeros_like(start)
        for _ in range(MOST_STEPS):
            loss, gradient, hessian = objective(trial := point - step)
            loss += trial**2 @ precision / 2
            # The factor keeps a rise in the loss that is only rounding error from halving the step.
            if (is_worse := ~(loss <= best * (1 + 1e-12))).any():
                step[is_worse] /= 2
                continue
            point, best, information = trial, loss, hessian + np.diag(precision)
            step = _solve(information, gradient := gradient + point * precision)
            if (step * gradient).sum(axis=1).max() < NEAR_MODE**2:
                break
        self.mode = point
        return point - step + _normal(information, self.rng)


def _solve(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0], np.float64)


def _normal(precisions: Floats, rng: np.random.Generator) -> Floats:
    upper = np.linalg.cholesky(precisions).swapaxes(1, 2)
    return _solve(upper, rng.standard_normal(precisions.shape[:2]))


def _multinomial(
    x: Floats, is_level: Floats, weights: Floats, parameters: Floats
) -> tuple[Floats, Floats, Floats]:
    """Level 0 is the reference, and `is_level` marks the rows of each other one."""
    (chains, width, _), others = x.shape, len(is_level)
    linear = parameters.reshape(chains, others, width) @ x
    top = linear.max(axis=1, keepdims=True, initial=0.0)
    shares = np.exp(linear - top)
    total = shares.sum(axis=1, keepdims=True) + np.exp(-top)
    shares /= total
    loss = ((top + np.log(total))[:, 0] - (linear * is_level).sum(axis=1)) @ weights
    gradient = ((shares - is_level) * weights) @ x.swapaxes(1, 2)
    hessian = np.empty((chains, others, width, others, width))
    for j, k in zip(*np.triu_indices(others), strict=True):
        curvature = weights * shares[:, j] * ((j == k) - shares[:, k])
        hessian[:, j, :, k] = hessian[:, k, :, j] = (x * curvature[:, None]) @ x.swapaxes(1, 2)
    return loss, gradient.reshape(chains, -1), hessian.reshape(chains, others * width, -1)


def _ordinal(
    x: Floats, codes: Integers, weights: Floats, parameters: Floats
) -> tuple[Floats, Floats, Floats]:
    """The parameters are the cutpoints and then the slopes. Disordered cutpoints give NaN."""
    cuts = parameters.shape[1] - x.shape[1]
    edges = np.pad(parameters[:, :cuts], ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    linear = (parameters[:, None, cuts:] @ x)[:, 0]
    upper, lower = edges[:, codes + 1] - linear, edges[:, codes] - linear
    # A level's probability is F(upper) F(-lower) (1 - exp(-gap)), where F is the logistic function
    # and gap is the distance between the level's cutpoints. This form loses no digits to
    # cancellation.
    log_below, log_above = -np.logaddexp(0, -upper), -np.logaddexp(0, lower)
    below, above = np.exp(log_below), np.exp(log_above)
    totals, gaps = np.bincount(codes, weights)[1:-1], np.diff(parameters[:, :cuts])
    with np.errstate(all="ignore"):
        loss = -(log_below + log_above) @ weights - np.log(-np.expm1(-gaps)) @ totals
        gap_slope = 1 / np.expm1(gaps)
    gradient, hessian = np.zeros_like(parameters), np.zeros((*parameters.shape, cuts + x.shape[1]))
    for own, slope, share in ((codes, below - 1, below), (codes - 1, 1 - above, above)):
        is_own = np.broadcast_to(own == np.arange(cuts)[:, None], (len(x), cuts, len(codes)))
        design = np.concatenate([is_own, -x], axis=1)
        gradient += (design @ (slope * weights)[..., None])[..., 0]
        hessian += (design * (weights * share * (1 - share))[:, None]) @ design.swapaxes(1, 2)
    differences = np.diff(np.eye(cuts), axis=0)
    gradient[:, :cuts] -= (totals * gap_slope) @ differences
    hessian[:, :cuts, :cuts] += (
        differences.T * (totals * gap_slope * (1 + gap_slope))[:, None]
    ) @ differences
    return loss, gradient, hessian


def _match(
    fitted: Floats, wanted: Floats, counts: Floats | None, rng: np.random.Generator
) -> Integers:
    """For each of `wanted`, choose one of the individuals nearest to it in its chain's `fitted`."""
    chains, rows = fitted.shape
    own, theirs = np.rint(fitted / TIED), np.rint(wanted / TIED)
    order = np.argsort(own, axis=1, kind="stable")
    own = np.take_along_axis(own, order, axis=1)
    # Each chain's predictions are shifted into a range of their own, so that one sorted search
    # serves all the chains.
    theirs = theirs.clip(own[:, :1], own[:, -1:])
    chain = np.arange(chains)[:, None]
    apart = chain * (np.ptp(own) + 1)
    keys, theirs, order = (own + apart).ravel(), theirs + apart, order.ravel()
    place, individuals = np.searchsorted(keys, theirs), rows
    ends = None if counts is None else counts[order].cumsum().astype(np.int64)
    if ends is not None:
        place, individuals = np.append(0, ends)[place], int(ends[rows - 1])

    def row_of(individual: Integers) -> Integers:
        return individual if ends is None else np.searchsorted(ends, individual, "right")

    # The nearest donors are a run, which starts at most `spare` places after `first`.
    donors = min(DONORS, individuals)
    spare = min(donors, individuals - donors)
    first = (place - donors).clip(chain * individuals, (chain + 1) * individuals - donors - spare)
    chosen = first + rng.integers(donors, size=first.shape)
    for at in (first + shift for shift in range(spare)):
        chosen += theirs - keys[row_of(at)] > keys[row_of(at + donors)] - theirs
    chosen = row_of(chosen)
    if not (is_new := keys[1:] != keys[:-1]).all():
        # Any row whose prediction ties with the chosen row's may be the donor. Weighting the tied
        # rows by a Bayesian bootstrap keeps the uncertainty about their values, which drawing the
        # coefficients does not capture.
        bounds = np.concatenate([[0], np.flatnonzero(is_new) + 1, [len(keys)]])
        run = np.append(0, is_new.cumsum())[chosen]
        shares = rng.standard_gamma(1.0 if counts is None else counts[order], len(keys))
        sums, start, stop = np.append(0.0, shares.cumsum()), bounds[run], bounds[run + 1]
        chosen = np.searchsorted(sums, rng.uniform(sums[start], sums[stop]), "right") - 1
        chosen = chosen.clip(start, stop - 1)
    return np.asarray(order[chosen])
