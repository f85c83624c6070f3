"""Wald intervals and tests for linear combinations of the coefficients."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Integers, Mask
from logitkit.errors import DataError, UnavailableError, warn
from logitkit.estimators.covariance import FTest
from logitkit.fitted.fitted import Fitted
from logitkit.inference.conditions import refuse, why_no_intervals, with_notes
from logitkit.inference.intervals import wald_frame
from logitkit.inference.recession import recession
from logitkit.inference.terms import in_every_class, is_estimated, model_terms
from logitkit.text import preview

# A weighted sum of the null direction that cancels to this share of its terms is zero.
ESTIMABLE = 1e-6
# Relative singular values below these are rounding. A sandwich's root has the root of that error.
SINGULAR, SINGULAR_SANDWICH = 1e-12, 1e-6
NOT_ESTIMABLE = (
    "The data does not determine {} apart from the aliased columns, so the result holds only if "
    "their coefficients are zero. See `aliased_with`."
)


def contrast_table(fitted: Fitted, contrasts: Any, level: float) -> pd.DataFrame:
    """A Wald interval and test for each of the `contrasts`, given as to `Model.contrast`."""
    labels, weights = _read(fitted, contrasts)
    estimates, roots = _combine(fitted, weights, is_joint=False)
    errors = np.linalg.norm(roots, axis=1)
    df = fitted.covariance().df_of(_on_reported(fitted, weights))
    table = wald_frame(fitted, estimates, errors, df, level, labels)
    note = None
    if (is_tied := _depends_on_aliasing(fitted, weights)).any():
        warn(note := NOT_ESTIMABLE.format(preview(table.index[is_tied])))
    return with_notes(table, [note, fitted.covariance_caution(level)])


def determined_contrasts(fitted: Fitted, weights: Floats, level: float) -> pd.DataFrame:
    """As `contrast_table`, for weights on the shown numbers. NaN if the data does not say."""
    is_known = weights.any(axis=1) & ~_depends_on_aliasing(fitted, weights)
    if cone := recession(fitted):
        is_known &= ~cone.moves(_on_reported(fitted, weights))
    estimates, errors = np.full((2, len(weights)), np.nan)
    if is_known.any():
        estimates[is_known], roots = _combine(fitted, weights[is_known], is_joint=False)
        errors[is_known] = np.linalg.norm(roots, axis=1)
    df = fitted.covariance().df_of(_on_reported(fitted, weights))
    return wald_frame(fitted, estimates, errors, df, level, None)


def joint_test(fitted: Fitted, contrasts: Any) -> "pd.Series[float]":
    """The Wald test that all the `contrasts` are zero."""
    if not fitted.estimator.has_tests:
        raise UnavailableError(
            f"Estimates under {fitted.estimator.penalty_noun} are biased towards zero, so tests "
            "of them are not valid. Refit without `penalty`."
        )
    labels, weights = _read(fitted, contrasts)
    chi2, test = wald_test(fitted, weights)
    is_tied = _depends_on_aliasing(fitted, weights)
    if is_tied.any() and not _tests_whole_terms(fitted, weights, test.df):
        warn(NOT_ESTIMABLE.format(preview(pd.Index(labels)[is_tied])))
    if fitted.prefers_wald:
        return pd.Series({"df": test.df, "chi2": chi2} | test._asdict())
    return pd.Series({"df": test.df, "chi2": chi2, "p": test.p})


def wald_test(fitted: Fitted, weights: Floats) -> tuple[float, FTest]:
    """Return Wald's statistic and the test that `weights` times the shown numbers is 0."""
    estimates, roots = _combine(fitted, weights, is_joint=True)
    contrasts, weights = _on_reported(fitted, weights), weights[:, weights.any(axis=0)]
    df = int(np.linalg.matrix_rank(weights / np.linalg.norm(weights, axis=1, keepdims=True)))
    errors = np.maximum(np.linalg.norm(roots, axis=1), np.finfo(float).tiny)
    axes, sizes, _ = np.linalg.svd(roots / errors[:, None], full_matrices=False)
    least = SINGULAR_SANDWICH if fitted.cov_type.is_robust else SINGULAR
    if len(sizes) < df or sizes[df - 1] <= least * sizes[0]:
        raise UnavailableError(
            f"The covariance of these {df} contrasts is singular, as it is when there are too few "
            "clusters. Test fewer at once."
        )
    # Restate the hypothesis as `df` uncorrelated contrasts of variance 1.
    mixing = (axes[:, :df] / sizes[:df]).T / errors
    chi2 = float(np.square(estimates := mixing @ estimates).sum())
    return chi2, fitted.covariance().joint_test(mixing @ contrasts, estimates, chi2)


def _on_reported(fitted: Fitted, weights: Floats) -> Floats:
    """Restate weights of the shown numbers as weights of all the reported ones."""
    contrasts = np.zeros((len(weights), len(fitted.estimates)))
    contrasts[:, fitted.shown] = weights
    return contrasts


def _depends_on_aliasing(fitted: Fitted, weights: Floats) -> Mask:
    """Mark the contrasts that are not estimable: dropping other columns would change them."""
    predictor, aliased = fitted.predictor, fitted.facts.aliased
    if not aliased:
        return np.zeros(len(weights), bool)
    involved = {name for own, parts in aliased.items() for name in (own, *parts)}
    is_involved = np.array([name in involved for name in predictor.names])
    count = len(fitted.family.estimated_scores) * len(is_involved)
    by_class = weights[:, :count].reshape(len(weights), -1, len(is_involved))
    if (null := predictor.null_direction) is None:
        return np.asarray(by_class[..., is_involved].any(axis=(1, 2)))
    # The intercept or the cutpoints take up any constant in the relation between the columns.
    least = ESTIMABLE * np.abs(null).max()
    is_involved[: predictor.intercept] |= abs(null[0]) > least
    cutpoints, constant = weights[:, count:, None], -null[-1] * (abs(null[-1]) > least)
    slopes = null[:-1] * is_involved
    sums = by_class @ slopes + cutpoints.sum(axis=1) * constant
    sizes = np.abs(by_class) @ np.abs(slopes) + np.abs(cutpoints * constant).sum(axis=1)
    return np.asarray((np.abs(sums) > ESTIMABLE * sizes).any(axis=1))


def _tests_whole_terms(fitted: Fitted, weights: Floats, df: int) -> bool:
    """Whether the test is of leaving out columns along with every aliased one that needs them."""
    names, is_used = fitted.predictor.names, np.asarray(weights.any(axis=0))
    count = len(fitted.family.estimated_scores) * len(names)
    used = set(np.array(names)[is_used[:count].reshape(-1, len(names)).any(axis=0)])
    aliased = fitted.facts.aliased
    terms = ({names[place] for place in term.positions} for term in model_terms(fitted))
    covered = {
        name for term in terms if term & used and term - used <= aliased.keys() for name in term
    }
    needing = {own for own, parts in aliased.items() if used.intersection(parts)}
    return df == is_used.sum() and needing <= covered


def _combine(fitted: Fitted, weights: Floats, is_joint: bool) -> tuple[Floats, Floats]:
    """Return the value of each contrast, and a root of their covariance."""
    refuse(why_no_intervals(fitted))
    used = np.flatnonzero(weights.any(axis=0))
    places = fitted.shown[used]
    if not fitted.is_finite[places].all():
        _require_finite(fitted, weights)
    weights = weights[:, used]
    is_held = fitted.active[places] != ""
    if is_held.any() and (is_joint or not weights[:, ~is_held].any(axis=1).all()):
        raise UnavailableError(
            f"The coefficient of {preview(fitted.shown_index()[used[is_held]])} is held at a "
            "bound, so it has no interval or test."
        )
    if not fitted.family.has_one_likelihood:
        classes = places // fitted.predictor.coef.shape[1]
        if np.ptp(classes) if is_joint else any(np.ptp(classes[row != 0]) for row in weights):
            raise UnavailableError(
                "The classes of a one-vs-rest model are fitted separately, so their coefficients "
                "cannot be combined. Keep to one class, or refit with family='multinomial'."
            )
    finite_part = np.append(fitted.predictor.coef, fitted.predictor.cutpoints)
    return weights @ finite_part[places], weights @ fitted.covariance().require_root()[places]


def _require_finite(fitted: Fitted, weights: Floats) -> None:
    """Coefficients that are aliased or infinite may still have a combination that is neither."""
    is_aliased = np.isin(
        fitted.shown, in_every_class(fitted, np.flatnonzero(~is_estimated(fitted)))
    )
    is_unknown = weights[:, is_aliased].any(axis=1) & _depends_on_aliasing(fitted, weights)
    if cone := recession(fitted):
        is_unknown |= cone.moves(_on_reported(fitted, weights))
    if is_unknown.any():
        is_cause = weights[is_unknown].any(axis=0) & ~fitted.is_finite[fitted.shown]
        raise UnavailableError(
            f"The coefficient of {preview(fitted.shown_index()[is_cause])} is aliased or "
            "infinite, so it has no Wald interval or test."
            + " For an infinite one, use `anova` or conf_int(method='profile')."
            * (not fitted.prefers_wald)
        )


def _read(fitted: Fitted, contrasts: Any) -> tuple[list[str], Floats]:
    """Return a label for each contrast, and its weights over the shown numbers."""
    keys = fitted.shown_index().tolist()
    place = {key: index for index, key in enumerate(keys)}
    mappings: list[Any] = []
    for given in contrasts if isinstance(contrasts, list) else [contrasts]:
        if isinstance(given, Mapping | pd.Series):
            mappings.append(given)
        elif not isinstance(given, str | tuple):
            raise DataError(
                f"A contrast is a name, or a dict of weights such as {{'a': 1, 'b': -1}}, not "
                f"{given!r}. Pass several as a list."
            )
        else:
            named = [given] if given in place else [keys[j] for j in _term_places(fitted, given)]
            mappings += [{key: 1} for key in named or [given]]
    weights = np.zeros((len(mappings), len(keys)))
    for row, mapping in zip(weights, mappings, strict=True):
        for key, weight in mapping.items():
            if key not in place:
                raise DataError(f"There is no coefficient {key!r}. They are {preview(keys, 12)}.")
            if not (isinstance(weight, Real) and math.isfinite(weight)):
                raise DataError(f"The weight of {key!r} must be a finite number, not {weight!r}.")
            row[place[key]] = weight
    if not (len(weights) and weights.any(axis=1).all()):
        raise DataError("Give at least one contrast, and in each some weight other than zero.")
    return [_label(mapping) for mapping in mappings], weights


def _term_places(fitted: Fitted, name: object) -> list[int]:
    """The shown numbers of the term or column with this name, in every class."""
    columns: Integers = np.flatnonzero([column == name for column in fitted.predictor.names])
    for term in model_terms(fitted):
        if term.name == name:
            columns = term.positions[is_estimated(fitted)[term.positions]]
    return list(np.searchsorted(fitted.shown, in_every_class(fitted, columns)))


class RobustTest(NamedTuple):
    wald: float = np.nan
    wald_p: float = np.nan
    note: str | None = None


def robust_test(fitted: Fitted, weights: Floats, df: float) -> RobustTest:
    """The Wald test to set beside a likelihood ratio with `df`, or the reason why there is none."""
    if not df or len(weights) != df:
        return RobustTest(note="A Wald test is left out where aliasing changes its df." * bool(df))
    try:
        chi2, test = wald_test(fitted, weights)
    except UnavailableError as reason:
        return RobustTest(note=f"A Wald test is left out. {reason}")
    return RobustTest(chi2, test.p)


def _label(mapping: Mapping[Any, float]) -> str:
    parts = []
    for key, weight in mapping.items():
        name = ": ".join(map(str, key)) if isinstance(key, tuple) else key
        size = "" if abs(weight) == 1 else f"{float(abs(weight)):g} * "
        parts.append(f"{'-' if weight < 0 else '+'} {size}{name}")
    return " ".join(parts).removeprefix("+ ")
