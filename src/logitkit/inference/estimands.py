"""The delta method: from values and their Jacobian to errors, intervals and tests.

Every result that is a function of the coefficients is built as an `Estimand`, and `infer` turns
that into `Estimates`. What must be withheld is decided here, so that all methods agree on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Protocol

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers, Mask
from logitkit.estimators.covariance import p_values, quantiles
from logitkit.estimators.pooling import pool_scalars
from logitkit.fitted.fitted import Fitted
from logitkit.inference.aliasing import are_estimable_alone
from logitkit.inference.conditions import firth_advice, refuse, why_no_intervals
from logitkit.inference.sampling.totals import Population
from logitkit.lazy import sp
from logitkit.text import advised

# An estimate that is off by this many standard errors still has a 95% interval that covers 94%.
HARMLESS_BIAS = 0.25
SEPARATED = (
    "A result that would take a probability of exactly 0 or 1 for known has no standard error, "
    "interval or test."
)
AT_BOUND = (
    "A result that rests on a coefficient held at a bound has no standard error, interval or test."
)
TIED = "A ratio that depends on which aliased column was dropped has no interval or test."
NO_DF = (
    "A result that rests on too few clusters or groups to judge its variance has no standard "
    "error, interval or test."
)


class Jacobian(Protocol):
    """A matrix, or something that multiplies as one does without being formed."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __matmul__(self, matrix: Floats, /) -> Floats: ...


@dataclass(frozen=True)
class Estimand:
    """Functions of a model's reported numbers. Every array has a row for each of the `values`."""

    values: Floats  # NaN where the data does not determine them
    # The derivatives by the reported numbers, and then by any random effects' variances. It is None
    # if the values can have no errors.
    jacobian: Jacobian | None
    notes: tuple[str, ...] = ()
    # For an average over a `population`: the derivatives by the totals over its sampled rows.
    by_total: Floats | None = None
    # How much the value depends on each coefficient that is held at a bound; 0 if not at all.
    on_bounds: Floats | None = None
    # Separation puts some probabilities at exactly 0 or 1. This is the most that the value would
    # change if they were anything else.
    largest_bias: Floats | None = None
    # Variance that does not come from the parameters, such as that of a known group's effect.
    other_variance: Floats | None = None
    population: Population | None = None  # one for all the values

    @classmethod
    def stacked(cls, parts: Sequence["Estimand"]) -> "Estimand":
        def joined(name: str) -> Any:
            arrays = [getattr(part, name) for part in parts]
            return None if arrays[0] is None else np.concatenate(arrays)

        arrays = ("values", "jacobian", "by_total", "on_bounds", "largest_bias", "other_variance")
        notes = tuple(chain.from_iterable(part.notes for part in parts))
        fields = {name: joined(name) for name in arrays}
        return cls(**fields, notes=notes, population=parts[0].population)

    def transformed(self, values: Floats, derivative: Any) -> "Estimand":
        """The chain rule: other `values`, whose `derivative` by these is a matrix.

        A sparse `derivative` keeps a value of NaN out of the results that do not involve it.
        """
        assert self.other_variance is None, "its covariances are not known"

        def chained(array: Any, matrix: Any = derivative) -> Any:
            return None if array is None else matrix @ array

        return Estimand(
            values,
            chained(self.jacobian),
            self.notes,
            chained(self.by_total),
            chained(self.on_bounds),
            chained(self.largest_bias, abs(derivative)),
            population=self.population,
        )

    def take(self, places: Integers) -> "Estimand":
        identity = sp.eye_array(len(self.values), format="csr")
        return self.transformed(self.values[places], identity[places])

    def differences(self, later: Integers, earlier: Integers) -> "Estimand":
        """Each of the values at `later` less that at `earlier`."""
        identity = sp.eye_array(len(self.values), format="csr")
        weights = identity[later] - identity[earlier]
        return self.transformed(weights @ self.values, weights)

    def logarithms(self) -> "Estimand":
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.transformed(np.log(self.values), sp.diags_array(1 / self.values))


@dataclass(frozen=True)
class Estimates:
    """Values of a model with their errors, which are NaN where the `notes` say why."""

    fitted: Fitted
    values: Floats
    errors: Floats
    df: Floats  # of each one's t distribution; infinite for the normal
    notes: tuple[str, ...] = ()

    @classmethod
    def of_coefficients(cls, fitted: Fitted) -> "Estimates":
        """The coefficients themselves. Their errors suffice, so a large saved model has these."""
        refuse(why_no_intervals(fitted))
        shown = fitted.shown
        df = fitted.covariance().coefficient_df()[shown]
        found = cls(fitted, fitted.estimates[shown], fitted.standard_errors()[shown], df)
        return found.withholding(np.isnan(df) & fitted.is_free[shown], NO_DF)

    @classmethod
    def of_estimable_coefficients(cls, fitted: Fitted) -> "Estimates":
        """As `of_coefficients`, for a table in which each is read as an effect of its own.

        One that depends on which aliased column was dropped has no error.
        """
        is_tied = ~are_estimable_alone(fitted)[fitted.shown]
        return cls.of_coefficients(fitted).withholding(is_tied, TIED)

    @classmethod
    def of_determined_coefficients(cls, fitted: Fitted) -> "Estimates":
        """As `of_estimable_coefficients`, for a refit whose own warnings the reader never sees.

        One that depends on which aliased column was dropped has no value either, and one whose
        sandwich error is far too small has no error.
        """
        found = cls.of_estimable_coefficients(fitted)
        is_estimable = are_estimable_alone(fitted)[fitted.shown]
        found = replace(found, values=np.where(is_estimable, found.values, np.nan))
        understated = fitted.covariance().is_understated
        return found if understated is None else found.withholding(understated[fitted.shown], NO_DF)

    @property
    def is_withheld(self) -> Mask:
        """Mark the finite values that have no error."""
        return np.asarray(np.isfinite(self.values) & np.isnan(self.errors))

    @classmethod
    def stacked(cls, fitted: Fitted, parts: Sequence["Estimates"]) -> "Estimates":
        values, errors, df = (
            np.concatenate([np.empty(0), *(getattr(part, name) for part in parts)])
            for name in ("values", "errors", "df")
        )
        notes = dict.fromkeys(chain.from_iterable(part.notes for part in parts))
        return cls(fitted, values, errors, df, tuple(notes))

    def withholding(self, marked: Mask, reason: str) -> "Estimates":
        """Remove the `marked` errors, and give the `reason` if any of them has a value."""
        if not (marked & ~np.isnan(self.values)).any():
            return self
        errors = np.where(marked, np.nan, self.errors)
        return replace(self, errors=errors, notes=(*self.notes, reason))

    def limits(self, level: float) -> tuple[Floats, Floats]:
        reach = quantiles(level, self.df) * self.errors
        return self.values - reach, self.values + reach

    @property
    def statistic(self) -> str:
        """The name of an estimate over its error, which is that of its reference distribution."""
        covariance = self.fitted.known_covariance
        return "t" if covariance and (covariance.has_varying_df or covariance.df < np.inf) else "z"

    def table(self, level: float, index: Any = None) -> pd.DataFrame:
        """Wald intervals and, unless the estimates are shrunken, tests that each value is zero."""
        has_tests, covariance = self.fitted.estimator.has_tests, self.fitted.known_covariance
        with np.errstate(all="ignore"):
            z = self.values / self.errors if has_tests else np.full(len(self.values), np.nan)
        table = {"estimate": self.values, "se": self.errors, self.statistic: z}
        if covariance and covariance.has_varying_df:
            table["df"] = np.where(np.isnan(self.errors), np.nan, self.df)
        lower, upper = self.limits(level)
        return pd.DataFrame(
            table | {"p": p_values(z, self.df), "lower": lower, "upper": upper}, index
        )

    def exponentiated_table(self, level: float, index: Any = None) -> pd.DataFrame:
        """For logarithms of ratios: the ratios, with intervals and tests made on the log scale."""
        table, ratios = self.table(level, index), ["estimate", "lower", "upper"]
        with np.errstate(over="ignore"):
            table[ratios] = np.exp(table[ratios])
        table["se"] *= table["estimate"]
        return table


def infer(fitted: Fitted, estimand: Estimand) -> Estimates:
    """Give each value its standard error and degrees of freedom, where those are valid."""
    values, jacobian, notes = estimand.values, estimand.jacobian, estimand.notes
    reason = why_no_intervals(fitted)
    if reason or jacobian is None:
        unknown = np.full(len(values), np.nan)
        return Estimates(fitted, values, unknown, unknown, (reason, *notes) if reason else notes)

    covariance = fitted.covariance()
    count, width = fitted.parameters.reported, jacobian.shape[1]
    root = fitted.covariance_root(*(block for block in fitted.parameters if block.stop <= width))
    errors = np.linalg.norm(jacobian @ root, axis=1)
    if estimand.other_variance is not None:
        errors = np.sqrt(errors**2 + estimand.other_variance)
    if estimand.population and estimand.by_total is not None:
        errors = estimand.population.errors(np.asarray(jacobian), estimand.by_total, errors)
    errors[~np.isfinite(values)] = np.nan

    df = np.full(len(values), covariance.df)
    if covariance.has_varying_df:
        is_formed = isinstance(jacobian, np.ndarray)
        formed = np.asarray(jacobian) if is_formed else jacobian @ np.eye(width)
        # A value that no coefficient moves has no direction to count degrees of freedom along.
        is_moved = (errors > 0) & formed[:, :count].any(axis=1)
        df[is_moved] = covariance.df_of(formed[is_moved, :count])

    found = Estimates(fitted, values, errors, df, notes)
    if estimand.largest_bias is not None:
        is_biased = estimand.largest_bias > HARMLESS_BIAS * np.nan_to_num(errors)
        found = found.withholding(is_biased, advised(SEPARATED, firth_advice(fitted)))
    if estimand.on_bounds is not None:
        found = found.withholding(np.asarray(estimand.on_bounds.any(axis=1)), AT_BOUND)
    return found.withholding(np.isnan(df), NO_DF)


def pool(fitted: Fitted, each: Sequence[Estimates]) -> Estimates:
    """Combine the estimates of a model's `members`: by Rubin's rules, if there are several."""
    if len(each) == 1:
        return each[0]
    joined = Estimates.stacked(fitted, each)
    values, errors, df = (
        array.reshape(len(each), -1) for array in (joined.values, joined.errors, joined.df)
    )
    if why_no_intervals(fitted):
        return replace(each[0], fitted=fitted, values=values.mean(axis=0))
    complete = np.minimum(df.mean(axis=0), fitted.covariance().df)
    return Estimates(fitted, *pool_scalars(values, errors, complete), joined.notes)
