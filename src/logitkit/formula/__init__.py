"""From a formula and a table to numeric columns and category codes."""

from logitkit.formula.encoded import Coded, Encoded
from logitkit.formula.encoder import Encoder
from logitkit.formula.formula import Formula, parse
from logitkit.formula.layout import Term

__all__ = ["Coded", "Encoded", "Encoder", "Formula", "Term", "parse"]
