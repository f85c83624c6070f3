"""Turn observations into numbers that the solver can use."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import gammaln, xlogy

from logitkit.arrays import Array, Floats
from logitkit.design.block import Block
from logitkit.design.build import Columns, Layout
from logitkit.errors import DataError
from logitkit.fitting.features import matrix_names
from logitkit.fitting.observations import Observations
from logitkit.fitting.options import Options
from logitkit.fitting.response import Label, Outcome
from logitkit.fitting.strata import within_strata
from logitkit.fitting.targets import (
    class_weights,
    read_response,
)
from logitkit.formula import Encoder, Formula
from logitkit.formula.reading import Gather
from logitkit.limits import COEFFICIENTS, DENSE_COEFFICIENTS, LARGEST_VALUE, SMALLEST_SPREAD
from logitkit.sources.base import Source
from logitkit.sources.memory import MemorySource
from logitkit.text import plural


@dataclass(frozen=True)
class Problem:
    source: Source
    layout: Layout
    outcome: Outcome
    encoder: Encoder | None  # None for a matrix, whose columns are x0, x1, ...
    formula: str | None
    totals: Floats  # the weight of each class; for two, the non-event's and then the event's
    rows: int
    sum_weights: float
    dropped: dict[str, int]
    mean_offset: Floats | None = None
    # With `trials`: the log binomial coefficients, and the saturated log-likelihood without them.
    constant: float = 0.0
    saturated: float = 0.0
    observations: Observations | None = None  # None if the rows are not in memory
    labels: dict[str, str] = field(default_factory=dict)  # of the variables that have one
    declared_classes: list[Label] = field(default_factory=list)  # of an unordered categorical
    has_fractional_weights: bool = False
    imputed: list[str] = field(default_factory=list)  # the variables that had gaps
    # Of the observations as they were fitted; the models of a path share them.
    checksums: dict[bool, int] = field(default_factory=dict)

    def names(self) -> list[str]:
        return coefficient_names(self.encoder, len(self.layout.positions), self.layout.intercept)


def coefficient_names(encoder: Encoder | None, count: int, intercept: bool) -> list[str]:
    if encoder is None:
        return ["Intercept"] * intercept + matrix_names(count - intercept)
    return encoder.names[encoder.intercept and not intercept :]


def prepare(observations: Observations, options: Options) -> Problem:
    if not observations.rows:
        raise no_rows(observations.dropped)
    outcome, response, totals = read_response(observations, options)
    features, encoder = observations.features, None
    if isinstance(features, pd.DataFrame):
        encoder = learn_encoder(
            observations.formula,
            lambda summarise, _: summarise(features, observations.frequencies()),
            features.columns.tolist(),
            options,
        )
    return pose(observations, options, outcome, response, totals, encoder)


def pose(
    observations: Observations,
    options: Options,
    outcome: Outcome,
    response: Array,
    totals: Floats,
    encoder: Encoder | None,
) -> Problem:
    """Lay out rows in memory, given what was learned from them or from data they stand for."""
    columns = model_columns(observations.features, encoder, outcome, options)
    layout = choose_layout(columns, outcome, options)

    multipliers = None
    if options.class_weight is not None:
        multipliers = class_weights(options, outcome, totals)
        totals = totals * multipliers
    block = make_block(observations, columns, layout, outcome, response, multipliers)
    if outcome.family == "conditional":
        block = within_strata(block, observations)
    offset, constant, saturated, sum_weights = row_sums(block)
    formula = None if observations.formula is None else observations.formula.text
    problem = Problem(
        MemorySource(block),
        layout,
        outcome,
        encoder,
        formula,
        totals,
        observations.rows,
        sum_weights,
        observations.dropped,
        None if block.offset is None else offset / totals.sum(),
        constant,
        saturated,
        observations,
        _variable_labels(observations, encoder),
        _declared_classes(observations.response),
        has_fractions(observations.weights),
        observations.imputed,
    )
    check_magnitudes(problem)
    return problem


def _variable_labels(observations: Observations, encoder: Encoder | None) -> dict[str, str]:
    """The reader of Stata, SPSS and SAS files leaves them in the frame's `attrs`."""
    labels = observations.features.attrs.get("labels") if encoder else None
    if not (encoder and isinstance(labels, dict)):
        return {}
    names = (observations.response_name, *encoder.variables)
    return {name: str(labels[name]) for name in names if labels.get(name)}


def _declared_classes(response: Any) -> list[Label]:
    is_unordered = isinstance(response, pd.Categorical) and not response.ordered
    return response.categories.tolist() if is_unordered else []


def has_fractions(weights: Floats | None) -> bool:
    return weights is not None and bool((weights != np.rint(weights)).any())


def no_rows(dropped: dict[str, int]) -> DataError:
    reasons = "; ".join(
        f"{plural(count, 'row')} dropped for {why}" for why, count in dropped.items()
    )
    return DataError(
        f"No rows are left to fit: {reasons}." if dropped else "The data is empty: it has no rows."
    )


def absorbs_intercept(outcome: Outcome) -> bool:
    return outcome.family in ("ordinal", "conditional")


def learn_encoder(
    formula: Formula | None, gather: Gather, columns: Iterable[object], options: Options
) -> Encoder:
    impute = options.missing == "impute"
    # The families that absorb an intercept are never inferred from the labels.
    intercept = options.intercept or options.family == "ordinal" or options.strata is not None
    if formula is None:
        return Encoder.for_columns(
            gather, columns, all_levels=options.shrinks, intercept=intercept, impute=impute
        )
    exclude = options.named_columns()
    return Encoder.for_formula(
        formula, gather, columns, exclude=exclude, intercept=intercept, impute=impute
    )


def model_columns(
    features: Any, encoder: Encoder | None, outcome: Outcome, options: Options
) -> Columns:
    if encoder is None:
        columns = Columns.from_matrix(features, options.intercept)
    else:
        encoded = encoder.encode(features, strict=True)
        columns = Columns.from_encoded(encoded, len(encoder.names), encoder.intercept)
    return columns.without_intercept() if absorbs_intercept(outcome) else columns


def choose_layout(columns: Columns, outcome: Outcome, options: Options) -> Layout:
    if not len(columns.positions) and outcome.family != "ordinal":
        raise DataError("The model has no columns to fit: no predictors, and no intercept.")
    scores = len(outcome.classes) if outcome.family in ("multinomial", "one-vs-rest") else 1
    count = scores * len(columns.positions)
    limit = DENSE_COEFFICIENTS if absorbs_intercept(outcome) else COEFFICIENTS
    if count > limit:
        raise DataError(
            f"This {outcome.family} model would have {count:,} coefficients; the limit is "
            f"{limit:,}. Use fewer columns, or merge rare levels or classes."
        )
    if outcome.family == "conditional" or options.solver:
        return columns.layout(centred=False)
    return columns.layout(centred=columns.intercept or outcome.family == "ordinal")


def check_magnitudes(problem: Problem) -> None:
    layout = problem.layout
    extreme = (layout.spread < SMALLEST_SPREAD) | (layout.spread > LARGEST_VALUE)
    extreme &= np.isfinite(layout.spread)
    if extreme.any():
        name = problem.names()[np.flatnonzero(layout.positions == 1 + extreme.argmax())[0]]
        raise DataError(
            f"Column {name!r} has values of about {layout.spread[extreme][0]:.0e}, whose squares "
            "cannot be represented. Multiply it by a constant."
        )


def make_block(
    observations: Observations,
    columns: Columns,
    layout: Layout,
    outcome: Outcome,
    response: Array,
    multipliers: Floats | None,
) -> Block:
    weights, trials, design = observations.weights, observations.trials, columns.design(layout)
    if trials is not None:
        weights = trials if weights is None else weights * trials
    if multipliers is not None:
        if outcome.is_two_class:
            scale = multipliers[0] * (1 - response) + multipliers[1] * response
            response = multipliers[1] * response / scale
        else:
            scale = multipliers[response]
        weights = scale if weights is None else weights * scale
    offset = observations.offset
    if offset is not None:
        offset = shaped_offset(offset, outcome)
    cluster = None if observations.cluster is None else pd.factorize(observations.cluster)[0]
    return Block(design, response, weights, offset, trials, cluster)


def shaped_offset(offset: Floats, outcome: Outcome) -> Floats:
    """One offset per row, or per row and class where each class has a score."""
    classes = len(outcome.classes)
    by_class = outcome.family in ("multinomial", "one-vs-rest")
    if offset.ndim == 1 and by_class:
        if outcome.family == "multinomial" and outcome.special is None:
            raise DataError(
                "This model has no reference class, so one offset for all classes would cancel. "
                f"Give an offset with a column for each of the {classes} classes."
            )
        return np.outer(offset, np.arange(classes) != outcome.special)
    if offset.ndim == 2 and not (by_class and offset.shape[1] == classes):
        expected = (
            f"one column, or one for each of the {classes} classes" if by_class else "one column"
        )
        raise DataError(f"`offset` has {offset.shape[1]} columns, but must have {expected}.")
    return offset


def row_sums(block: Block) -> tuple[Any, float, float, float]:
    """Sum the offset, the log binomial coefficients, the saturated log-likelihood, the weights."""
    offset = 0.0 if block.offset is None else block.weighted(block.offset).sum(axis=0)
    if block.trials is None:
        total = block.design.rows if block.weights is None else block.weights.sum()
        return offset, 0.0, 0.0, float(total)
    trials, share = block.trials, block.response
    frequencies, events = block.row_weights() / trials, share * trials
    ways = gammaln(trials + 1) - gammaln(events + 1) - gammaln(trials - events + 1)
    saturated = block.total(xlogy(share, share) + xlogy(1 - share, 1 - share))
    return offset, float(frequencies @ ways), saturated, float(frequencies.sum())
