"""Percentiles of the training rows, between which the odds ratios of a curve are reported."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from logitkit.arrays import Floats
from logitkit.errors import UnavailableError
from logitkit.fitted.fitted import Fitted
from logitkit.formula import Encoder
from logitkit.formula.chunk_statistics import Learner, learn_quantiles, learn_together, sketch_of
from logitkit.formula.evaluator import Evaluator
from logitkit.formula.expression import (
    Binned,
    Call,
    Column,
    Expression,
    Transform,
    is_boolean,
    variables_of,
)
from logitkit.text import advised

# The quartiles, the median, and the range over which a curve is drawn.
SHARES = np.array([0.01, 0.25, 0.5, 0.75, 0.99])
PERCENTILES = "percentiles"  # the key of the saved percentiles in `Fitted.cache`


def is_number(encoder: Encoder, variable: str) -> bool:
    """Whether a variable is a quantity: a number, a date or a duration."""
    is_quantity = encoder.state.kinds[variable] in ("number", "date", "duration")
    return is_quantity and variable not in encoder.levels


def is_linear(node: Expression, variable: str) -> bool:
    """Whether `node` is a straight line in `variable`, whatever the other variables are."""
    if isinstance(node, Column) or variable not in variables_of(node):
        return True
    if isinstance(node, Transform):
        is_line = node.kind == "scale" or (node.kind in ("poly", "raw") and node.degree == 1)
        return is_line and is_linear(node.argument, variable)
    if not isinstance(node, Call) or not all(is_linear(one, variable) for one in node.arguments):
        return False
    uses = [variable in variables_of(argument) for argument in node.arguments]
    is_scaling = (node.function == "*" and not all(uses)) or (node.function == "/" and not uses[1])
    return is_scaling or node.function in ("+", "-", "negative")


def curved_variables(encoder: Encoder | None) -> list[str]:
    """The variables whose effect takes several columns, none of which means anything alone."""
    if encoder is None:
        return []
    widths, bent = dict.fromkeys(encoder.variables, 0), set[str]()
    for name, factor in encoder.structure.factors.items():
        node = factor.expression
        if name in encoder.state.categories or is_boolean(node) or isinstance(node, Binned):
            continue
        if isinstance(node, Transform) or len(factor.variables) == 1:
            bent.update(one for one in factor.variables if not is_linear(node, one))
            for variable in factor.variables:
                widths[variable] += node.width if isinstance(node, Transform) else 1
    return [one for one in widths if widths[one] > 1 and one in bent and is_number(encoder, one)]


def transformed_variables(encoder: Encoder) -> list[str]:
    """The quantities that enter the model other than as they are."""
    factors = (f for f in encoder.structure.factors.values() if type(f.expression) is not Column)
    used = dict.fromkeys(variable for factor in factors for variable in factor.variables)
    return [variable for variable in used if is_number(encoder, variable)]


def percentiles(fitted: Fitted, variables: Sequence[str]) -> dict[str, Floats]:
    """The weighted quantiles at `SHARES`, of those `variables` for which they can be had.

    For a pooled model, each is the median over the completed tables.
    """
    known: dict[str, Floats] = fitted.cache.setdefault(PERCENTILES, {})
    wanted = [variable for variable in variables if variable not in known]
    if wanted and (fitted.has_training or fitted.has_rows) and fitted.predictor.encoder:
        each = [
            learn_from_rows(member, {name: _percentiles_of(name) for name in wanted})
            for member in fitted.members()
        ]
        known |= {name: np.sort(np.median([one[name] for one in each], axis=0)) for name in wanted}
    return {variable: known[variable] for variable in variables if variable in known}


def percentiles_to_save(fitted: Fitted) -> dict[str, Floats]:
    """A stream is read again only for a model that has a curve."""
    encoder = fitted.predictor.encoder
    if encoder is None or not (variables := transformed_variables(encoder)):
        return {}
    is_streamed = fitted.has_training and not fitted.has_rows
    return {} if is_streamed and not curved_variables(encoder) else percentiles(fitted, variables)


def learn_from_rows(fitted: Fitted, learners: Mapping[Any, Learner[Any]]) -> dict[Any, Any]:
    """Run `learners` on the training rows of a model of a table, in memory or streamed."""
    problem, encoder = fitted.require_training("This").problem, fitted.predictor.encoder
    assert encoder is not None
    rows = problem.observations

    def in_memory(summarise: Callable[..., Any], merge: object) -> Any:
        return rows and summarise(rows.features, rows.trials if rows.survey else rows.frequencies())

    if (gather := in_memory if rows else problem.gather) is None:
        raise UnavailableError(
            advised("The training rows cannot be read again.", "Fit the model again.")
        )
    return learn_together(learners, gather, encoder.state.open)


def _percentiles_of(variable: str) -> Learner[Floats]:
    read = partial(Evaluator.sample, node=Column(variable))
    sketch = yield partial(sketch_of, read)
    return (yield from learn_quantiles(read, sketch, SHARES))
