"""Several classes: a binary model of each against all the others, rescaled to sum to 1."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from logitkit.arrays import Floats
from logitkit.design.block import Block
from logitkit.families.binary import Binary
from logitkit.families.family import Family, Part, Symbols, symbolic_limit
from logitkit.families.likelihood import Likelihood
from logitkit.families.multinomial import softmax

# If separation gives every class a probability of zero, the class whose log-odds fall most slowly
# is predicted. Multiplying their rates by this before a softmax picks that class out.
SHARPNESS = 1e9


class OneVsRest(Family):
    name, title = "one-vs-rest", "One-vs-rest logistic regression"
    has_equation_per_class, has_one_likelihood = True, False

    def likelihood(self, width: int) -> Likelihood:
        raise NotImplementedError("Each of the parts has its own.")

    def parts(self, totals: Floats) -> list[Part]:
        return [
            Part(
                Binary(self.response, ["any other class", label], event=1),
                partial(_against_the_rest, index),
                np.array([totals.sum() - totals[index], totals[index]]),
            )
            for index, label in enumerate(self.classes)
        ]

    def probabilities(self, log_odds: Floats, along: Floats | None) -> Floats:
        with np.errstate(invalid="ignore"):
            logs = -np.logaddexp(0.0, -self.limit(log_odds, along))
        if along is not None:
            logs = np.where(np.isneginf(logs).all(axis=1, keepdims=True), SHARPNESS * along, logs)
        return softmax(logs)

    def export(self, log_odds: list[Any], along: list[Any], symbols: Symbols) -> list[Any]:
        logs = [
            symbols.choose(x < 0.0, x, 0.0) - symbols.log(symbols.exp(-abs(x)) + 1.0)
            for x in symbolic_limit(log_odds, along, symbols)
        ]
        if along:
            none_left, top = symbols.equal(symbols.largest(logs), -np.inf), symbols.largest(along)
            slowest = (symbols.times(a - top, SHARPNESS) for a in along)
            logs = [symbols.choose(none_left, *pair) for pair in zip(slowest, logs, strict=True)]
        return symbols.softmax(logs)

    def describe_odds(self) -> str:
        return f"each class of {self.response} against all the others"

    def describe_equation(self, label: object) -> str:
        return f"{self.response} = {label}, against the rest"


def _against_the_rest(index: int, block: Block) -> Block:
    offset = None if block.offset is None else block.offset[:, index].copy()
    return replace(block, response=(block.response == index).astype(np.float64), offset=offset)
