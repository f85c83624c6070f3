"""Refuse expressions that can be computed, but do not mean what they appear to."""

from collections.abc import Callable, Iterator

from logitkit.errors import DataError
from logitkit.formula.expression import (
    Binned,
    Call,
    Column,
    Constant,
    Date,
    Factor,
    is_boolean,
    walk,
)
from logitkit.formula.frame_reader import Kind
from logitkit.formula.levels import EXACT_INTEGERS
from logitkit.formula.operators import Structure
from logitkit.text import quoted_level


def refuse_first(messages: Iterator[str]) -> None:
    if message := next(messages, None):
        raise DataError(message)


def misread_terms(
    structure: Structure, kinds: dict[str, Kind], categories: set[str]
) -> Iterator[str]:
    """Say what is misread, given each column's kind and the factors that are `categories`."""

    def is_numeric(name: str) -> bool:
        if name not in structure.factors or name in categories:
            return False
        node = structure.factors[name].expression
        is_flag = isinstance(node, Column) and kinds[node.name] == "boolean"
        return not (is_flag or is_boolean(node))

    for message, factors in structure.misreadings:
        if all(map(is_numeric, factors)):
            yield message
    for factor in structure.factors.values():
        yield from misread_comparisons(factor, kinds.get)
    for term in structure.terms:
        for name in term if len(term) > 1 else ():
            if isinstance(node := structure.factors[name].expression, Binned) and node.monotone:
                yield (
                    f"The trend of {name} cannot be kept in the interaction {':'.join(term)}. "
                    "Remove the interaction, or its monotone=."
                )


def misread_comparisons(factor: Factor, kind_of: Callable[[str], Kind | None]) -> Iterator[str]:
    for node in walk(factor.expression):
        if not (isinstance(node, Call) and is_boolean(node)):
            continue
        match node.function, sorted(node.arguments, key=lambda part: isinstance(part, Constant)):
            case "and" | "or", [_, Constant()]:
                yield (
                    f"In {factor.name}, a bare number would count as a whole condition. Write each "
                    "comparison in full, as in I((x == 1) | (x == 2))."
                )
            case _, [Call("not", [Column()]), Constant(value)] if value not in (0, 1):
                yield (
                    f"In {factor.name}, ~ would apply to the column and not to the comparison. "
                    "Add brackets, as in I(~(x > 3))."
                )
            case "==" | "!=", [Column(), Constant(value)] if abs(value) >= EXACT_INTEGERS:
                yield (
                    f"In {factor.name}, the number is too long to compare exactly, so its "
                    "neighbours would match too. Put it in quotes."
                )
            case _, [Column(name), Date()]:
                if kind_of(name) == "number":
                    yield (
                        f"In {factor.name}, a date is compared with column {name!r}, which holds "
                        "numbers. Compare it with a number, or convert it to dates."
                    )
            case _, [Column(name), Constant()] if kind_of(name) == "date":
                yield (
                    f"In {factor.name}, the number would count as days since 1970. To compare with "
                    f"a date, write it in quotes, as in {quoted_level('2024-01-31')}."
                )
