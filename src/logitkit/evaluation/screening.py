"""Rank variables by how well each, in bins, tells the two classes apart."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from logitkit.errors import DataError, warn
from logitkit.formula import Formula, parse
from logitkit.formula.binning import Outcome, learn_bins
from logitkit.formula.bins import Bins
from logitkit.formula.evaluator import Evaluator
from logitkit.formula.expression import Binned, Column, Factor, Transform
from logitkit.inference.conditions import with_notes
from logitkit.problem.data import Data
from logitkit.problem.first_pass import Reader
from logitkit.problem.observations import column_request, gather
from logitkit.problem.options import Options
from logitkit.problem.problem import coded_response
from logitkit.tables.deferred import require_in_memory
from logitkit.tables.read import as_frame
from logitkit.text import preview


def screen(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    trials: Any = None,
    event: Any = None,
    detail: bool = False,
) -> pd.DataFrame:
    """Rank the variables of a formula, each on its own, by their information value.

    A plain variable is binned as `woe` would bin it, and a `cut`, `bin` or `woe` as it is written.
    The columns are `information_value`, `gini`, the number of `bins` and the `missing` share.
    A variable that cannot be binned, such as an identifier, comes last, with a warning.

    Args:
        formula: Such as ``"default ~ ."`` or ``"default ~ bin(., monotone=True)"``.
        data: A table or a file, as for `fit`, and so are `weights`, `trials` and `event`.
        detail: Give a row for each bin instead, with its `n`, `events`, `event_rate`, `woe` and
            part of the `information_value`.
    """
    require_in_memory("`screen`", formula, data)
    options, parsed = Options(weights=weights, trials=trials, event=event), parse(formula)
    if parsed.random:
        raise DataError("`screen` takes each variable alone. Drop the terms with a |.")
    frame = as_frame(data, column_request(parsed, None, options))
    rows = gather(_all_binned(parsed, frame, options), frame, options)
    tally = Reader(Data.of(rows, options)).summary().tally
    assert tally is not None
    assert rows.formula is not None
    if not (family := tally.family(options)[0]).is_two_class:
        raise DataError(
            f"An information value needs two classes, but {family.response!r} has "
            f"{preview(family.classes)}. Set one against the rest, as in "
            f"I({parsed.response_written} == {family.classes[-1]!r})."
        )
    counts, factors = rows.frequencies(), rows.formula.structure(()).factors.values()
    outcome = Outcome.of(coded_response(rows, family), counts)
    tables, missing, failures = {}, {}, []
    for name, factor in zip(binned_names([*factors]), factors, strict=True):
        reader = Evaluator(rows.features, weights=counts)
        gaps = [reader.table.missing(variable) for variable in factor.variables]
        is_missing = np.any([np.zeros(rows.rows, bool), *(g for g in gaps if g is not None)], 0)
        missing[name] = np.average(is_missing, weights=counts)
        try:
            tables[name] = _bin_table(learn_bins(factor, outcome, reader))
        except DataError as error:
            failures.append(str(error))
    if not tables:
        raise DataError(failures[0])
    if failures:
        warn(f"Not ranked: {preview([n for n in missing if n not in tables])}. {failures[0]}")

    ranking = pd.DataFrame(
        [(one["information_value"].sum(), _gini(one), len(one)) for one in tables.values()],
        [*tables],
        ["information_value", "gini", "bins"],
    ).reindex(pd.Index([*missing], name="variable"))
    ranking = ranking.assign(
        bins=ranking["bins"].fillna(0).astype(int), missing=[*missing.values()]
    )
    ranking = ranking.sort_values("information_value", ascending=False, kind="stable")
    if whole := ranking.index[ranking["bins"] == 1].tolist():
        failures.append(
            f"No split of {preview(whole)} was found. If a rare value matters, lower min_share, as "
            "in woe(x, min_share=0.01)."
        )
    if detail:
        ranked = {name: tables[name] for name in ranking.index if name in tables}
        ranking = pd.concat(ranked, names=["variable", "bin"])
    optimism = "Bins are judged on the rows that chose them, which favours variables with many."
    return with_notes(ranking, [f"The event is {family.describe_odds()}.", optimism, *failures])


def _all_binned(formula: Formula, frame: pd.DataFrame, options: Options) -> str:
    """Write the formula again, with `woe` around each term that has no bins."""
    formula.predictor_variables(frame.columns)  # which refuses a misspelt name
    structure = formula.structure(formula.dot_columns(frame.columns, options.named_columns()))
    terms = []
    for term in structure.terms:
        factor = structure.factors[term[0]]
        if len(term) > 1 or isinstance(factor.expression, Transform):
            raise DataError(
                f"`screen` bins each variable on its own, so it has no use for {':'.join(term)}. "
                "List plain variables, or cut(), bin() or woe() of them."
            )
        terms.append(
            factor.name if isinstance(factor.expression, Binned) else f"woe({factor.written})"
        )
    if not terms:
        raise DataError("The formula has no variable to screen. For all of them, write y ~ .")
    return f"{formula.response_written} ~ {' + '.join(terms)}"


def binned_names(factors: list[Factor]) -> list[str]:
    """A column's own name, unless it is binned in several ways."""
    arguments = [getattr(factor.expression, "argument", None) for factor in factors]
    uses = Counter(arguments)
    return [
        node.name if isinstance(node, Column) and uses[node] == 1 else factor.name
        for factor, node in zip(factors, arguments, strict=True)
    ]


def _bin_table(bins: Bins) -> pd.DataFrame:
    assert bins.events is not None
    assert bins.woe is not None
    columns = {"n": bins.counts, "events": bins.events, "event_rate": bins.events / bins.counts}
    columns |= {"woe": bins.woe, "information_value": bins.information_values}
    return pd.DataFrame(columns, pd.Index(bins.labels, name="bin"))


def _gini(table: pd.DataFrame) -> float:
    """Twice the AUC, less one, of a score that is the event rate of each row's bin."""
    ordered = table.sort_values("event_rate")
    events, others = ordered["events"].to_numpy(), (ordered["n"] - ordered["events"]).to_numpy()
    return float(events @ (2 * others.cumsum() - others) / (events.sum() * others.sum()) - 1)
