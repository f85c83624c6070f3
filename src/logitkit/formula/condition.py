"""A condition on the rows of a table, such as ``age >= 20 & sex == 'F'``. Nothing is run.

Comparisons are written as in a formula. They are joined as in R and SQL: ``&`` and ``|`` bind less
tightly than a comparison, and "true or missing" is true.
"""

import ast
import operator
import re
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import pandas as pd

from logitkit.errors import DataError
from logitkit.formula.arithmetic import QUOTED
from logitkit.formula.formula import Formula, parse

# Quoted text, which is kept whole, and the symbols for and, or and not.
_WORDS = re.compile(rf"{QUOTED}|&&?|\|\|?|~|!(?!=)")
# Python's word for each logical symbol, by its first character.
_LOGIC = {"&": " and ", "|": " or ", "~": " not ", "!": " not "}


@dataclass(frozen=True)
class Condition:
    join: Any  # `operator.and_` or `operator.or_`
    # A single comparison is stored as a `Formula` whose response is that comparison.
    parts: tuple["Condition | Formula", ...]
    is_negated: bool = False

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(name for part in self.parts for name in part.variables)

    def response(self, frame: pd.DataFrame) -> "pd.Series[Any]":
        """True, false or missing, for each row."""
        try:
            answers = [part.response(frame).astype("boolean") for part in self.parts]
        except TypeError:
            raise DataError("Each part must be true or false, as `age >= 20` is.") from None
        joined: pd.Series[Any] = reduce(self.join, answers)
        return ~joined if self.is_negated else joined


@lru_cache(maxsize=8)
def parse_condition(text: str) -> Condition:
    names: dict[str, str] = {}

    def as_python(found: re.Match[str]) -> str:
        if (word := found[0]).startswith("`"):
            return names.setdefault(word, f"_quoted_{len(names)}_")
        return _LOGIC.get(word[0], word)

    def build(node: ast.expr) -> "Condition | Formula":
        match node:
            case ast.BoolOp():
                join = operator.and_ if isinstance(node.op, ast.And) else operator.or_
                return Condition(join, tuple(map(build, node.values)))
            case ast.UnaryOp(op=ast.Not()):
                return Condition(operator.and_, (build(node.operand),), is_negated=True)
            case ast.Compare(
                ops=[ast.In() | ast.NotIn() as test],
                comparators=[ast.List(elts=values) | ast.Tuple(elts=values)],
            ) if values:
                equal = (build(ast.Compare(node.left, [ast.Eq()], [one])) for one in values)
                return Condition(operator.or_, tuple(equal), isinstance(test, ast.NotIn))
        written = ast.unparse(node)
        for name, stand_in in names.items():
            written = written.replace(stand_in, name)
        return parse(f"I({written}) ~ 1")

    try:
        tree = ast.parse(_WORDS.sub(as_python, text).strip(), mode="eval")
        return Condition(operator.and_, (build(tree.body),))
    except DataError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise DataError(
            "Write comparisons with ==, !=, <, > or `in`, and join them with & and |. Put "
            "back-quotes around a name that has spaces or symbols."
        ) from None
