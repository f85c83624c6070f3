"""Chained equations that are compatible with the model, and so keep all that its formula asks.

This is the method of smcfcs (Bartlett, Seaman, White and Carpenter, 2015). A gap's value has the
density ``f(x | other predictors) f(outcome | x, other predictors)``. Candidates are drawn from the
first factor, and one of them, or the present value, is chosen in proportion to the second. Keeping
the present value among them makes that density the exact limit, however few the candidates are.

Ordinary chained equations keep only straight main effects: with 40% of ``x`` missing, they turn an
interaction of 1.0 into 0.7.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from logitkit.arrays import Floats, Integers
from logitkit.imputation.chains import BATCH_NUMBERS, ChainedEquations, Clusters, Incomplete
from logitkit.imputation.draws import Target
from logitkit.imputation.substantive import Drawn, Sources, SubstantiveModel

# This many candidate values are proposed for each missing value in each iteration. More would make
# a chain converge in fewer iterations.
CANDIDATES = 16
# A step in the linear predictor that is short enough to give the log-likelihood's derivative.
SHORT_STEP = 1e-5


@dataclass(frozen=True)
class CompatibleEquations(ChainedEquations):
    model: SubstantiveModel
    modelled: Integers  # the design's columns that the model has; the others are auxiliary

    is_direct: ClassVar[bool] = False

    def _batch_size(self) -> int:
        """Each chain fits its regressions to its own imputed values, so none can share the work."""
        return 1

    def _run(
        self, chains: int, iterations: int, rng: np.random.Generator
    ) -> tuple[list[Integers], Floats]:
        chain = _Chain(self, rng)
        means = np.empty((len(self.variables), chains, iterations))
        for iteration in range(iterations):
            chain.advance(iteration)
            means[:, 0, iteration] = [one.shown[chain.donors(one)].mean() for one in self.variables]
        return [chain.donors(one) for one in self.variables], means


class _Chain:
    def __init__(self, equations: CompatibleEquations, rng: np.random.Generator) -> None:
        self._equations, self._model, self._rng = equations, equations.model, rng
        self._state = equations.design[None].copy()
        self._outcome_target = self._model.target(rng)
        self._targets = {one.name: equations._target(one, rng) for one in equations.variables}
        # For each variable, the place of each unknown unit's donor among the units whose value is
        # known.
        self._places: dict[str, Integers] = {}
        self._sources: dict[str, Integers] = {}
        self._drawn: Drawn | None = None
        for variable in equations.variables:
            self._set(variable, variable.random_places(1, rng)[0])

    def donors(self, variable: Incomplete) -> Integers:
        return self._sources[variable.name][None, variable.gaps]

    def advance(self, iteration: int) -> None:
        """Draw the model's parameters, and then the gaps of each variable in turn."""
        is_first = iteration == 0
        self._drawn = drawn = self._model.draw(self._sources, self._outcome_target, self._drawn)
        given = np.vstack([drawn.columns, self._state[0, self._equations.outcome]])
        weighted = given * self._model.weights(is_first)
        # Multiplying a column by this matrix gives the outcome's coefficients in the regression of
        # that column on `given`.
        on_outcome = np.linalg.pinv(weighted @ given.T, hermitian=True)[len(drawn.columns) :]
        on_outcome = on_outcome @ weighted
        for variable in self._equations.variables:
            if not len(variable.unknown):
                continue
            waits, present = (
                self._equations._waits(variable, iteration),
                self._places[variable.name],
            )
            if variable.name in self._model.names:
                proposed = self._propose(variable, self._predictors(variable, on_outcome), is_first)
                places = self._choose(variable, np.where(waits, present, proposed), drawn)
            else:
                target = self._targets[variable.name]
                fresh = self._equations._draw(self._state, variable, target)[0]
                places = np.where(waits, present, fresh)
            self._set(variable, places)

    def _set(self, variable: Incomplete, places: Integers) -> None:
        donors = variable.donors(places[None])
        self._equations._fill(self._state, variable, donors)
        self._places[variable.name] = places
        self._sources[variable.name] = sources = np.arange(self._state.shape[2])
        sources[variable.gaps] = donors[0]

    def _predictors(self, variable: Incomplete, on_outcome: Floats) -> Floats:
        """Return 1 x columns x units, from which to propose values without regard to the outcome.

        An auxiliary column, a weight or a group's mean may itself reveal the outcome, which would
        then count twice. So the outcome's own part in each is taken out.
        """
        equations, state, own = self._equations, self._state, variable.clusters
        left_out = np.r_[variable.columns, equations.outcome, own.columns if own else slice(0)]
        modelled = np.setdiff1d(equations.modelled, left_out)
        others = np.setdiff1d(np.arange(state.shape[1]), np.r_[left_out, modelled])
        means = () if own else equations._group_means(state, variable)
        auxiliary = np.concatenate([state[:, others], *means], axis=1)
        auxiliary -= auxiliary @ on_outcome.T @ state[0, equations.outcome]
        columns = np.concatenate([state[:, modelled], auxiliary], axis=1)
        return own.sums(columns) / own.sizes if own else columns

    def _propose(self, variable: Incomplete, predictors: Floats, is_first: bool) -> Integers:
        """Return candidates x unknown units of places among the known ones.

        Whether a value is missing may depend on the outcome, which this regression lacks. So it is
        fitted to the imputed values too, once they are better than random.
        """
        values, counts = variable.known_values, self._equations.counts
        units, last = variable.known, self._targets[variable.name]
        if not is_first:
            units = np.append(units, variable.unknown)
            values = np.append(values, values[self._places[variable.name]])
        counts = None if counts is None or variable.clusters else counts[units]
        target = self._targets[variable.name] = Target(values, counts, self._rng, last.mode)
        known, unknown = (predictors.take(at, axis=2) for at in (units, variable.unknown))
        distinct, examples = variable.distinct
        if variable.method != "predictive mean matching":
            codes = target.codes(variable.method, known, unknown, CANDIDATES)
            return examples[codes.reshape(CANDIDATES, -1)]
        # Rounding at random to an observed value on either side keeps the mean.
        observed = len(variable.known) if counts is None else counts[: len(variable.known)].sum()
        wanted = target.by_residuals(known, unknown, CANDIDATES, observed)
        between = np.interp(wanted, distinct, np.arange(len(distinct)))
        rounded = (between + self._rng.random(between.shape)).astype(np.intp)
        return np.asarray(examples[rounded.clip(max=len(distinct) - 1)])

    def _choose(self, variable: Incomplete, proposed: Integers, drawn: Drawn) -> Integers:
        """Choose each unit's place by the likelihood, and bring `drawn` up to date with it."""
        places, rows = np.vstack([self._places[variable.name], proposed]), variable.gaps
        donors = variable.donors(places)
        # Candidates are scored a few at a time, so that memory grows with the size of the design
        # and not with the number of candidates.
        step = max(max(BATCH_NUMBERS, drawn.columns.size) // (len(rows) * len(drawn.columns)), 1)
        parts = [
            self._model.contribution(drawn, variable.name, self._sources, rows, some)
            for some in np.split(donors, range(step, len(donors), step))
        ]
        added = np.concatenate(parts, axis=1)
        is_undefined = np.isnan(added).any(axis=0)
        added[:, is_undefined] = 0.0
        linear = drawn.linear[:, None, rows] + added - added[:, :1]
        loglik = np.where(is_undefined, -np.inf, self._model.loglik(drawn, linear, rows))
        if clusters := variable.clusters:
            loglik = _ClusterEvidence(self._model, drawn, variable, clusters).loglik(
                linear, loglik, self._sources
            )
        # Taking the largest log-likelihood after adding Gumbel noise picks each candidate with a
        # probability in proportion to its likelihood.
        chosen = (loglik + self._rng.gumbel(size=loglik.shape)).argmax(axis=0)
        by_row = chosen
        if clusters:
            by_cluster = np.zeros(len(clusters.sizes), np.intp)
            by_cluster[variable.unknown] = chosen
            by_row = by_cluster[clusters.codes[rows]]
        drawn.linear[:, rows] = linear[:, by_row, np.arange(len(rows))]
        return np.asarray(places[chosen, np.arange(len(chosen))])


@dataclass(frozen=True)
class _ClusterEvidence:
    """What the outcomes of a cluster say of a variable that is constant in it.

    They are related, and so say less than independent rows would. The evidence in a cluster's
    level and that in its slopes are each divided by a design effect, which the clusters with a
    known value show.
    """

    model: SubstantiveModel
    drawn: Drawn
    variable: Incomplete
    clusters: Clusters

    def loglik(self, linear: Floats, by_row: Floats, sources: Sources) -> Floats:
        """From the log-likelihoods of candidates x gaps, return candidates x unknown clusters."""
        model, drawn, variable, rows = self.model, self.drawn, self.variable, self.variable.gaps
        present = linear[:, :1]
        level_only = model.loglik(drawn, present + self._means(linear - present, rows), rows)
        everyone = np.arange(len(self.clusters.codes))
        own = sources[variable.name][None]
        own = np.nan_to_num(model.contribution(drawn, variable.name, sources, everyone, own))
        level = self._means(own, everyone)
        between = self._design_effects(level - level.mean(axis=2, keepdims=True))
        within = self._design_effects(own - level)
        total = self._sums(level_only, rows) / between
        total += self._sums(by_row - level_only, rows) / within
        return np.asarray(total[:, variable.unknown])

    def _design_effects(self, direction: Floats) -> Floats:
        """For each cluster, how far its rows' likeness inflates their score along `direction`."""
        sizes, known = self.clusters.sizes, self.variable.known
        steps = self.drawn.linear[:, None] + direction * np.array([[0.0], [SHORT_STEP]])
        here, there = self.model.loglik(self.drawn, steps, np.arange(direction.shape[2]))
        scores = (there - here) / SHORT_STEP
        squares = self.clusters.sums(np.square(scores))[known]
        products = np.square(self.clusters.sums(scores))[known].sum() - squares.sum()
        most = squares @ (sizes[known] - 1)
        return np.asarray(1 + (sizes - 1) * (np.clip(products / most, 0, 1) if most else 0.0))

    def _sums(self, values: Floats, rows: Integers) -> Floats:
        whole = np.zeros((*values.shape[:-1], len(self.clusters.codes)))
        whole[..., rows] = values
        return self.clusters.sums(whole)

    def _means(self, values: Floats, rows: Integers) -> Floats:
        return (self._sums(values, rows) / self.clusters.sizes)[..., self.clusters.codes[rows]]
