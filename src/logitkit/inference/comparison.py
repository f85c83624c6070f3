"""Several models of the same rows: their information criteria, and tests between nested ones."""

from collections.abc import Callable, Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.design.block import Block
from logitkit.design.sources import MemorySource
from logitkit.errors import DataError, UnavailableError
from logitkit.estimators.covariance import FTest
from logitkit.fitted.fitted import Fitted
from logitkit.inference.conditions import (
    has_likelihood_ratios,
    refuse,
    require_likelihood,
    require_single_fit,
    rows_of,
    warn_if_robust,
    why_taken_as_given,
    with_notes,
    with_wald_tests,
)
from logitkit.inference.contrasts import wald_test
from logitkit.inference.random_effects import (
    added_variances,
    boundary_test,
    has_few_groups,
    likelihood_ratio_p,
    on_one_scale,
)
from logitkit.inference.terms import (
    chi_squared_p,
    is_estimated,
    least_squares,
    row_labels,
)
from logitkit.limits import DENSE_COEFFICIENTS
from logitkit.text import for_reader, option

# A column lies in the span of others if no more than this share of its length is left over.
IN_SPAN = 1e-6
# An entry of a unit-length contrast below this is rounding error. It is set to zero, so that the
# contrast does not pick up an infinite coefficient.
ROUNDING = 1e-9
ROBUST_CRITERIA = (
    "AIC and BIC take the rows for independent and binomial, so they favour the larger model too "
    "much."
)
ROBUST_COMPARISON = (
    f"The tests are Wald's, with the larger model's robust errors. {ROBUST_CRITERIA}"
)


class _Candidate:
    """A model to be compared, with its rows as they were given and as they were fitted."""

    def __init__(self, fitted: Fitted) -> None:
        require_single_fit(fitted, what := "`compare`")
        training = require_likelihood(fitted, what)
        self.fitted, self.facts, self.problem = fitted, fitted.facts, training.problem
        self.rows, self.estimate = rows_of(fitted, training, what), training.estimates[0]
        self.labels = row_labels(self.rows)
        assert isinstance(self.problem.source, MemorySource)
        self.block = self.problem.source.whole

    def columns(self, estimated_only: bool = False) -> Integers:
        """The design's columns that have coefficients. Cutpoints do the work of the ones."""
        positions = self.problem.layout.positions
        positions = positions[is_estimated(self.fitted)] if estimated_only else positions
        return np.append(0, positions) if self.fitted.family.is_ordered else positions

    def varying(self) -> Integers:
        """The design's columns whose coefficients differ between cutpoints."""
        return self.problem.layout.positions[list(self.fitted.family.varying)]


def comparison_table(fits: list[Fitted]) -> pd.DataFrame:
    """Information criteria, and the test of each model against the one before it."""
    models = [_Candidate(fitted) for fitted in fits]
    for (i, first), (j, second) in combinations(enumerate(models, 1), 2):
        if difference := _difference(first, second):
            ours, theirs = first.labels, second.labels
            is_same_set = ours.isin(theirs).all() and theirs.isin(ours).all()
            if len(ours) == len(theirs) and is_same_set and not ours.equals(theirs):
                difference = "their rows have the same index in a different order"
            raise DataError(
                f"Models {i} and {j} cannot be compared: {difference}. Fit them to the same rows "
                "in the same order, dropping beforehand any with a value missing for either."
            )
    facts, remarks = on_one_scale(fits, [model.estimate for model in models])
    remarks = [*_kinds_of_model(fits), *remarks]
    for model, fact in zip(models, facts, strict=True):
        model.facts = fact
    table = pd.DataFrame(
        [(fact.formula, fact.df, fact.loglik, fact.aic, fact.bic) for fact in facts],
        pd.RangeIndex(1, len(models) + 1, name="model"),
        ["formula", "parameters", "loglik", "aic", "bic"],
    )
    if reason := next(filter(None, (fitted.estimator.why_no_ratios for fitted in fits)), None):
        untested = table.assign(df=np.nan, lr=np.nan, p=np.nan)
        notes = [*remarks, f"{for_reader(reason)} Prefer the lower AIC, or see `anova`."]
        is_robust = any(fitted.cov_type.is_robust for fitted in fits)
        return with_notes(untested, [*notes, ROBUST_CRITERIA if is_robust else None])
    if not all(map(has_likelihood_ratios, fits)):
        wald = _pair_tests(models, _robust_test, FTest._fields)
        return with_notes(table.join(wald), [*remarks, ROBUST_COMPARISON, *wald.attrs["notes"]])
    ratios = _pair_tests(models, _likelihood_ratio_test, ("df", "lr", "p"))
    table = with_notes(table.join(ratios), [*remarks, *ratios.attrs["notes"]])
    if not (robust := [fitted for fitted in fits if fitted.prefers_wald]):
        return table
    warn_if_robust(robust[0], "The `p` of `compare`", "`wald` and `wald_p`")
    return with_wald_tests(table, _pair_tests(models, _robust_test, FTest._fields))


def _kinds_of_model(fits: list[Fitted]) -> list[str]:
    """Name the kind of each model if they differ, since the formulas do not show that."""
    kinds = [fitted.family.title for fitted in fits]
    if len(set(kinds)) == 1:
        return []
    return [f"Model {number}: {kind}." for number, kind in enumerate(kinds, 1)]


# A test of two nested models. It takes both models and the number of variances that the larger
# adds, and returns a row of the comparison table and an optional note.
PairTest = Callable[[_Candidate, _Candidate, int], tuple[Sequence[float], str | None]]


def _pair_tests(models: list[_Candidate], test: PairTest, columns: Sequence[str]) -> pd.DataFrame:
    """Test each model against the one before it. The first of the `columns` is df."""
    rows, notes = np.full((len(models), len(columns)), np.nan), list[str | None]()
    for place, pair in enumerate(pairwise(models), 1):
        small, large = sorted(pair, key=lambda model: model.facts.rank)
        variances = added_variances(small.problem, large.problem)
        if variances is None or not _is_nested(small, large):
            advice = "" if large.fitted.prefers_wald else " Prefer the lower AIC or BIC."
            notes.append(
                f"Models {place} and {place + 1} were not found to be nested, so they have no "
                f"test.{advice}"
            )
            continue
        rows[place, 0] = large.facts.rank - small.facts.rank
        try:
            refuse(why_taken_as_given(small.fitted) or why_taken_as_given(large.fitted))
            rows[place], note = test(small, large, variances)
        except UnavailableError as reason:
            note = f"Models {place} and {place + 1} have no test. {reason}"
        notes.append(note)
    return with_notes(pd.DataFrame(rows, pd.RangeIndex(1, len(models) + 1), list(columns)), notes)


def _likelihood_ratio_test(
    small: _Candidate, large: _Candidate, variances: int
) -> tuple[Sequence[float], str | None]:
    df = large.facts.rank - small.facts.rank
    lr = 2 * max(large.facts.loglik - small.facts.loglik, 0.0)
    p, note = float(chi_squared_p(np.array(lr), np.array(df))), None
    if variances:
        p, note = boundary_test(lr, df, variances)
    if has_few_groups(large.fitted) and len(weights := _added_contrasts(small, large)):
        corrected = likelihood_ratio_p(large.fitted, weights, lr)
        p = float(np.maximum(p, corrected)) if variances else corrected
    return (df, lr, p), note


def _robust_test(
    small: _Candidate, large: _Candidate, variances: int
) -> tuple[Sequence[float], str | None]:
    """Wald's test, in the `large` model, of what it adds to the `small` one."""
    if not (df := large.facts.rank - small.facts.rank):
        return FTest(0, np.nan, np.nan, np.nan), None
    if not large.fitted.prefers_wald or (
        "cluster" in small.facts.columns and "cluster" not in large.facts.columns
    ):
        raise UnavailableError(
            "A robust test uses the errors of the larger model, so fit both with the same "
            f"{option('cluster')} and {option('cov')}."
        )
    weights = _added_contrasts(small, large) if not len(large.varying()) else np.empty((0, 0))
    if np.any(_offset_gap(small.block, large.block)) or len(weights) != df:
        raise UnavailableError(
            "A robust test is not implemented for models that differ in more than their columns."
        )
    return wald_test(large.fitted, weights)[1], large.fitted.covariance_caution()


def _added_contrasts(small: _Candidate, large: _Candidate) -> Floats:
    """Contrasts of the `large` model's shown numbers that are all zero in the `small` model."""
    inner, outer, fitted = small.block, large.block, large.fitted
    ours, theirs = small.columns(estimated_only=True), large.columns(estimated_only=True)
    cross, picks = np.zeros((outer.design.width, len(ours))), np.eye(inner.design.width)[:, ours]
    for rows, tile in inner.design.tiles(len(ours)):
        cross += outer.design.take(rows).transpose_times(tile.times(picks))
    gram = outer.design.gram(np.ones(outer.design.rows), theirs)
    sizes = np.sqrt(gram.diagonal())
    # Each column of the small model as a combination of the large one's, scaled to length 1.
    within = np.linalg.solve(gram / np.outer(sizes, sizes), cross[theirs] / sizes[:, None])
    beyond = np.linalg.qr(within, mode="complete")[0][:, len(ours) :]
    beyond[np.abs(beyond) < ROUNDING] = 0.0
    layout = large.problem.layout
    to_design = layout.to_design(np.diag(1.0 * is_estimated(fitted)))[:, theirs]
    weights = np.kron(
        np.eye(len(fitted.family.estimated_equations)), (beyond.T * sizes) @ to_design.T
    )
    return np.pad(weights, ((0, 0), (0, len(fitted.predictor.cutpoints))))


def _difference(first: _Candidate, second: _Candidate) -> str | None:
    """Say how the data of two models differ, if they do."""
    ours, theirs = first.rows, second.rows
    if ours.rows != theirs.rows:
        return f"one used {ours.rows:,} rows and the other {theirs.rows:,}"
    for name in ("weights", "trials"):
        one, other = getattr(ours, name), getattr(theirs, name)
        if np.any((1.0 if one is None else one) != (1.0 if other is None else other)):
            return f"their `{name}` differ"
    if not _same_grouping(ours.strata, theirs.strata):
        return "their `strata` differ"
    is_same = _same_grouping if ours.trials is None else np.array_equal
    if not is_same(ours.response, theirs.response):
        return f"both used {ours.rows:,} rows, but with different responses"
    difference = _different_rows(first, second)
    return difference and f"both used {ours.rows:,} rows, but {difference}"


def _same_grouping(first: Any, second: Any) -> bool:
    """Whether two columns of labels are equal but for the spelling of the labels."""
    if first is None or second is None:
        return first is second
    return np.array_equal(pd.factorize(first)[0], pd.factorize(second)[0])


def _different_rows(first: _Candidate, second: _Candidate) -> str | None:
    """Look for rows that differ although their responses are equal, as in a sorted table."""
    ours, theirs = first.rows, second.rows
    one, other = first.problem.encoder, second.problem.encoder
    if one and other:
        used = {*one.variables, *other.variables}
        shared = [name for name in ours.features if str(name) in used and name in theirs.features]
        for name in shared:
            codes_and_values = (pd.factorize(rows.features[name]) for rows in (ours, theirs))
            if not all(map(np.array_equal, *codes_and_values)):
                return f"with different values of {name!r}"
        # If one table holds all of the other's data, the rows are the same whatever their labels.
        if any(set(encoder.variables) <= set(map(str, shared)) for encoder in (one, other)):
            return None
    return None if first.labels.equals(second.labels) else "not the same ones"


def _is_nested(small: _Candidate, large: _Candidate) -> bool:
    """Whether `large` can give every linear predictor that `small` can, whatever their names."""
    inner, outer, family = small.block, large.block, small.fitted.family
    if family.name != large.fitted.family.name or outer.design.width > DENSE_COEFFICIENTS:
        return False
    orders = inner.response, outer.response
    if family.is_ordered and not np.array_equal(*orders) and np.ptp(np.add(*orders)):
        return False  # the classes are neither in the same order nor in the reverse
    if len(varying := small.varying()):
        room = np.append(0, large.varying())
        if not _lies_within(_mixture(inner, varying), outer, room):
            return False
    targets = [_mixture(inner, small.columns())]
    if np.any(offsets := _offset_gap(inner, outer)):
        targets += list(offsets.reshape(inner.design.rows, -1).T)
    return all(_lies_within(target, outer, large.columns()) for target in targets)


def _mixture(block: Block, columns: Integers) -> Floats:
    """A random combination of `columns`, which lies in a span only if each of them does."""
    design = block.design
    sizes, mix = np.sqrt(design.squares(np.ones(design.rows)))[columns], np.zeros(design.width)
    mix[columns] = np.random.default_rng(0).uniform(1, 2, len(columns)) / np.where(sizes, sizes, 1)
    return design.times(mix)


def _offset_gap(inner: Block, outer: Block) -> Floats:
    ours, theirs = (0.0 if block.offset is None else block.offset for block in (inner, outer))
    return np.asarray(np.subtract(ours, theirs))


def _lies_within(target: Floats, block: Block, columns: Integers) -> bool:
    design, residual = block.design, target
    gram, coef = design.gram(np.ones(design.rows))[np.ix_(columns, columns)], np.zeros(design.width)
    for _ in range(2):  # the second round recovers the digits that the Gram matrix loses
        coef[columns] = least_squares(gram, design.transpose_times(residual)[columns])
        residual = residual - design.times(coef)
    return bool(np.linalg.norm(residual) <= IN_SPAN * np.linalg.norm(target))
