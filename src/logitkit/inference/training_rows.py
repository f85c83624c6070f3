"""Passes over a model's training rows, which may be in memory, streamed or on Dask.

Rows in memory are one chunk. What is done to a chunk may be done on a worker, so it is a function
of this module that refers to no `Fitted`.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.design.design import scale_rows
from logitkit.estimators.covariance_types import parameter_root
from logitkit.estimators.estimator import Estimate
from logitkit.families.likelihood import Likelihood
from logitkit.fitted.fitted import Fitted
from logitkit.formula.chunk_statistics import QuantileSketch
from logitkit.formula.evaluator import WeightedValues
from logitkit.formula.expression import Level
from logitkit.formula.frame_reader import FrameReader
from logitkit.inference.averages import Average, Sums
from logitkit.inference.conditions import require_probabilities
from logitkit.inference.estimands import Estimand
from logitkit.inference.probabilities import chunks, some_rows
from logitkit.inference.sampling.plan import SamplingPlan, sampling_of_population
from logitkit.inference.sampling.totals import Contributions, Population, Tally
from logitkit.inference.scenarios import Scenarios
from logitkit.problem.observations import Observations
from logitkit.tables.chunks import Chunks, KeptChunk, Step
from logitkit.threads import parallel

Summary = TypeVar("Summary")
# For a survey, a run of rows keeps what each row adds to each average. That array may be this many
# times the usual size, since every run has a fixed cost and shorter ones would be slow.
ROOM_FOR_CONTRIBUTIONS = 4


class Averaged(NamedTuple):
    """The result of one `Average`."""

    estimand: Estimand
    probabilities: Floats  # means x all the classes
    is_aliased: bool  # whether none of the means is estimable


class TrainingRows:
    """What effects need of the training rows. Each method reads them once at most."""

    def __init__(self, fitted: Fitted, what: str) -> None:
        require_probabilities(fitted, what)
        self.fitted, self._training = fitted, fitted.require_training(what)
        self.scenarios = Scenarios(fitted)
        problem = self._training.problem
        # These may be only a sample of the fitted rows, which a report takes to save time.
        rows = problem.observations
        self._chunks: Chunks = KeptChunk([rows]) if rows else problem.chunks.map(_unless_empty)

    def _fold(self, function: Step, merge: Callable[[Any, Any], Any], size: int = 0) -> Any:
        if self._chunks.kept:
            return function(self._chunks.kept)
        with parallel(self._training.options.threads):
            return self._chunks.fold(function, merge, size)

    def summaries(
        self,
        variables: Iterable[str],
        summarise: Callable[[Scenarios, Any, str], Summary],
        merge: Callable[[Summary, Summary], Summary],
    ) -> dict[str, Summary]:
        """For each variable, merge ``summarise(scenarios, features, variable)`` of every chunk."""
        if not (names := list(variables)):
            return {}
        function = partial(_summarise, self.scenarios, names, summarise)
        return dict(zip(names, self._fold(function, partial(_merge_each, merge)), strict=True))

    def levels(self, variables: Sequence[str]) -> dict[str, list[Level]]:
        """Those that the model knows of each category or, if it knows none, those that occur."""
        encoder = self.fitted.predictor.encoder
        known = encoder.levels if encoder else {}
        unknown = [variable for variable in variables if not known.get(variable)]
        found = self.summaries(unknown, _distinct, operator.or_)
        return {name: known.get(name) or sorted(found[name]) for name in variables}

    def bin_values(self, variables: Iterable[str]) -> dict[str, dict[str, Any]]:
        """For those that the model knows only by their bin: a value from each, by its name."""
        scenarios = self.scenarios
        binned = filter(scenarios.is_only_binned, variables)
        found = self.summaries(binned, Scenarios.first_in_each_bin, _earlier_first)
        return {name: scenarios.by_bin_name(name, by_code) for name, by_code in found.items()}

    def flags(self, variables: Iterable[str]) -> set[str]:
        """Those that have only zeros and ones."""
        found = self.summaries(variables, _is_flag, operator.and_)
        return {name for name, is_flag in found.items() if is_flag}

    def spreads(self, variables: Iterable[str]) -> dict[str, float]:
        sketches = self.summaries(variables, _sketch, QuantileSketch.merge)
        return {name: _spread(sketch) for name, sketch in sketches.items()}

    def average(self, averages: Sequence[Average]) -> list[Averaged]:
        """Sum all the `averages` in one pass."""
        fitted, scenarios, problem = self.fitted, self.scenarios, self._training.problem
        classes = len(fitted.family.classes)
        directions = scenarios.cone.directions.shape[1] if scenarios.cone else 0
        width = max(
            problem.source.entries // problem.source.rows, classes * max(classes, directions)
        )
        ends = np.cumsum([1, *(one.totals for one in averages)])  # the weights' total comes first
        estimate, gradients = self._training.estimates[0], None
        size = int(ends[-1]) * fitted.parameters.size
        if SamplingPlan.of(fitted).is_of_population and not scenarios.why_no_errors:
            gradients = _Gradients.of(estimate, self._chunks.kept)
            width = max(width, int(ends[-1]) // ROOM_FOR_CONTRIBUTIONS)
            size += int(ends[-1] + fitted.parameters.size) ** 2
        job = _Pass(scenarios, averages, ends, width, float(problem.totals.sum()), gradients)
        weight, sums, tally = self._fold(job.sum_chunk, _Part.merge, size)

        population = None
        if tally:
            root = parameter_root(fitted.estimator, estimate)
            population = Population(tally.moments(), -root @ estimate.mapping.report(root.T))
        results = []
        for average, own, start in zip(averages, sums, ends, strict=False):
            means = own.mapped(lambda array: array / weight)
            by_total = np.eye(average.totals, ends[-1], start) if population else None
            estimand = average.estimand(means, by_total)
            if estimand.by_total is not None:
                by_total = estimand.by_total / weight
                estimand = replace(estimand, by_total=by_total, population=population)
            is_aliased = len(own.aliased) == len(own.probabilities)
            results.append(Averaged(estimand, average.finished(means.probabilities), is_aliased))
        return results


@dataclass(frozen=True)
class _Gradients:
    """Gives what each training row adds to the gradient of the loss, at the estimate."""

    likelihood: Likelihood
    parameters: Floats
    steps: tuple[Step, ...]  # which make the block of a chunk that is not kept in memory
    # For rows in memory: all that were fitted, their block, and the places of those to average.
    kept: tuple[Observations, Block, Integers] | None

    @classmethod
    def of(cls, estimate: Estimate, some: Observations | None) -> "_Gradients":
        source, whole, kept = estimate.objective.source, estimate.mapping.problem.observations, None
        if whole and some and source.in_memory:
            places = np.arange(whole.rows)
            if some.positions is not None and some.rows < whole.rows:
                positions = pd.Index(places if whole.positions is None else whole.positions)
                places = positions.get_indexer(pd.Index(some.positions))
            kept = whole, source.in_memory, places
        return cls(estimate.objective.likelihood, estimate.solution.parameters, source.steps, kept)

    def locate(self, chunk: Observations) -> tuple[Observations, Block, Integers]:
        """The fitted rows that `chunk` is among, their block, and its places there."""
        if self.kept:
            return self.kept
        block: Any = reduce(lambda value, step: step(value), self.steps, chunk)
        return chunk, block, np.arange(chunk.rows)

    def beside(self, direct: Floats, block: Block) -> Contributions:
        gradients = self.likelihood.row_gradients(block, self.parameters)
        return Contributions(direct, scale_rows(gradients, block.row_weights()))


class _Part(NamedTuple):
    """What some rows add to a pass."""

    weight: float
    sums: list[Sums]  # for each average
    tally: Tally | None  # if the rows stand for a population

    def merge(self, later: "_Part") -> "_Part":
        tally = self.tally and later.tally and self.tally.merge(later.tally)
        sums = _merge_each(Sums.merge, self.sums, later.sums)
        return _Part(self.weight + later.weight, sums, tally)


@dataclass(frozen=True)
class _Pass:
    scenarios: Scenarios
    averages: Sequence[Average]
    ends: Integers  # of the weights' total and then of each average's, among all the totals
    width: int  # about how many numbers the largest array has for each row
    scale: float  # about the sum of all the weights, which keeps their squares in range
    gradients: _Gradients | None  # if the rows stand for a population

    def sum_chunk(self, chunk: Observations) -> _Part:
        if self.gradients is None:
            return reduce(_Part.merge, (part for _, part, _ in self._runs(chunk)))
        gradients = self.gradients
        whole, block, places = gradients.locate(chunk)
        sampling = sampling_of_population(whole)

        def tally(rows: Integers, direct: Floats) -> Tally:
            return sampling.tally(rows, gradients.beside(direct, block.take(rows)))

        runs = self._runs(chunk)
        total = reduce(
            _Part.merge,
            (part._replace(tally=tally(places[run], direct)) for run, part, direct in runs),
        )
        # Rows that are not among those averaged still moved the coefficients.
        others = np.delete(np.arange(whole.rows), places)
        for run in chunks(len(others), self.width):
            nothing = np.zeros((len(others[run]), self.ends[-1]))
            assert total.tally is not None
            total = total._replace(tally=total.tally.merge(tally(others[run], nothing)))
        return total

    def _runs(self, chunk: Observations) -> Iterator[tuple[slice, _Part, Floats]]:
        """Yield each run's place, its sums and, for a population, its rows x totals."""
        features, shares = self.scenarios.features(chunk), chunk.counts() / self.scale
        for run in chunks(chunk.rows, self.width):
            offset = None if chunk.offset is None else chunk.offset[run]
            rows = self.scenarios.rows(some_rows(features, run), shares[run], offset)
            direct = np.zeros((self.ends[-1] if self.gradients else 1, len(rows.shares)))
            direct[0] = rows.shares
            sums = [
                average.sums(rows, direct[start:stop] if self.gradients else None)
                for average, (start, stop) in zip(self.averages, pairwise(self.ends), strict=True)
            ]
            yield run, _Part(float(rows.shares.sum()), sums, None), direct.T


def _unless_empty(chunk: Observations) -> Observations | None:
    return chunk if chunk.rows else None


def _summarise(
    scenarios: Scenarios, variables: list[str], summarise: Callable[..., Any], chunk: Observations
) -> list[Any]:
    features = scenarios.features(chunk)
    return [summarise(scenarios, features, variable) for variable in variables]


def _merge_each(merge: Callable[..., Any], earlier: list[Any], later: list[Any]) -> list[Any]:
    return list(map(merge, earlier, later))


def _earlier_first(earlier: dict[int, Any], later: dict[int, Any]) -> dict[int, Any]:
    return later | earlier


def _distinct(scenarios: Scenarios, features: Any, variable: str) -> set[Level]:
    return set(FrameReader(features[[variable]]).distinct(variable).values)


def _is_flag(scenarios: Scenarios, features: Any, variable: str) -> bool:
    return bool(np.isin(scenarios.numbers(features, variable), (0, 1)).all())


def _sketch(scenarios: Scenarios, features: Any, variable: str) -> QuantileSketch:
    numbers = scenarios.numbers(features, variable)
    finite = np.where(np.isfinite(numbers), numbers, 0.0)  # only a binned variable has others
    return QuantileSketch.of(WeightedValues(finite, None)).thinned()


def _spread(sketch: QuantileSketch) -> float:
    """The smaller of the standard deviation and the interquartile range, but not zero."""
    values, counts = sketch.values, sketch.weights
    deviation = np.sqrt(np.cov(values, aweights=counts, ddof=0))
    between, ranks = np.modf((counts.sum() - 1) * np.array([0.25, 0.75]))
    quartiles = (1 - between) * sketch.at(ranks) + between * sketch.at(ranks + 1)
    return float(min(filter(None, [deviation, np.ptp(quartiles)]), default=1.0))
