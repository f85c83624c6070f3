"""From a formula and a table to numeric columns and category codes."""

from logitkit.formula.column_coding import Term
from logitkit.formula.encoded import Coded, Encoded
from logitkit.formula.encoding import Encoder
from logitkit.formula.formula import Formula, parse

__all__ = ["Coded", "Encoded", "Encoder", "Formula", "Term", "parse"]
