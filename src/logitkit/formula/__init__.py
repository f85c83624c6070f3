"""From a formula and a table to numeric columns and category codes."""

import sys

from logitkit.formula import encoder_json, encoding, expression, formula
from logitkit.formula.column_coding import Term
from logitkit.formula.encoded import Coded, Encoded
from logitkit.formula.encoding import Encoder
from logitkit.formula.formula import Formula, parse

__all__ = ["Coded", "Encoded", "Encoder", "Formula", "Term", "parse"]

# Pickled results of the first release, such as a cross-validation, name these modules.
_MOVED = {
    "encoder": encoding,
    "expansion": formula,
    "piecewise": expression,
    "storage": encoder_json,
}
sys.modules.update({f"{__name__}.{old}": module for old, module in _MOVED.items()})
