"""Rank variables by how well each, in bins, tells the two classes apart."""

import math
from collections import Counter
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from logitkit.errors import DataError, warn
from logitkit.evaluation.resampling import make_folds
from logitkit.families.family import Family
from logitkit.formula import Formula, parse
from logitkit.formula.binning import Outcome, learn_bins
from logitkit.formula.bins import Bins
from logitkit.formula.evaluator import Evaluator
from logitkit.formula.expression import Binned, Column, Factor, Transform
from logitkit.formula.identifiers import Numbering, identifiers, named_as_numbering
from logitkit.inference.conditions import with_notes
from logitkit.inference.sampling.plan import kind_of_weights
from logitkit.problem.blocks import coded_response
from logitkit.problem.data import Data
from logitkit.problem.first_pass import Reader
from logitkit.problem.observations import Observations, column_request, gather
from logitkit.problem.options import Options
from logitkit.tables.deferred import require_in_memory
from logitkit.tables.read import as_frame
from logitkit.text import preview


def screen(
    formula: str, data: Any, weights: Any, trials: Any, event: Any, cluster: Any, detail: bool
) -> pd.DataFrame:
    """See `logitkit.screen`."""
    require_in_memory("`screen`", formula, data)
    options, parsed = (
        Options(weights=weights, trials=trials, event=event, cluster=cluster),
        parse(formula),
    )
    if parsed.random:
        raise DataError("`screen` takes each variable alone. Drop the terms with a |.")
    frame = as_frame(data, column_request(parsed, None, options))
    rows = _as_counted(gather(_all_binned(parsed, frame, options), frame, options))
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
    halves = _Halves(rows, family)
    tables, held_out, missing, failures = {}, {}, {}, []
    for name, factor in zip(binned_names([*factors]), factors, strict=True):
        reader = Evaluator(rows.features, weights=counts)
        gaps = [reader.table.missing(variable) for variable in factor.variables]
        is_missing = np.any([np.zeros(rows.rows, bool), *(g for g in gaps if g is not None)], 0)
        missing[name] = np.average(is_missing, weights=counts)
        unasked = [] if name in parsed.variables else named_as_numbering([name])
        if refusal := next(identifiers({}, Numbering.of(unasked, reader), has_formula=True), None):
            failures.append(refusal)
            continue
        try:
            tables[name] = _bin_table(learn_bins(factor, outcome, reader))
        except DataError as error:
            failures.append(str(error))
        else:
            held_out[name] = halves.information_value(factor)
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
        bins=ranking["bins"].fillna(0).astype(int),
        missing=[*missing.values()],
        held_out=pd.Series(held_out),
    )
    ranking = ranking.sort_values("information_value", ascending=False, kind="stable")
    if whole := ranking.index[ranking["bins"] == 1].tolist():
        failures.append(f"No split of {preview(whole)} was found.")
    if detail:
        ranked = {name: tables[name] for name in ranking.index if name in tables}
        ranking = pd.concat(ranked, names=["variable", "bin"])
    optimism = (
        "`information_value` and `gini` describe the rows that chose the bins. Judge a variable "
        "by `held_out`, which is near 0 for noise."
    )
    weighted = None if rows.weights is None else "Counts, shares and rates are weighted."
    return with_notes(
        ranking, [f"The event is {family.describe_odds()}.", optimism, weighted, *failures]
    )


def _as_counted(rows: Observations) -> Observations:
    """Scale sampling weights to a mean of 1, since large ones would buy many bins.

    A fit learns its bins without sampling weights, so its bins can then differ from these.
    """
    if rows.weights is None or not rows.rows:
        return rows
    patterns = pd.util.hash_pandas_object(rows.features[_variables(rows)], index=False)
    if kind_of_weights(rows, pd.factorize(patterns)[0][:, None] / rows.rows) == "counts":
        return rows
    return replace(rows, weights=rows.weights / rows.weights.mean())


def _variables(rows: Observations) -> list[Any]:
    assert rows.formula is not None
    used = set(rows.formula.variables)
    return [name for name in rows.features.columns if str(name) in used]


class _Halves:
    """Two halves of the rows, each to judge the bins that the other chooses."""

    def __init__(self, rows: Observations, family: Family) -> None:
        try:
            halves = [test for _, test in make_folds(rows, family, 2, None, 0)[1]]
        except DataError:  # Rows that all belong to one cluster cannot be split into halves.
            halves = []
        self._halves = [
            (half, Outcome.of(coded_response(half, family), half.frequencies()))
            for half in halves
            if half.rows
        ]

    def information_value(self, factor: Factor) -> float:
        """Sum one half's differences in shares times the other's weights of evidence.

        NaN if a half lacks a class, or cannot be binned.
        """
        if sum(bool(one.events.any() and one.others.any()) for _, one in self._halves) < 2:
            return math.nan
        values = []
        for (train, outcome), (test, truth) in permutations(self._halves):
            try:
                bins = learn_bins(
                    factor, outcome, Evaluator(train.features, weights=train.frequencies())
                )
            except DataError:
                return math.nan
            assert bins.woe is not None
            with np.errstate(all="ignore"):
                codes = Evaluator(test.features, bins={factor.name: bins}).bin_codes(factor)
            # A value that the first half never saw is no evidence either way.
            evidence = np.append(bins.woe, [0.0, 0.0])[codes]
            means = (np.average(evidence, weights=part) for part in (truth.events, truth.others))
            values.append(float(np.subtract(*means)))
        return sum(values) / 2


def _all_binned(formula: Formula, frame: pd.DataFrame, options: Options) -> str:
    """Write the formula again, with `woe` around each term that has no bins."""
    formula.predictor_variables(frame.columns)  # This call refuses a misspelt name.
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
    """Twice the AUC, less one, when rows are ranked by the event rate of their bin."""
    ordered = table.sort_values("event_rate")
    events, others = ordered["events"].to_numpy(), (ordered["n"] - ordered["events"]).to_numpy()
    return float(events @ (2 * others.cumsum() - others) / (events.sum() * others.sum()) - 1)
