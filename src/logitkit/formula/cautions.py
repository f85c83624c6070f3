"""Warn of formulas that can be fitted, but probably do not mean what was intended."""

from collections.abc import Iterator

from logitkit.formula.expansion import Structure
from logitkit.formula.expression import Call, Column, Constant, Expression, Factor, is_boolean, walk
from logitkit.formula.learning import State
from logitkit.formula.levels import EXACT_INTEGERS

_MOST_CAUTIONS = 10


def find_cautions(structure: Structure, state: State) -> list[str]:
    """List the warnings that apply, given what the columns turned out to hold."""

    def is_numeric(name: str) -> bool:
        if name not in structure.factors or name in state.categories:
            return False
        node = structure.factors[name].expression
        return (
            state.kinds[node.name] != "boolean"
            if isinstance(node, Column)
            else not is_boolean(node)
        )

    found = [text for text, factors in structure.cautions if all(map(is_numeric, factors))]
    for factor in structure.factors.values():
        found += _comparison_cautions(factor, state)
    return list(dict.fromkeys([*found, *state.cautions]))[:_MOST_CAUTIONS]


def _comparison_cautions(factor: Factor, state: State) -> Iterator[str]:
    for node in walk(factor.expression):
        if not (isinstance(node, Call) and is_boolean(node)):
            continue
        parts: list[Expression] = sorted(
            node.arguments, key=lambda part: isinstance(part, Constant)
        )
        match node.function, parts:
            case "and" | "or", [_, Constant()]:
                yield (
                    f"In {factor.name}, a bare number counts as a whole condition. Write each "
                    "comparison in full, as in I((x == 1) | (x == 2))."
                )
            case _, [Call("not", [Column()]), Constant(value)] if value not in (0, 1):
                yield (
                    f"In {factor.name}, ~ applies to the column and not to the comparison. "
                    "Add brackets, as in I(~(x > 3))."
                )
            case "==" | "!=", [Column(), Constant(value)] if abs(value) >= EXACT_INTEGERS:
                yield (
                    f"In {factor.name}, the number is too long to compare exactly, and its "
                    "neighbours match too. Put it in quotes."
                )
            case _, [Column(name), Constant()] if (
                state.kinds[name] == "date" and "'" not in factor.name
            ):
                yield (
                    f"In {factor.name}, the number counts as days since 1970. To compare with a "
                    "date, put it in quotes, as in '2024-01-31'."
                )
