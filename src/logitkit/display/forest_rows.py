"""The rows of a forest plot, each of which must be understood without the model's formula."""

import pandas as pd

from logitkit.display.bins import with_a_row_per_bin, woe_terms
from logitkit.display.names import Names
from logitkit.display.odds_table import readable_table
from logitkit.fitted.fitted import Fitted
from logitkit.formula.expression import is_boolean
from logitkit.inference.study import OddsRequest
from logitkit.inference.terms import model_terms
from logitkit.text import at_level


def forest_table(fitted: Fitted, request: OddsRequest, names: Names) -> pd.DataFrame:
    """The `readable_table`, with a row for each bin of a weight of evidence.

    The column `held` says at which values of the other variables a row of an interaction holds.
    """
    table = readable_table(fitted, request, names)
    held = _held_in_words(fitted, names)
    table["held"] = table["term"].map(lambda term: held.get(term, "")).mask(table["is_rebuilt"], "")
    return with_a_row_per_bin(fitted, table, names)


def _held_in_words(fitted: Fitted, names: Names) -> dict[str, str]:
    """For each term within an interaction, where its coefficients hold the other factors."""
    if (encoder := fitted.predictor.encoder) is None:
        return {}

    def zero_of(factor: str) -> str:
        node = encoder.structure.factors[factor].expression
        if category := encoder.state.categories.get(factor):
            value = names.level(factor, category.levels[category.baseline])
        elif is_boolean(node) or encoder.state.kinds.get(factor) == "boolean":
            value = names.sides(factor)[0]
        elif factor in woe_terms(fitted):
            value = "weight of evidence 0"
        else:
            value = (
                "1970-01-01"
                if encoder.state.kinds.get(factor) == "date"
                else names.level(factor, 0)
            )
        return at_level(names.term(factor), value)

    terms = model_terms(fitted)
    crossed = [term.factors for term in terms if len(term.factors) > 1]
    held = {}
    for term in terms:
        others = {name for one in crossed if term.factors < one for name in one - term.factors}
        held[term.name] = ", ".join(map(zero_of, sorted(others)))
    return held
