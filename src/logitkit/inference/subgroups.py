"""A treatment's odds ratio within subgroups, and tests of whether it differs between them.

Each subgrouping variable gets one model of all the rows: the original's other terms, the subgroups,
and a treatment effect for each. So the fit's covariance, design, imputations and random effects all
carry over, and the other terms are estimated once.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers
from logitkit.errors import DataError, LogitkitError, LogitkitWarning, UnavailableError
from logitkit.estimators.covariance import quantile
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.parts import parts_of
from logitkit.fitted.refit import refit_rows, with_terms, written_terms
from logitkit.fitted.reimputation import imputed_for_subgroups
from logitkit.formula.expression import Binned, Column, Factor
from logitkit.formula.frame_reader import FrameReader
from logitkit.inference.anova import likelihood_ratio_tests, wald_tests
from logitkit.inference.conditions import (
    refuse,
    require_probabilities,
    why_no_intervals,
    with_notes,
)
from logitkit.inference.estimands import Estimates
from logitkit.inference.fingerprint import fingerprint
from logitkit.inference.intervals import (
    interval_name,
    odds_ratio_rows,
    usual_method,
)
from logitkit.inference.margins import effects_table
from logitkit.inference.reference_grid import ReferenceGrid, Step, per_steps
from logitkit.inference.row_labels import columns_beside
from logitkit.inference.subgroup_levels import Division, subgroup_factors
from logitkit.inference.terms import model_terms, require_variable
from logitkit.limits import SUBGROUPS
from logitkit.problem.blocks import coded_response
from logitkit.problem.observations import Incomplete, Observations, without
from logitkit.text import (
    Spelling,
    advised,
    level_name,
    option,
    penalty_option,
    prefaced,
)

# The variable and the level that label the row for all the subgroups together.
OVERALL = "Overall", "all"
# A number with no more values than this is taken for a code or a grade. Others are cut in two.
MOST_CODES = 6
# The table's columns of counts.
COUNTS = ["events", "n", "control_events", "control_n"]
# The table's columns of estimates.
RESULTS = ["odds_ratio", "lower", "upper", "p"]
# The further columns of a table with risk differences. The last tests whether those differ.
DIFFERENCES = ["difference", "difference_lower", "difference_upper", "p_additive"]


class SubgroupRequest(NamedTuple):
    """The options of `Model.subgroups`."""

    level: float = 0.95
    per: Any = None
    differences: bool = False


class _Analysis:
    """One treatment of one model."""

    def __init__(
        self, fitted: Fitted, treatment: str, asked: SubgroupRequest, labels: Mapping[str, str]
    ) -> None:
        level, self.has_differences = asked.level, asked.differences
        self.fitted, self.treatment, self.level = fitted, treatment, level
        self.label: Callable[[str], str] = lambda name: labels.get(name, name)
        self.rows = fitted.require_rows(_what())  # for a pooled model, those of all its tables
        self.external: dict[str, Any] = {}  # columns that the model lacks, for one table's rows
        self.notes: list[str | None] = []
        self.interval = ""  # its name, once the overall effect is fitted
        problem = f"The treatment {treatment!r} is not a variable of the model."
        require_variable(fitted, treatment, problem)
        encoder = fitted.predictor.encoder
        self.categories = encoder.levels if encoder else {}
        values = self.column(self.rows, treatment)
        # A measured exposure has no arms. Its odds ratio is for a `step` more of it.
        self.step: Step | None = None
        if treatment not in self.categories and values.nunique() > 2:
            self.step = _step_of(fitted, treatment, asked.per)
            self.arms = Division(
                treatment, [None, self.step.words], lambda x: np.where(x.isna(), -1, 1)
            )
        elif asked.per is not None:
            raise DataError(f"{treatment!r} has arms and no units. Leave out {option('per')}.")
        else:
            baselines = encoder.baselines if encoder else {}
            first = [baselines[treatment]] if treatment in baselines else []
            order = dict.fromkeys([*first, *self.categories.get(treatment, ())])
            self.arms = Division.of_levels(values, list(order))
        if len(self.arms.levels) < 2:
            raise DataError(f"Every row has the same {treatment!r}, so there is no comparison.")
        self.terms = list(zip(written_terms(fitted), model_terms(fitted), strict=True))
        self.prefix = "subgroup"  # of the columns that are added
        while any(str(name).startswith(self.prefix) for name in self.table(self.rows).features):
            self.prefix += "_"

    def table(self, rows: Observations) -> Observations:
        """The rows with their predictors as a frame, even if they were a matrix."""
        return rows if rows.is_table else with_terms(self.fitted, rows, written_terms(self.fitted))

    def column(self, rows: Observations, name: str) -> "pd.Series[Any]":
        if (values := self.external.get(name)) is not None:
            return pd.Series(values[np.arange(rows.rows) % len(values)], name=name)
        return FrameReader(self.table(rows).features).series(name).rename(name)

    def look_up(self, names: list[str], data: Any) -> None:
        """Take from `data` those of the columns that the model has not kept."""
        kept = list(map(str, self.table(self.rows).features.columns))
        if absent := [name for name in names if name not in kept]:
            self.external = columns_beside(self.fitted, absent, data, _what())

    def grouping(self, factor: Factor) -> Division:
        (name,) = factor.variables
        if name in (self.treatment, self.rows.response_name):
            role = "treatment" if name == self.treatment else "response"
            raise DataError(f"{name!r} is the {role}, so it cannot also define subgroups.")
        values = self.column(self.rows, name)
        reader, distinct = FrameReader(values.to_frame()), values.nunique()
        if distinct < 2:
            raise DataError(f"Subgroups need two values of {name!r}, but it has {distinct}.")
        is_number = reader.kind(name) in ("number", "date", "duration")
        is_number &= not (factor.declared_category or name in self.categories)
        if isinstance(factor.expression, Binned):
            found = Division.of_intervals(values, factor.expression)
        elif is_number and distinct > MOST_CODES:
            numbers = reader.numbers(name)
            is_known = ~np.isnan(numbers)
            numbers, counts = numbers[is_known], self.individuals(self.rows)[is_known]
            median = np.quantile(numbers, 0.5, weights=counts, method="inverted_cdf")
            edge = float(min(median, numbers[numbers < numbers.max()].max()))
            found = replace(
                Division.of_intervals(values, Binned(Column(name), edges=(edge,))),
                note=f"{self.label(name)} was cut at its median.",
            )
        else:
            found = Division.of_levels(values, factor.levels or self.categories.get(name, ()))
        if len(found.levels) * (len(self.arms.levels) - 1) > SUBGROUPS:
            raise DataError(
                f"{name!r} has {len(found.levels):,} levels, and the limit is {SUBGROUPS} odds "
                "ratios for one variable. Merge its levels, or cut() it if it is a number."
            )
        return found

    def individuals(self, rows: Observations) -> Floats:
        """How many individuals each row holds. Sampling weights, and a GEE's, are ignored."""
        if _weights_are_counts(self.fitted):
            return rows.counts()
        tables = self.fitted.member_count
        return (np.ones(rows.rows) if rows.trials is None else rows.trials) / tables

    def codes(self, rows: Observations, by: Division | None) -> tuple[Integers, Integers]:
        """Each row's subgroup and arm. The subgroup is -1 if either is missing."""
        arms = self.arms.locate(self.column(rows, self.treatment))
        groups = by.locate(self.column(rows, by.variable)) if by else np.zeros_like(arms)
        return np.where(arms < 0, -1, groups), arms

    def fit(self, by: Division | None, effects: list[tuple[int, int]] | None) -> Fitted:
        """Fit a column for each subgroup and arm of `effects` or, with None, an interaction."""
        group, arm = f"{self.prefix}_group", f"{self.prefix}_arm"
        # The subgroups replace their variable's own term, unless they were cut from a number: that
        # number still adjusts for differences within each subgroup.
        replaced = (by.variable,) if by and not by.is_cut else None
        others = [
            written
            for written, term in self.terms
            if self.treatment not in term.variables and term.variables != replaced
        ]

        def change(rows: Observations) -> Observations:
            groups, arms = self.codes(rows, by)
            amounts = self.amounts(rows)
            added: dict[str, Any] = {group: groups, arm: amounts if self.step else arms}
            terms = [f"C({group})"] if by else []
            for cell in effects or ():
                added[name := self.name(cell)] = amounts * ((groups == cell[0]) & (arms == cell[1]))
                terms.append(name)
            if effects is None:
                terms += [self.arm_term, *([f"C({group}):{self.arm_term}"] if by else [])]
            rows = self.table(rows)
            rows = replace(rows, features=rows.features.assign(**added))
            reason = Incomplete.of([by.variable if by else self.treatment])
            rows = without(rows, {reason: groups < 0})
            return with_terms(self.fitted, rows, terms + others)

        return refit_rows(
            self.fitted, change, _what(), intercept=True, is_refit=True, progress=False
        )

    @property
    def arm_term(self) -> str:
        return f"{self.prefix}_arm" if self.step else f"C({self.prefix}_arm)"

    def amounts(self, rows: Observations) -> Floats:
        """Each row's exposure in units of the `step`, or ones if the treatment has arms."""
        if self.step is None:
            return np.ones(rows.rows)
        reader = FrameReader(self.column(rows, self.treatment).to_frame())
        return np.asarray(np.nan_to_num(reader.numbers(self.treatment)) / self.step.end)

    def name(self, cell: tuple[int, int]) -> str:
        return f"{self.prefix}_{cell[0]}_arm_{cell[1]}"

    def part(self, by: Division | None) -> pd.DataFrame:
        """The table's rows for one variable or, with None, for all the rows together."""
        variable, levels = (by.variable, by.levels) if by else (OVERALL[0], [OVERALL[1]])
        rows, shape = self.rows, (len(levels), len(self.arms.levels))
        (groups, arms), counts = self.codes(rows, by), self.individuals(rows)
        is_used, cells = groups >= 0, groups * shape[1] + arms
        if missing := round(counts[~is_used].sum()):
            lacking = by.variable if by else self.treatment
            self.notes.append(
                f"{self.label(variable)}: {missing:,} left out for a missing {self.label(lacking)}."
            )
        events, totals = (
            np.bincount(cells[is_used], part[is_used], np.prod(shape)).reshape(shape).round(6)
            for part in (counts * coded_response(rows, self.fitted.family), counts)
        )
        shown = [(k, a) for k in range(shape[0]) if totals[k].any() for a in range(1, shape[1])]
        table = pd.DataFrame(
            [(events[k, a], totals[k, a], events[k, 0], totals[k, 0]) for k, a in shown],
            pd.MultiIndex.from_tuples([(variable, levels[k]) for k, _ in shown]),
            COUNTS,
        )
        table.insert(0, "arm", [self.arms.levels[a] for _, a in shown])
        effects = [(k, a) for k, a in shown if totals[k, a] and (totals[k, 0] or self.step)]
        results, p = np.full((len(shown), len(RESULTS)), np.nan), np.nan
        differences = np.full((len(shown), len(DIFFERENCES)), np.nan)
        try:
            results[[shown.index(cell) for cell in effects]], is_trusted = self.ratios(
                by, effects, shown
            )
            is_tested = by and is_trusted and len({k for k, _ in effects}) > 1
            crossed = self.fit(by, None) if is_tested or self.has_differences else None
            if by and crossed and is_tested:
                p = self.interaction(by, crossed)
            if crossed and self.has_differences:
                differences = self.differences(by, crossed, shown)
        except LogitkitError as reason:
            if by is None:
                raise
            self.notes.append(prefaced(f"{self.label(variable)}:", reason.args[0]))
        table = table.assign(**dict(zip(RESULTS, results.T, strict=True)), p_interaction=p)
        if self.has_differences:
            table = table.assign(**dict(zip(DIFFERENCES, differences.T, strict=True)))
        return table.drop(columns=COUNTS[2:]) if self.step else table

    def differences(
        self, by: Division | None, crossed: Fitted, shown: list[tuple[int, int]]
    ) -> Floats:
        """The `DIFFERENCES`: the treatment's effect on the mean risk in each subgroup."""
        group, arm = f"{self.prefix}_group", f"{self.prefix}_arm"
        steps = {arm: [Step(arm, 0.0, 1.0, arm, is_shift=True)]} if self.step else {}
        found = effects_table(
            crossed, self.level, steps=steps, variables=arm, by=group if by else None
        )
        table, arms = found.table, len(self.arms.levels) - 1
        groups = table[group].tolist() if by else [0] * arms
        levels = (
            [1] * len(table) if self.step else table["level"].tolist() if by else range(1, arms + 1)
        )
        known = {cell: place for place, cell in enumerate(zip(groups, levels, strict=True))}
        places = np.array([known.get(cell, -1) for cell in shown])
        numbers = table[["estimate", "lower", "upper"]].to_numpy()[places]
        numbers[places < 0] = np.nan
        # Within each arm, every subgroup is compared with the first that has an estimate.
        firsts: dict[int, int] = {}
        usable = [
            (cell[1], at)
            for cell, at, row in zip(shown, places, numbers, strict=True)
            if not np.isnan(row[0])
        ]
        pairs = [(at, first) for one, at in usable if (first := firsts.setdefault(one, at)) != at]
        p = found.joint.equality_p(*np.transpose(pairs)) if pairs else np.nan
        if np.isnan(numbers).any():
            self.notes.append("A risk difference has no interval where the data does not bound it.")
        return np.column_stack([numbers, np.full(len(shown), p)])

    def ratios(
        self, by: Division | None, effects: list[tuple[int, int]], shown: list[tuple[int, int]]
    ) -> tuple[Floats, bool]:
        """The `RESULTS` of the `effects`, and whether every standard error can be trusted."""
        # An arm with no controls in its subgroup gets a column too. Otherwise the fit would treat
        # its rows as controls.
        fitted, names = self.fit(by, shown), list(map(self.name, effects))
        method = usual_method(fitted, self.level)
        found = Estimates.of_determined_coefficients(fitted)
        places = fitted.shown_index().get_indexer(pd.Index(names))
        is_trusted = not found.is_withheld[places].any()
        if by is None:
            self.interval = interval_name(fitted, self.level, method)
        if by and not is_trusted:
            self.notes.append(
                f"{self.label(by.variable)}: a subgroup lies in too few clusters for a robust "
                "error, so it has no interval, and there is no interaction test."
            )
        return odds_ratio_rows(found, self.level, method)[places], is_trusted

    def interaction(self, by: Division, fitted: Fitted) -> float:
        """Test as `anova` would, but by Wald's test alone if the errors are robust."""
        name = f"C({self.prefix}_group):{self.arm_term}"
        term = next(term for term in model_terms(fitted) if term.name == name)
        test = wald_tests if fitted.prefers_wald else likelihood_ratio_tests
        p = float(test(fitted, [term])["p"].iloc[0])
        if np.isnan(p):
            self.notes.append(
                f"{self.label(by.variable)} has no interaction test: an odds ratio is not finite, "
                "or too few clusters bear on it."
            )
        return p


def subgroup_table(
    fitted: Fitted,
    treatment: str,
    by: str | Sequence[str],
    data: Any,
    asked: SubgroupRequest,
    labels: Mapping[str, str] | None,
) -> pd.DataFrame:
    """See `Model.subgroups`."""
    quantile(level := asked.level)
    if asked.differences:
        require_probabilities(fitted, "A risk difference")
    _require_supported(fitted)
    if not isinstance(labels, Mapping | None):
        raise DataError("`labels` takes a dict, as in {'trt': 'Treatment', 'trt[2]': 'Placebo'}.")
    labels = fitted.facts.labels | {key: str(text) for key, text in (labels or {}).items()}
    factors = subgroup_factors(by)
    names = [factor.variables[0] for factor in factors]
    analysis = _Analysis(fitted, treatment, asked, labels)
    analysis.look_up([name for name in names if name != analysis.rows.response_name], data)
    groupings = list(map(analysis.grouping, factors))
    analysis.fitted = imputed_for_subgroups(fitted, treatment, factors, analysis.external)
    if analysis.fitted is not fitted:
        analysis.rows = analysis.fitted.require_rows(_what())
        analysis.notes.append(
            "The gaps were imputed again, with these interactions in the model. So the overall "
            "ratio can differ a little from the model's own."
        )
    # The refits' warnings would name columns that the user never made, so notes replace them.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LogitkitWarning)
        table = pd.concat([analysis.part(one) for one in (None, *groupings)])
    table.index.names = ["variable", "level"]
    counts = [name for name in COUNTS if name in table]
    if not (table[counts] % 1).any(axis=None):
        table[counts] = table[counts].astype(int)

    terms = [term for _, term in analysis.terms]
    adjusters = [
        name for term in terms if treatment not in term.variables for name in term.variables
    ]
    crossed = [
        " × ".join(labels.get(name, name) for name in term.variables)
        for term in terms
        if treatment in term.variables and len(term.variables) > 1
    ]
    test = "Wald" if fitted.prefers_wald else "likelihood-ratio"
    control = analysis.arms.levels[0]
    notes = [
        f"Each effect is that of {labels.get(treatment, treatment)}, {analysis.step.words}."
        if analysis.step
        else f"Each odds ratio is against the control, {labels.get(treatment, treatment)} = "
        f"{labels.get(f'{treatment}[{level_name(control)}]', level_name(control))}.",
        "Risk differences are averages over each subgroup's own rows, and have Wald tests."
        if asked.differences
        else None,
        f"Adjusted for {', '.join(labels.get(name, name) for name in dict.fromkeys(adjusters))}."
        if adjusters
        else None,
        f"The model's own {', '.join(crossed)} is left out." if crossed else None,
        f"Intervals: {analysis.interval}. Interactions have {test} tests, each made on its own.",
        _weights_note(fitted),
        *(one.note for one in groupings),
        *analysis.notes,
    ]
    if not table["odds_ratio"].between(0, np.inf, "neither").all():
        notes.append(
            "A ratio is 0, infinite or not estimable where an arm is empty, has no events or only "
            "events, or is confounded with another term."
        )
    notes += parts_of(fitted).notes("subgroups")
    table.attrs = {
        "treatment": treatment,
        "control": control,
        "level": level,
        "labels": labels,
        "model": fingerprint(fitted),
        "of_shares": fitted.family.is_fractional,
    }
    return with_notes(table, [*notes, fitted.covariance_caution(level)])


def _step_of(fitted: Fitted, exposure: str, per: Any) -> Step:
    grid = ReferenceGrid(fitted, exposure)
    if not grid.is_plain(exposure):
        raise DataError(
            f"The model does not take {exposure!r} as it is, so one odds ratio for each subgroup "
            "would not describe it. Put the interaction in the formula, and use `marginal_effects` "
            "with `by`."
        )
    return per_steps(grid, exposure, 1 if per is None else per)[0]


def _what() -> str:
    return "--by" if Spelling.as_flags else "`subgroups`"


def _weights_are_counts(fitted: Fitted) -> bool:
    return fitted.facts.weight_kind == "counts" and not fitted.facts.correlation


def _weights_note(fitted: Fitted) -> str | None:
    if fitted.facts.weight_kind == "counts" and "weights" not in fitted.facts.columns:
        return None
    if _weights_are_counts(fitted):
        return "Counts and odds ratios are weighted."
    return "Counts are unweighted, and odds ratios are weighted."


def _require_supported(fitted: Fitted) -> None:
    if not fitted.family.is_two_class:
        tests = "" if Spelling.as_flags else ", and use `anova` and `contrast`"
        raise UnavailableError(
            advised(
                f"is implemented only for two classes, and this model is {fitted.family.name}.",
                f"Put the interaction in the formula{tests}.",
                subject=_what(),
            )
        )
    if not fitted.estimator.has_tests or fitted.require_options(_what()).bounds:
        raise UnavailableError(
            advised(
                "needs estimates that are neither shrunken nor bounded, since tests of those are "
                "not valid.",
                f"Refit without {option('penalty')} and {option('bounds')}, or with "
                f"{penalty_option('Firth')}.",
                subject=_what(),
            )
        )
    refuse(why_no_intervals(fitted))
