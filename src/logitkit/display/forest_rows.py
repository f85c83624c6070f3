"""The rows of a forest plot, each of which must be understood without the model's formula."""

import numpy as np
import pandas as pd

from logitkit.display.formatting import split_outside
from logitkit.display.names import Names
from logitkit.display.odds_table import readable_table, woe_terms
from logitkit.fitted.fitted import Fitted
from logitkit.formula.bins import Bins
from logitkit.formula.expression import is_boolean
from logitkit.inference.study import OddsRequest
from logitkit.inference.terms import model_terms


def forest_table(fitted: Fitted, request: OddsRequest, names: Names) -> pd.DataFrame:
    """The `readable_table`, with a row for each bin of a weight of evidence.

    The column `held` says at which values of the other variables a row of an interaction holds.
    """
    table = readable_table(fitted, request, names)
    held = _held_in_words(fitted, names)
    table["held"] = table["term"].map(lambda term: held.get(term, "")).mask(table["is_rebuilt"], "")
    bins = woe_terms(fitted)
    is_per_unit = table["term"].isin(list(bins)) & ~table["is_rebuilt"]
    if not is_per_unit.any():
        return table
    # A bin's counts are sums of the fit's weights, which a table shows only if they count rows.
    has_counts = not (fitted.facts.survey or fitted.facts.class_weighted or fitted.facts.imputation)
    parts, start = [], 0
    for place in np.flatnonzero(is_per_unit).tolist():
        row = table.iloc[[place]]
        parts += [
            table.iloc[start:place],
            _by_bin(row, bins[row["term"].iloc[0]], names, has_counts),
        ]
        start = place + 1
    expanded = pd.concat([part for part in (*parts, table.iloc[start:]) if len(part)])
    expanded.attrs = table.attrs
    return expanded


def _by_bin(per_unit: pd.DataFrame, bins: Bins, names: Names, has_counts: bool) -> pd.DataFrame:
    """Compare each bin with the first, given the row for one unit of the weight of evidence."""
    assert bins.woe is not None
    term, units = per_unit["term"].iloc[0], bins.woe - bins.woe[0]
    rows = per_unit.iloc[[0] * len(units)].set_axis([f"{term}[{one}]" for one in bins.labels])
    for prefix in ("", "crude_") if "crude_p" in rows else ("",):
        columns = [prefix + name for name in ("odds_ratio", "lower", "upper")]
        known = rows[columns].to_numpy(float)
        with np.errstate(over="ignore", divide="ignore"):
            ratios = np.where(np.isnan(known), np.nan, known ** units[:, None])
        ratios[:, 1:] = np.sort(ratios[:, 1:])
        ratios[0] = 1.0, np.nan, np.nan
        rows[columns] = ratios
        rows[f"{prefix}p"] = np.nan  # the bins share one coefficient, and so have no test singly
    variable = split_outside(term.removeprefix("woe(").removesuffix(")"), ",")[0]
    return rows.assign(
        label=names.labels.get(term) or names.term(variable),
        level=bins.labels,
        comparison=[names.level(term, label) for label in bins.labels],
        is_baseline=np.arange(len(units)) == 0,
        n=bins.counts if has_counts else np.nan,
        events=bins.events if has_counts and bins.events is not None else np.nan,
    )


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
        elif factor in encoder.structure.binned:
            value = "weight of evidence 0"
        else:
            value = (
                "1970-01-01"
                if encoder.state.kinds.get(factor) == "date"
                else names.level(factor, 0)
            )
        return f"{names.term(factor)} = {value}"

    terms = model_terms(fitted)
    crossed = [term.factors for term in terms if len(term.factors) > 1]
    held = {}
    for term in terms:
        others = {name for one in crossed if term.factors < one for name in one - term.factors}
        held[term.name] = ", ".join(map(zero_of, sorted(others)))
    return held
