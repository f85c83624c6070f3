"""Find the gaps in a fit's rows, run the chains, and complete the rows with what they draw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from logitkit.arrays import Floats, Integers, Mask
from logitkit.choices import MultipleImputation
from logitkit.errors import DataError
from logitkit.formula.frame_reader import FrameReader
from logitkit.formula.levels import EXACT_INTEGERS
from logitkit.imputation.chains import ChainedEquations, Incomplete
from logitkit.imputation.equations import EquationBuilder
from logitkit.problem.data import Data
from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem, build_problem
from logitkit.problem.weights import which_kind
from logitkit.progress import progress_line
from logitkit.text import option, preview

# Incomplete rows are split into the individuals that their weights count, up to this many in all.
MOST_SPLIT_ROWS = 100_000
# Over the second half of the iterations, the average of the chains may move by this many standard
# errors by chance.
DRIFT_ERRORS = 5.0
# If the chains' average moves by less than this share of the standard deviation between chains, the
# move is too small to count as drift.
DRIFT_SPREAD = 0.75
# With fewer chains than this, the standard error of their average move is too rough to show drift.
FEWEST_CHAINS = 5
# With fewer iterations than this, the second half of a chain is too short to show drift.
FEWEST_ITERATIONS = 4
# By default the chains run for the first of these numbers of iterations that lets them settle.
ITERATIONS = (10, 50, 250)
# Donors are numbered by their cumulative weights, which must stay exact over a batch of chains.
MOST_INDIVIDUALS = 2**40


@dataclass(frozen=True)
class Completed:
    """The completed tables. Only the donors are stored, and a table is made when asked for."""

    rows: Observations  # the rows with their values still missing
    options: Options  # for the fit of one table
    settings: MultipleImputation
    variables: list[Incomplete]
    donors: list[Integers]  # for each variable, imputations x gaps
    means: Floats  # the means of the imputed values: variables x imputations x iterations
    gaps: dict[str, int]  # the number of rows that lack each variable
    complete_rows: int  # the number of rows that have all the variables of the model itself

    def table(self, number: int) -> Observations:
        pairs = zip(self.variables, self.donors, strict=True)
        return _filled(self.rows, {one.name: (one.gaps, found[number]) for one, found in pairs})

    def drifting(self) -> list[str]:
        """The variables whose chains had not settled."""
        return [self.variables[k].name for k in np.flatnonzero(_is_drifting(self.means))]


def impute(
    data: Data, settings: MultipleImputation, *, blind: bool = False, splits_rows: bool = True
) -> Completed:
    """With `blind`, fill the gaps as those of new rows must be: from the predictors alone.

    With `splits_rows`, an incomplete row that counts several individuals becomes one for each.
    Only the rows that the fit keeps are used, so rows outside a survey's subset inform no draw.
    """
    rows, given = data.chunks.kept, data.options
    options = replace(given, missing="drop", reserved=(*given.reserved, *settings.auxiliary))
    rows = replace(rows.copy() if rows.is_borrowed else rows, imputed=[], is_borrowed=False)
    if rows.response_name in settings.auxiliary:
        raise DataError(f"The response {rows.response_name!r} cannot also be an auxiliary column.")
    if not rows.rows:
        # This raises the error that says why no rows are left.
        build_problem(Data.of(rows, options))
    own = model_variables(rows, options)
    names = list(dict.fromkeys([*own, *settings.auxiliary]))
    table = FrameReader(rows.features)
    gaps = {name: mask for name in names if (mask := table.missing(name)) is not None}
    if empty := [name for name, mask in gaps.items() if mask.all()]:
        raise DataError(
            f"Column {preview(empty)} has no value in any row that counts, so there is nothing to "
            "impute it from. Leave it out."
        )
    lacks = [gaps[name] for name in own if name in gaps]
    tally = {name: int(mask.sum()) for name, mask in gaps.items() if lacks}
    complete = rows.rows - int(np.logical_or.reduce(lacks).sum())
    plain = replace(options, progress=False)
    problem = _trial_problem(rows, gaps, plain)
    if problem.weight_kind == "unknown":
        raise DataError(f"Multiple imputation depends on what the weights are. {which_kind()}")
    counts = _frequencies(rows) if problem.weight_kind == "counts" else None
    if counts is not None and gaps and splits_rows:
        rows, owners = _individuals(rows, counts, np.logical_or.reduce(list(gaps.values())))
        counts, gaps = rows.weights, {name: mask[owners] for name, mask in gaps.items()}
        problem = _trial_problem(rows, gaps, plain)
    if not lacks:
        filled = problem.observations
        assert filled is not None
        return Completed(
            filled, plain, settings, [], [], np.empty((0, settings.m, 0)), tally, complete
        )
    builder = EquationBuilder(problem, gaps, counts)
    equations = builder.blind(own) if blind else builder.equations(own, names[len(own) :])
    with progress_line(options.progress, "Imputing") as report:
        if equations.is_direct or settings.iterations:
            iterations = 1 if equations.is_direct else settings.iterations or 1
            donors, means = equations.run(settings.m, iterations, settings.seed, report)
        else:
            donors, means = _run_until_settled(equations, settings, report)
    return Completed(rows, plain, settings, equations.variables, donors, means, tally, complete)


def _trial_problem(rows: Observations, gaps: dict[str, Mask], options: Options) -> Problem:
    """Any observed values will do to check the model, and to learn what its terms make of one."""
    fills = {
        name: (np.flatnonzero(mask), np.resize(np.flatnonzero(~mask), mask.sum()))
        for name, mask in gaps.items()
    }
    return build_problem(Data.of(_filled(rows, fills), options))


def _run_until_settled(
    equations: ChainedEquations, settings: MultipleImputation, report: Callable[[str], None] | None
) -> tuple[list[Integers], Floats]:
    """A variable that settles once is not asked again, since one of many would drift by chance."""
    unsettled = np.ones(len(equations.variables), bool)
    for iterations in ITERATIONS:
        donors, means = equations.run(settings.m, iterations, settings.seed, report)
        unsettled &= _is_drifting(means)
        if not unsettled.any():
            return donors, means
    names = [equations.variables[k].name for k in np.flatnonzero(unsettled)]
    raise DataError(
        f"The imputed values of {preview(names)} were still drifting after {iterations} "
        "iterations, so the estimates would be biased. That happens when variables that nearly "
        "repeat each other are missing together. Leave one out, or pass "
        f"{option('iterations', 8 * iterations)} to the imputation."
    )


def _is_drifting(means: Floats) -> Mask:
    """From variables x chains x iterations, mark the variables whose chains had not settled."""
    variables, chains, iterations = means.shape
    if chains < FEWEST_CHAINS or iterations < FEWEST_ITERATIONS:
        return np.zeros(variables, bool)
    moves = means[..., -1] - means[..., iterations // 2 - 1]
    least = np.maximum(
        DRIFT_ERRORS * moves.std(axis=1, ddof=1) / np.sqrt(chains),
        DRIFT_SPREAD * means[..., -1].std(axis=1, ddof=1),
    )
    return np.asarray(np.abs(moves.mean(axis=1)) > least)


def model_variables(rows: Observations, options: Options) -> list[str]:
    """The model's predictors, with those of random slopes, and those whose gaps could be a bin."""
    columns, taken = list(map(str, rows.features.columns)), options.named_columns()
    if (formula := rows.formula) is None:
        return [name for name in columns if name not in taken]
    parts = [formula.structure(formula.dot_columns(columns, taken))]
    parts += [slopes.structure(()) for spec in formula.random for slopes, _ in spec.parts]
    return list(dict.fromkeys(name for part in parts for name in part.variables))


def _filled(rows: Observations, fills: Mapping[str, tuple[Integers, Integers]]) -> Observations:
    """Give each column's gaps the values of their donors."""
    table, frame = FrameReader(rows.features), rows.features.copy(deep=False)
    names = list(map(str, frame.columns.tolist()))
    for name, (gaps, donors) in fills.items():
        sources = np.arange(rows.rows)
        sources[gaps] = donors
        values = table.series(name).array.take(sources)
        # Missing values turn whole numbers into floats, whose levels would be named as in
        # "stage[T.2.0]", so the filled column is made integer again.
        if values.dtype.kind == "f":
            numbers = np.asarray(values, dtype=np.float64)
            if (np.abs(numbers) < EXACT_INTEGERS).all() and not (numbers % 1).any():
                values = values.astype(np.int64)
        frame.isetitem(names.index(name), values)
    return replace(rows, features=frame)


def _frequencies(rows: Observations) -> Floats | None:
    """The weights, if they count individuals. With clusters or fractions they are for sampling."""
    if (weights := rows.weights) is None or rows.cluster is not None:
        return None
    return None if (weights % 1).any() or weights.sum() > MOST_INDIVIDUALS else weights


def _individuals(
    rows: Observations, counts: Floats, is_incomplete: Mask
) -> tuple[Observations, Integers]:
    """Split incomplete rows, since the individuals of one row need not lack the same value."""
    most = max(MOST_SPLIT_ROWS // int(is_incomplete.sum()), 1)
    copies = np.where(is_incomplete, counts.clip(max=most), 1).astype(np.intp)
    owners = np.repeat(np.arange(rows.rows), copies)
    each, extra = np.divmod(counts[owners], copies[owners])
    place = np.arange(len(owners)) - (copies.cumsum() - copies)[owners]
    split = replace(rows.take(owners), weights=each + (place < extra))
    return replace(split, repeated=len(owners) - rows.rows), owners
