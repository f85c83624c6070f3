"""Functions for a study's tables and plans: `describe`, `screen`, `table` and the like."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pandas.api.types import is_numeric_dtype

from logitkit.alignment import require_aligned
from logitkit.display.description import Description
from logitkit.display.frames import ResultFrame, ResultRow
from logitkit.display.side_by_side import SideBySide, side_by_side
from logitkit.display.vocabulary import Vocabulary, checked_labels
from logitkit.errors import DataError
from logitkit.evaluation import auc_comparison, screening
from logitkit.evaluation.rows import Request
from logitkit.evaluation.sample_size import plan
from logitkit.formula.expression import Binned, Factor
from logitkit.formula.frame_reader import FrameReader
from logitkit.inference.balance import balance_table
from logitkit.inference.conditions import with_notes
from logitkit.inference.study import OddsRequest
from logitkit.inference.subgroup_levels import Division, subgroup_factor
from logitkit.model.model import Model
from logitkit.problem.inputs import per_row
from logitkit.tables.read import as_frame
from logitkit.tables.request import ColumnRequest
from logitkit.text import level_name, option, plural, preview


def describe(
    data: Any,
    variables: str | Sequence[str] | None = None,
    by: str | None = None,
    weights: Any = None,
    *,
    medians: str | Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
) -> Description:
    """Describe `variables`, by default all, in each group of `by`: a paper's Table 1.

    The table has a row for each variable and for each level of a category. Each group has the
    columns `n`, `mean`, `sd`, `median`, `q1` and `q3`, with its name after an underscore. For a
    level or a column of zeros and ones, `n` counts the rows that have it and `mean` is their share.
    `smd` is the absolute standardised mean difference between the groups.

    Args:
        data: A table, or the path of a file.
        variables: Names of columns. Like `by`, one may be ``"C(code)"`` or ``"cut(age, [50])"``.
        weights: A column, or a number for each row. Whole numbers count individuals. Others, such
            as propensity weights, also give `smd_unweighted`.
        medians: The numbers to print as a median and quartiles, and not as a mean.
        labels: Names for a reader, as for `Model.odds_ratios`. A number whose values all have
            labels is described as a category.
    """
    if by is not None and not isinstance(by, str):
        raise DataError(f"{option('by')} takes the name of one column, not {by!r:.80}.")
    listed, skewed = (_names(() if given is None else given) for given in (variables, medians))
    factors = [subgroup_factor(text) for text in (*listed, *([by] if by else []))]
    names, by = (
        [one.variables[0] for one in factors[: len(listed)]],
        by and factors[-1].variables[0],
    )
    roles = [name for name in (by, weights) if isinstance(name, str)]
    frame = as_frame(data, ColumnRequest((*dict.fromkeys([*names, *roles]),), others=not names))
    names = names or [name for name in map(str, frame.columns) if name not in roles]
    if absent := [name for name in skewed if name not in names]:
        raise DataError(f"{option('medians')} names {preview(absent)}, which is not described.")
    frame = _with_categories(frame, factors)
    if labels is not None:
        labels = checked_labels(labels)
        coded = [name for name in names if _has_labelled_codes(frame[name], labels)]
        frame = frame.astype(dict.fromkeys(coded, "category"))
    if isinstance(weights, str):
        weights = FrameReader(frame).numbers(weights)
    elif weights is not None:
        require_aligned({"the data": frame, option("weights"): weights})
        weights = per_row(option("weights"), weights, len(frame))
    found = balance_table(frame, names, by, weights)
    found.attrs["medians"] = skewed
    vocabulary = Vocabulary(frame.attrs.get("labels"))
    return Description.of(found, names=vocabulary).with_format(labels=labels)


def _with_categories(frame: pd.DataFrame, factors: list[Factor]) -> pd.DataFrame:
    """Replace each column that was written as ``C(x)`` or ``cut(x, [...])`` by its categories."""
    reader, frame = FrameReader(frame), frame.rename(columns=str)
    for factor in factors:
        if factor.declared_category or isinstance(factor.expression, Binned):
            values = reader.series(name := factor.variables[0]).rename(name)
            division = Division.of_factor(factor, values)
            frame[name] = pd.Categorical.from_codes(
                division.locate(values), pd.Index(division.levels)
            )
    return frame


def _has_labelled_codes(values: "pd.Series[Any]", labels: Mapping[str, str]) -> bool:
    """Numbers that all have labels are the codes of a category, whose mean would mean nothing."""
    if not is_numeric_dtype(values) or not len(codes := values.dropna().unique()):
        return False
    return all(f"{values.name}[{level_name(code)}]" in labels for code in codes)


def _names(given: str | Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(dict.fromkeys(map(str, given)))


def table(
    models: Sequence[Model] | Mapping[str, Model],
    level: float = 0.95,
    *,
    labels: Mapping[str, str] | None = None,
    per: Mapping[str, float | str] | None = None,
    at: Mapping[str, Sequence[Any]] | None = None,
) -> SideBySide:
    """Set the odds ratios of several `models` side by side. A dict gives them their headings.

    `labels`, `per` and `at` are as for `Model.odds_ratios`.
    """
    named: dict[str, Any] = {}
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    elif isinstance(models, Iterable):
        named = {f"Model {number}": model for number, model in enumerate(models, 1)}
    if not named or not all(isinstance(model, Model) for model in named.values()):
        raise DataError("Pass a list of fitted models, or a dict such as {'Crude': a, 'Full': b}.")
    fits = {name: model._fitted for name, model in named.items()}
    known = {name for fitted in fits.values() for name in fitted.predictor.variables}
    for keyword, given in (("per", per), ("at", at)):
        if not isinstance(given, Mapping | None):
            raise DataError(f"{option(keyword)} takes a dict, not {given!r:.80}.")
        if unknown := [name for name in given or () if name not in known]:
            raise DataError(f"{option(keyword)} names {preview(unknown)}, which no model has.")
    return side_by_side(fits, OddsRequest(level, per=per, at=at), labels)


def screen(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    trials: Any = None,
    event: Any = None,
    cluster: Any = None,
    detail: bool = False,
) -> ResultFrame:
    """Rank the variables of a formula, each on its own, by their information value.

    A plain variable is binned as `woe` would bin it, and a `cut`, `bin` or `woe` as it is written.
    The columns are `information_value`, `gini`, the number of `bins`, the `missing` share, and
    `held_out`: the information value on rows that did not choose the bins, which is near 0 for
    noise.
    A variable that cannot be binned, such as an identifier, comes last, with a warning.

    Args:
        formula: Such as ``"default ~ ."`` or ``"default ~ bin(., monotone=True)"``.
        data: A table or a file, as for `fit`, and so are `weights`, `trials`, `event` and
            `cluster`, whose rows are held out together.
        detail: Give a row for each bin instead, with its `n`, `events`, `event_rate`, `woe` and
            part of the `information_value`.
    """
    found = screening.screen(formula, data, weights, trials, event, cluster, detail)
    return ResultFrame.of(found, title="Information values")


def compare_auc(
    a: Model,
    b: Model,
    data: Any,
    y: Any = None,
    *,
    weights: Any = None,
    trials: Any = None,
    offset: Any = None,
    unseen: str = "error",
    cluster: Any = None,
    independent: str | None = None,
) -> ResultRow:
    """Test whether two models have the same AUC on the rows of `data`, by DeLong's paired test.

    Return `auc_a`, `auc_b`, their `difference` (the second less the first), its `se`, its 95%
    limits `lower` and `upper`, and `p`. The other arguments are as for `Model.evaluate`.
    """
    if not (isinstance(a, Model) and isinstance(b, Model)) or data is None:
        raise DataError("Pass two fitted models and a table, as in compare_auc(old, new, test).")
    request = Request(
        data, y, weights, trials, offset, unseen, cluster=cluster, independent=independent
    )
    numbers, notes = auc_comparison.compare_auc(a._fitted, b._fitted, request)
    return ResultRow.of(
        with_notes(pd.DataFrame([numbers]), notes),
        title="Paired comparison of two AUCs",
        level=0.95,
        estimate="difference",
        headings={"auc_a": "First AUC", "auc_b": "Second AUC"},
    )


@dataclass(frozen=True, repr=False)
class SampleSize:
    """The result of `sample_size`."""

    n: int
    """The number of individuals needed, which is the largest of the criteria's."""
    events: int
    """The number of events that they are expected to have."""
    r2_cox_snell: float
    """The R² that was assumed, or that the AUC implies."""
    table: ResultFrame
    """The `n` and `events` of each criterion."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the `table` for a paper."""
        self.table.save(path)

    def __repr__(self) -> str:
        return repr(self.table)

    def _repr_html_(self) -> str | None:
        return self.table._repr_html_()


def sample_size(
    *,
    parameters: int,
    event_rate: float,
    auc: float | None = None,
    r2_cox_snell: float | None = None,
    shrinkage: float = 0.9,
) -> SampleSize:
    """How many individuals it takes to develop a binary prediction model, by Riley's criteria.

    Args:
        parameters: All the coefficients that will be considered, apart from the intercept.
        event_rate: The share of individuals that are expected to have the event.
        auc: The AUC that the model is expected to have. Give either this or `r2_cox_snell`.
        shrinkage: The least calibration slope that is acceptable in new individuals.
    """
    found = plan(parameters, event_rate, auc, r2_cox_snell, shrinkage)
    sizes = pd.DataFrame({"n": found.sizes}).rename_axis("criterion")
    sizes["events"] = [math.ceil(n * found.event_rate) for n in sizes["n"]]
    n, events = (int(sizes[name].max()) for name in ("n", "events"))
    assumed = (
        f"For {plural(found.parameters, 'parameter')}, an event rate of {found.event_rate:.3g} and "
        f"a Cox-Snell R² of {found.r2_cox_snell:.3g}" + (f" (an AUC of {auc:g})." if auc else ".")
    )
    title = f"Sample size: {n:,} individuals, with {plural(events, 'event')}"
    result = ResultFrame.of(with_notes(sizes, [assumed]), title=title, headings={"n": "N"})
    return SampleSize(n, events, found.r2_cox_snell, result)
