"""Set up the imputation model for a fit's rows, and complete the rows with what it draws."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers, Mask, as_numbers, is_constant_within
from logitkit.choices import MultipleImputation
from logitkit.errors import DataError
from logitkit.formula import Encoder
from logitkit.formula.evaluator import FrameReader
from logitkit.formula.expression import Column, Factor
from logitkit.formula.groups import Groups
from logitkit.formula.levels import EXACT_INTEGERS
from logitkit.imputation.chains import ChainedEquations, Clusters, Incomplete
from logitkit.imputation.draws import Method
from logitkit.limits import IMPUTATION_COLUMNS, IMPUTED_LEVELS
from logitkit.problem.data import Data
from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.problem.problem import build_problem
from logitkit.progress import progress_line
from logitkit.text import preview

# Up to this many clusters, of at least this mean size, get an indicator each. Indicators of small
# clusters would exaggerate the differences between them.
MOST_INDICATED_CLUSTERS, LEAST_INDICATED_SIZE = 30, 10
# A variable belongs to its clusters if it never differs within one, where chance alone would have
# made this many differences.
EXPECTED_DIFFERENCES = 5.0
# Incomplete rows are split into the individuals that their weights count, up to this many in all.
MOST_SPLIT_ROWS = 100_000
# The chains are still moving if, over their second half, their average moves by this many of its
# standard errors, and by this share of the spread between chains.
DRIFT_ERRORS, DRIFT_SPREAD = 5.0, 0.75
FEWEST_CHAINS, FEWEST_ITERATIONS = 5, 4  # from which drift can be told from noise
# Donors are numbered by their cumulative weights, which must stay exact over a batch of chains.
MOST_INDIVIDUALS = 2**40


@dataclass(frozen=True)
class Completed:
    """The completed tables. Only the donors are stored, and a table is made when asked for."""

    rows: Observations  # with their gaps
    options: Options  # for the fit of one table
    variables: list[Incomplete]
    donors: list[Integers]  # for each variable, imputations x gaps
    means: Floats  # of the imputed values: variables x imputations x iterations
    gaps: dict[str, int]  # the number of rows that lack each variable
    complete_rows: int  # those that have all of the model's own

    def table(self, number: int) -> Observations:
        pairs = zip(self.variables, self.donors, strict=True)
        return _filled(self.rows, {one.name: (one.gaps, found[number]) for one, found in pairs})

    def drifting(self) -> list[str]:
        """The variables whose chains had not settled."""
        _, chains, iterations = self.means.shape
        if chains < FEWEST_CHAINS or iterations < FEWEST_ITERATIONS:
            return []
        moves = self.means[..., -1] - self.means[..., iterations // 2 - 1]
        least = np.maximum(
            DRIFT_ERRORS * moves.std(axis=1, ddof=1) / np.sqrt(chains),
            DRIFT_SPREAD * self.means[..., -1].std(axis=1, ddof=1),
        )
        return [self.variables[k].name for k in np.flatnonzero(np.abs(moves.mean(axis=1)) > least)]


def impute(data: Data, settings: MultipleImputation, *, blind: bool = False) -> Completed:
    """With `blind`, fill the gaps as those of new rows must be: from the predictors alone."""
    rows, given = data.chunks.kept, data.options
    options = replace(given, missing="drop", reserved=(*given.reserved, *settings.auxiliary))
    rows = replace(rows.copy() if rows.is_borrowed else rows, imputed=[], is_borrowed=False)
    if rows.response_name in settings.auxiliary:
        raise DataError(f"The response {rows.response_name!r} cannot also be an auxiliary column.")
    if not rows.rows:
        build_problem(Data.of(rows, options))  # which says why none are left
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
    counts = _frequencies(rows)
    if counts is not None and gaps and not blind:
        rows, owners = _individuals(rows, counts, np.logical_or.reduce(list(gaps.values())))
        counts, gaps = rows.weights, {name: mask[owners] for name, mask in gaps.items()}

    # Any observed values will do to check the model, and to learn what its terms make of a value.
    everywhere = {
        name: (np.flatnonzero(mask), np.resize(np.flatnonzero(~mask), mask.sum()))
        for name, mask in gaps.items()
    }
    filled = _filled(rows, everywhere)
    plain = replace(options, progress=False)
    encoder = build_problem(Data.of(filled, plain)).encoder
    assert encoder is not None
    if not lacks:
        return Completed(filled, plain, [], [], np.empty((0, settings.m, 0)), tally, complete)
    equations = _EquationBuilder(filled, encoder, gaps, counts).equations(
        own if blind else names, blind
    )
    # With nothing else that changes, every iteration would draw from the same distribution.
    is_direct = len(gaps) == 1 and not equations.clusters
    with progress_line(options.progress, "Imputing") as report:
        iterations = 1 if is_direct else settings.iterations
        donors, means = equations.run(settings.m, iterations, settings.seed, report)
    return Completed(rows, plain, equations.variables, donors, means, tally, complete)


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
        # Gaps turn whole numbers into floats, whose levels would be named as in "stage[T.2.0]".
        if values.dtype.kind == "f":
            numbers = np.asarray(values, dtype=np.float64)
            if (np.abs(numbers) < EXACT_INTEGERS).all() and not (numbers % 1).any():
                values = values.astype(np.int64)
        frame.isetitem(names.index(name), values)
    return replace(rows, features=frame)


def _frequencies(rows: Observations) -> Floats | None:
    """The weights, if they count individuals. With clusters or fractions they are for sampling."""
    if (weights := rows.weights) is None or rows.survey or rows.cluster is not None:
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


class _EquationBuilder:
    """Lays out the design of the imputation model from rows whose `gaps` hold observed values."""

    def __init__(
        self, rows: Observations, encoder: Encoder, gaps: dict[str, Mask], counts: Floats | None
    ) -> None:
        self._rows, self._encoder, self._gaps, self._counts = rows, encoder, gaps, counts
        self._reader = encoder.state.open(rows.features)
        self._columns: list[Floats] = [np.ones(rows.rows)]
        self._indicated: list[Integers] = []  # the codes of each complete category
        self._factors: dict[str, list[Factor]] = {}
        for factor in encoder.structure.factors.values():
            if len(factor.variables) == 1:
                self._factors.setdefault(factor.variables[0], []).append(factor)

    def equations(self, names: list[str], blind: bool) -> ChainedEquations:
        rows, groups = self._rows, _groups(self._rows)
        if blind:
            outcome = slice(0, 0)
        elif rows.trials is None:
            outcome = self._add_category(rows.labels[0])
        else:
            outcome = self._add([as_numbers("The response", rows.response) / rows.trials])
            self._add([np.log(rows.trials)])
        if rows.offset is not None:
            self._add(list(rows.offset.reshape(rows.rows, -1).T))
        if rows.weights is not None and self._counts is None and not blind:
            # Sampling may depend on anything, and differently among cases (Seaman et al. 2012).
            size = _standardised(np.log(rows.weights))
            self._add([size, *(size * column for column in self._columns[outcome])])

        incomplete = []
        for name in names:
            method, values = self._read(name)
            if method != "predictive mean matching" and values.max() >= IMPUTED_LEVELS:
                if name in self._gaps:
                    raise DataError(
                        f"Column {name!r} has {values.max() + 1:,.0f} levels, and the limit for "
                        f"imputing a category is {IMPUTED_LEVELS}. Merge rare levels, or give its "
                        "gaps a label of their own."
                    )
                groups[name] = values.astype(np.intp)
            elif name in self._gaps:
                incomplete.append((name, method, *self._add_variable(name, method, values), values))
            else:
                self._add_variable(name, method, values)

        clusters, by_means = [], []
        for name, codes in sorted(groups.items(), key=lambda group: group[1].max()):
            count, columns = int(codes.max()) + 1, slice(0, 0)
            if not 1 < count < rows.rows:
                continue
            if not any(is_constant_within(codes, own) for own in self._indicated):
                if count <= min(MOST_INDICATED_CLUSTERS, rows.rows / LEAST_INDICATED_SIZE):
                    columns = self._add_category(codes)
                else:
                    by_means.append(Clusters(name, codes))
                self._indicated.append(codes)
            clusters.append(Clusters(name, codes, columns))
        variables = [self._incomplete(*one, clusters) for one in incomplete]
        return ChainedEquations(np.array(self._columns), outcome, variables, by_means, self._counts)

    def _read(self, name: str) -> tuple[Method, Floats]:
        """Say how a variable is imputed, and return its numbers or its codes."""
        table = self._reader.table
        if name in self._encoder.levels or table.kind(name) == "category":
            codes, levels = table.distinct(name)
            is_ordered = getattr(table.series(name).dtype, "ordered", False)
            if not is_ordered:  # so that the draws do not depend on how the column is stored
                ordering: list[Any] = levels
                codes = np.argsort(sorted(range(len(levels)), key=ordering.__getitem__))[codes]
            values = 1.0 * np.unique(codes, return_inverse=True)[1]
            if values.max() > 1:
                # A labelled file orders every category by its codes, even one such as race.
                is_scale = is_ordered and "labels" not in self._rows.features.attrs
                return "ordinal" if is_scale else "multinomial", values
        else:
            values = self._reader.numbers(name)
        is_high, is_low = values == values.max(), values == values.min()
        if (is_high ^ is_low).all():
            return "logistic", 1.0 * is_high
        return "predictive mean matching", values

    def _add_variable(self, name: str, method: Method, values: Floats) -> tuple[slice, Floats]:
        """Return its columns, and its values on the scale on which they are imputed.

        A number enters as the formula's terms of it alone do, such as a logarithm or a spline.
        """
        if method != "predictive mean matching":
            if name not in self._gaps:
                self._indicated.append(values.astype(np.intp))
            return self._add_category(values), values
        factors, state, reader = self._factors.get(name, []), self._encoder.state, self._reader
        start, columns = len(self._columns), list[Floats]()
        with np.errstate(all="ignore"):
            for factor in factors if values.max() > values.min() else ():
                if (is_binned := factor.name in state.bins) or factor.name in state.categories:
                    codes = reader.bin_codes(factor) if is_binned else reader.distinct(factor).codes
                    self._add_category(
                        np.unique(codes, return_inverse=True)[1].clip(max=IMPUTED_LEVELS)
                    )
                elif factor.expression != Column(name) or len(factors) > 1:
                    columns += reader.columns(factor.expression)
        if len(columns) == 1 and _is_monotone(values, columns[0]):
            values = columns[0]
        elif not any(column is values for column in columns):
            columns.append(values)
        return slice(start, self._add(columns).stop), _standardised(values)

    def _add(self, numbers: list[Floats]) -> slice:
        return self._append([_standardised(one) for one in numbers if one.max() > one.min()])

    def _add_category(self, codes: Any) -> slice:
        """The commonest level has no indicator."""
        counts = np.bincount(codes.astype(np.intp))
        levels = np.delete(np.arange(len(counts)), counts.argmax())
        return self._append([(codes == level) - counts[level] / len(codes) for level in levels])

    def _append(self, columns: list[Floats]) -> slice:
        self._columns += columns
        if len(self._columns) > IMPUTATION_COLUMNS:
            raise DataError(
                f"The imputation model would have more than {IMPUTATION_COLUMNS:,} columns, which "
                "is the limit. Use fewer predictors or auxiliary columns, or merge rare levels."
            )
        return slice(len(self._columns) - len(columns), len(self._columns))

    def _incomplete(
        self,
        name: str,
        method: Method,
        columns: slice,
        values: Floats,
        shown: Floats,
        clusters: list[Clusters],
    ) -> Incomplete:
        is_gap = self._gaps[name]
        seen, described = np.flatnonzero(~is_gap), (name, method, columns, values, shown)
        shares = np.unique(values[seen], return_counts=True)[1] / len(seen) if clusters else 0.0
        for one in clusters:  # from the coarsest
            sources = np.full(len(one.sizes), -1)
            sources[one.codes[seen]] = seen
            expected = (len(seen) - (sources >= 0).sum()) * (1 - np.square(shares).sum())
            if expected >= EXPECTED_DIFFERENCES and is_constant_within(
                values[seen], one.codes[seen]
            ):
                return Incomplete(*described, np.flatnonzero(is_gap), sources, one)
        sources = np.where(is_gap, -1, np.arange(len(is_gap)))
        return Incomplete(*described, np.flatnonzero(is_gap), sources)


def _groups(rows: Observations) -> dict[str, Integers]:
    """Each way in which the model takes rows to be related."""
    labels = {"cluster": rows.cluster, "matched set": rows.strata}
    if design := rows.survey:
        labels |= {"stratum": design.strata[design.units], "primary unit": design.units}
    for spec in rows.formula.random if rows.formula else ():
        labels[f"({spec.name})"] = Groups.learn(rows.features, spec.variables)[1]
    return {name: pd.factorize(one)[0] for name, one in labels.items() if one is not None}


def _is_monotone(values: Floats, result: Floats) -> bool:
    steps = np.diff(result[np.unique(values, return_index=True)[1]])
    return bool((steps > 0).all() or (steps < 0).all())


def _standardised(values: Floats) -> Floats:
    centred = values - values.mean(dtype=np.float64)
    centred /= np.abs(centred).max() or 1.0  # so that the squares cannot overflow
    return np.asarray(centred / (centred.std() or 1.0))
