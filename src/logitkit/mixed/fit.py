"""Maximise the marginal likelihood, and profile it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.families.likelihood import logistic
from logitkit.lazy import special
from logitkit.mixed.marginal import MarginalLikelihood
from logitkit.mixed.search import Iterate, Search, confirm, minimise
from logitkit.mixed.terms import RandomTerm, VarianceParameters
from logitkit.solve.curvature import Cholesky
from logitkit.threads import in_order, linalg, parallel

POINTS = (1, 5, 9, 15, 25, 41, 71, 121, 201)
# Estimates have stopped moving when more points shift them by less than this many standard errors,
# and the log-likelihood by less than as much (or than that share of itself).
SETTLED, SETTLED_SHARE = 1e-3, 1e-8
# Groups whose log-odds spread more widely than this are all but certain of their outcomes.
LARGEST_SD = 50.0
# Too few points for the spread give a likelihood with false maxima, or none. So the search takes
# more once it passes a standard deviation of the first plus the second for each point.
LAPLACE_SD, SD_PER_POINT = 3.0, 0.15
ZERO = 1e-3  # a parameter within this many standard errors of zero is on the boundary
# With a relative error below this, the Wald interval of log(sd) matches the profile interval.
PRECISE_SD = 0.05
# A coefficient within groups is about sqrt(1 + this * variance) times that in the population
# (Zeger, Liang and Albert, 1988).
ATTENUATION = 0.346
# A variance of zero is a stationary point, so a search starts at least this far from it.
SD_FLOOR = 0.1
PROFILE_TOLERANCE = 1e-3  # in standard errors; the loss is then right to its square


@dataclass(frozen=True)
class MarginalObjective:
    """The loss as a function of the free coefficients and then the variance parameters."""

    likelihood: MarginalLikelihood
    columns: Integers
    variances: VarianceParameters
    points: int
    curvatures: list[Floats]  # of each row of each block, at the start
    largest_sd: float = LARGEST_SD

    def coefficients(self, x: Floats) -> Floats:
        coef = np.zeros(self.likelihood.blocks[0].design.width)
        coef[self.columns] = x[: len(self.columns)]
        return coef

    def factors(self, x: Floats) -> list[Floats]:
        return self.variances.factors(x[len(self.columns) :])

    def __call__(self, x: Floats, near: Iterate | None) -> Iterate:
        states = near.state if near else None
        found = self.likelihood.evaluate(self.coefficients(x), self.factors(x), self.points, states)
        slopes = found.by_coefficient[self.columns], self.variances.gradient(found.by_factor)
        return Iterate(x, found.loss, np.concatenate(slopes), found.states)

    def reach(self, direction: Floats) -> float:
        """For the coefficients, the mean change of a score under weights ``w * change**2``."""
        coef, blocks = self.coefficients(direction), self.likelihood.blocks

        def moments(index: int) -> tuple[float, float]:
            change = np.abs(blocks[index].design.scores(coef))
            weighted = self.curvatures[index] * change
            return float(weighted @ change), float((weighted * change) @ change)

        squares, cubes = np.sum(list(in_order(moments, range(len(blocks)))), 0)
        by_variance = np.abs(direction[len(self.columns) :]).max()
        return float(max(cubes / (squares or 1.0), by_variance, 1e-300))

    def has_diverged(self, x: Floats) -> bool:
        return bool(np.abs(x[len(self.columns) :]).max() > self.largest_sd)

    def ordinary_root(self, curvatures: list[Floats]) -> Floats:
        """A root of the coefficients' covariance in a model without random effects."""
        pairs = list(zip(self.likelihood.blocks, curvatures, strict=True))
        size = len(self.columns) ** 2
        grams = in_order(lambda pair: pair[0].design.gram(pair[1], self.columns), pairs, size)
        return Cholesky(np.asarray(sum(grams))).inverse_root()

    def first_search(self, x: Floats, fixed_root: Floats) -> Search:
        """Guess the errors of the variance parameters from the groups' number and size."""
        information, errors = sum(float(one.sum()) for one in self.curvatures), []
        for term in self.variances.terms:
            error = (1 + term.count / information) / math.sqrt(2 * term.count)
            errors.append(np.full(term.pattern.shape, min(error, 1.0)))
        root = linalg().block_diag(fixed_root, np.diag(self.variances.pack(errors)))
        point = self(x, None)
        return Search(point, root[-len(x) :], (point.value,))


def _curvatures(likelihood: MarginalLikelihood, coef: Floats) -> list[Floats]:
    def of(block: Block) -> Floats:
        return block.weighted(np.multiply(*logistic(block.with_offset(block.design.scores(coef)))))

    return list(in_order(of, likelihood.blocks))


def fit_mixed(
    block: Block,
    columns: Integers,
    terms: Sequence[RandomTerm],
    start: Floats,
    points: int | None,
    max_iter: int = 200,
    tolerance: float | None = None,
) -> "MixedFit":
    """Fit the design's `columns`, from the ordinary fit's parameters `start`.

    Quadrature is for one random intercept. Without `points` it takes as many as are needed.
    """
    with parallel():
        likelihood, variances = MarginalLikelihood(block, terms), VarianceParameters.of(terms)
        if (points or 1) > 1 and not likelihood.is_one_intercept:
            raise ValueError("Quadrature needs a single random intercept.")
        curvatures = _curvatures(likelihood, start)
        objective = MarginalObjective(likelihood, columns, variances, points or 1, curvatures)
        factors = [np.diag([1.0] + [0.5] * (term.size - 1)) / len(terms) ** 0.5 for term in terms]
        inflation = math.sqrt(1 + ATTENUATION * sum(float((factor**2).sum()) for factor in factors))
        root = objective.ordinary_root(curvatures) * inflation
        if len(columns) and columns[0] == 0:  # the intercept rests on the groups, not on the rows
            root[0, 0] = math.hypot(root[0, 0], math.sqrt(sum(1 / term.count for term in terms)))
        x = np.append(start[columns] * inflation, variances.pack(factors))
        search, error = objective.first_search(x, root), 0.0
        if points is None and likelihood.is_one_intercept:
            objective, search, error = _add_points(objective, search, max_iter)
        is_pure = any(_has_only_pure_groups(block, term) for term in terms)
        return MixedFit.of(
            objective, confirm(objective, search, max_iter, tolerance), max_iter, error, is_pure
        )


def _add_points(
    objective: MarginalObjective, search: Search, max_iter: int
) -> tuple[MarginalObjective, Search, float]:
    """Also return how far, in standard errors, the last increase moved the estimates."""
    for points in POINTS[1:]:
        tolerance = SETTLED / 3 if objective.points > 1 else 1.0  # Laplace only finds the region
        limited = replace(objective, largest_sd=LAPLACE_SD + SD_PER_POINT * objective.points)
        coarse = minimise(limited, search, max_iter + 1 - len(search.history), tolerance)
        if len(coarse.history) > max_iter and not coarse.converged:
            return objective, coarse, 0.0
        objective = replace(objective, points=points)
        search = replace(coarse, point=objective(coarse.point.x, coarse.point))
        change, value = abs(search.point.value - coarse.point.value), search.point.value
        is_settled = search.distance < SETTLED and change < max(SETTLED, SETTLED_SHARE * value)
        if is_settled:
            return objective, search, 0.0
    return objective, search, search.distance


def _has_only_pure_groups(block: Block, term: RandomTerm) -> bool:
    """If no group has both outcomes, the exact likelihood rises for ever with the variance."""
    events = np.bincount(term.codes, block.weighted(block.response), term.count)
    others = np.bincount(term.codes, block.weighted(1 - block.response), term.count)
    has_intercept = term.columns is None or bool((term.columns == 1).all(axis=0).any())
    return has_intercept and not ((events > 0) & (others > 0)).any()


@dataclass(frozen=True)
class MixedFit:
    """The maximum. Lists have an entry for each term, and arrays in them one for each column."""

    _objective: MarginalObjective
    _search: Search
    _max_iter: int
    # If even the most points did not settle the estimates: their last move, in standard errors.
    quadrature_error: float
    is_unbounded: bool
    _intervals: dict[tuple[int, int, float], tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        objective: MarginalObjective,
        search: Search,
        max_iter: int,
        error: float,
        is_pure: bool,
    ) -> "MixedFit":
        x, errors = search.point.x, np.linalg.norm(search.root, axis=1)
        is_zero = np.abs(x) < ZERO * np.minimum(errors, 1.0)
        is_zero[: len(objective.columns)] = False
        if search.converged and is_zero.any():
            search = replace(search, point=objective(np.where(is_zero, 0.0, x), search.point))
        return cls(objective, search, max_iter, error, is_pure or objective.has_diverged(x))

    @property
    def parameters(self) -> Floats:
        return self._objective.coefficients(self._search.point.x)

    @property
    def loss(self) -> float:
        return self._search.point.value

    @property
    def points(self) -> int:
        return self._objective.points

    @property
    def converged(self) -> bool:
        return self._search.converged and not self.is_unbounded

    @property
    def history(self) -> list[float]:
        return list(self._search.history)

    @cached_property
    def covariance(self) -> Floats:
        """Of the free coefficients, allowing for the variances having been estimated."""
        objective, root = self._objective, self._search.root[: len(self._objective.columns)]
        if not self._search.point.x[len(root) :].any():
            root = objective.ordinary_root(_curvatures(objective.likelihood, self.parameters))
        return np.asarray(root @ root.T)

    def _loadings(self, x: Floats) -> list[Floats]:
        """The matrices that turn standard normal effects into those of each term's columns."""
        pairs = zip(self._objective.variances.terms, self._objective.factors(x), strict=True)
        return [term.whitening @ factor for term, factor in pairs]

    @cached_property
    def covariances(self) -> list[Floats]:
        return [one @ one.T for one in self._loadings(self._search.point.x)]

    @property
    def is_singular(self) -> list[bool]:
        return [not one.diagonal().all() for one in self._objective.factors(self._search.point.x)]

    @cached_property
    def _effects(self) -> list[tuple[Floats, Floats]]:
        point = self._search.point
        posteriors = self._objective.likelihood.posteriors(point.state)
        return [
            ((one @ modes).T, np.einsum("aj,jkg,bk->gab", one, spreads, one))
            for one, (modes, spreads) in zip(self._loadings(point.x), posteriors, strict=True)
        ]

    @property
    def modes(self) -> list[Floats]:
        return [modes for modes, _ in self._effects]

    @property
    def mode_covariances(self) -> list[Floats]:
        """A matrix for each group, conditional on the estimated coefficients and variances."""
        return [matrices for _, matrices in self._effects]

    @cached_property
    def _covariance_roots(self) -> list[Floats]:
        """The change in each term's covariance matrix along each column of the search's root."""
        changes = zip(*map(self._loadings, self._search.root.T), strict=True)
        pairs = zip(changes, self._loadings(self._search.point.x), strict=True)
        halves = (np.array(change) @ loading.T for change, loading in pairs)
        return [(half + half.transpose(0, 2, 1)).T for half in halves]

    @property
    def joint_covariance(self) -> Floats:
        """Of the free coefficients and then each term's lower triangle of covariances, by rows."""
        fixed = len(self._objective.columns)
        triangles = (one[np.tril_indices(len(one))] for one in self._covariance_roots)
        root = np.vstack([self._search.root[:fixed], *triangles])
        matrix: Floats = root @ root.T
        matrix[:fixed, :fixed] = self.covariance
        return matrix

    @property
    def sd_errors(self) -> list[Floats]:
        """By the delta method; NaN for a standard deviation of zero."""
        variances = (np.where(one.diagonal(), one.diagonal(), np.nan) for one in self.covariances)
        pairs = zip(self._covariance_roots, variances, strict=True)
        return [np.linalg.norm(root.diagonal(), axis=0) / (2 * np.sqrt(v)) for root, v in pairs]

    def sd_interval(self, term: int, column: int, level: float = 0.95) -> tuple[float, float]:
        """The profile-likelihood interval of one standard deviation."""
        if (key := (term, column, level)) not in self._intervals:
            sd = math.sqrt(self.covariances[term][column, column])
            error, z = float(self.sd_errors[term][column]), float(special.ndtri(0.5 + level / 2))
            if error < PRECISE_SD * sd:
                self._intervals[key] = sd * math.exp(-z * error / sd), sd * math.exp(z * error / sd)
            else:
                with parallel():
                    self._intervals[key] = self._profile_sd(term, column, sd, error, z)
        return self._intervals[key]

    def _profile_sd(
        self, term: int, column: int, sd: float, error: float, z: float
    ) -> tuple[float, float]:
        from scipy.optimize import brentq

        best, fixed = self._search, len(self._objective.columns)
        variances, weights = self._objective.variances.isolating(term, column)
        objective, unit = replace(self._objective, variances=variances), float(weights.max())
        theta = variances.near(self._objective.factors(best.point.x), SD_FLOOR / 2)
        root = np.linalg.cholesky(self.covariance)
        search = objective.first_search(np.append(best.point.x[:fixed], theta), root)
        direction, known = np.append(np.zeros(fixed), weights), {sd: -z}

        def excess(value: float) -> float:
            if value not in known:
                loss = self._constrained(objective, search, direction, value)
                known[value] = math.sqrt(2 * max(loss - self.loss, 0.0)) - z
            return known[value]

        step = 1.2 * z * error if error < unit else unit / 2
        low, high = max(sd - step, 0.0), sd + step
        while low > 0 and excess(low) < 0:
            low = max(2 * low - sd, 0.0)
        while excess(high) < 0 and 2 * high - sd < LARGEST_SD * unit:
            high = 2 * high - sd
        precision = {"xtol": 1e-4 * step}
        return (
            brentq(excess, low, sd, **precision) if excess(low) > 0 else 0.0,
            brentq(excess, sd, high, **precision) if excess(high) > 0 else math.inf,
        )

    def _constrained(
        self, objective: MarginalObjective, search: Search, direction: Floats, value: float
    ) -> float:
        along = direction @ search.root
        shift = (value - direction @ search.point.x) / (along @ along)
        point = objective(search.point.x + search.root @ along * shift, search.point)
        root = search.root @ np.linalg.qr(along[:, None], mode="complete")[0][:, 1:]
        return minimise(
            objective, Search(point, root), self._max_iter, PROFILE_TOLERANCE
        ).point.value

    def constrained_loss(self, direction: Floats, value: float) -> float:
        """The least loss at which ``direction @ parameters`` is `value`."""
        objective, search, fixed = self._objective, self._search, len(self._objective.columns)
        whole = np.append(direction[objective.columns], np.zeros(len(search.point.x) - fixed))
        with parallel():
            if any(self.is_singular):
                theta = objective.variances.near(objective.factors(search.point.x), SD_FLOOR)
                x = np.append(search.point.x[:fixed], theta)
                search = replace(search, point=objective(x, search.point))
            return self._constrained(objective, search, whole, value)

    def refit(self, columns: Integers) -> "MixedFit":
        """Fit other design columns, with the same terms and quadrature points."""
        before, objective = self._objective, replace(self._objective, columns=columns)
        theta = before.variances.near(before.factors(self._search.point.x), SD_FLOOR)
        with parallel():
            root = objective.ordinary_root(objective.curvatures)
            # The new columns start as the least-squares fit to the present scores.
            pairs = zip(before.likelihood.blocks, before.curvatures, strict=True)
            sums = sum(
                b.design.transpose_times(w * b.design.scores(self.parameters)) for b, w in pairs
            )
            x = np.append(root @ (np.asarray(sums)[columns] @ root), theta)
            search = confirm(objective, objective.first_search(x, root), self._max_iter)
            return self.of(
                objective, search, self._max_iter, self.quadrature_error, self.is_unbounded
            )
