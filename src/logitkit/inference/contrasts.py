"""Wald intervals and tests for linear combinations of the coefficients."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from logitkit.arrays import Floats, Integers
from logitkit.errors import DataError, UnavailableError
from logitkit.inference.conditions import PENALISED, has_valid_tests, refuse, why_no_intervals
from logitkit.inference.covariance import covariance_root
from logitkit.inference.terms import in_every_class, is_estimated, model_terms
from logitkit.inference.wald import wald_columns
from logitkit.results.fitted import Fitted
from logitkit.text import preview


def contrast_table(fitted: Fitted, contrasts: Any, level: float) -> pd.DataFrame:
    labels, weights = _read(fitted, contrasts)
    estimates, roots = _combine(fitted, weights, is_joint=False)
    errors = np.linalg.norm(roots, axis=1)
    return pd.DataFrame(wald_columns(estimates, errors, level, has_valid_tests(fitted)), labels)


def joint_test(fitted: Fitted, contrasts: Any) -> "pd.Series[float]":
    if not has_valid_tests(fitted):
        raise UnavailableError(
            f"Estimates under {PENALISED[fitted.facts.method]} are biased towards zero, so tests "
            "of them are not valid. Refit without `penalty`."
        )
    weights = _read(fitted, contrasts)[1]
    estimates, roots = _combine(fitted, weights, is_joint=True)
    df = int(np.linalg.matrix_rank(weights / np.linalg.norm(weights, axis=1, keepdims=True)))
    errors = np.maximum(np.linalg.norm(roots, axis=1), np.finfo(float).tiny)
    axes, sizes, _ = np.linalg.svd(roots / errors[:, None], full_matrices=False)
    # The root of a singular robust covariance is off by the root of the rounding error.
    if sizes[df - 1] <= (1e-12 if fitted.facts.covariance == "model" else 1e-6) * sizes[0]:
        raise UnavailableError(
            f"The covariance of these {df} contrasts is singular, as it is when there are too few "
            "clusters. Test fewer at once."
        )
    statistic = float(np.square((estimates / errors) @ axes[:, :df] / sizes[:df]).sum())
    return pd.Series({"df": df, "chi2": statistic, "p": chdtrc(df, statistic)})


def _combine(fitted: Fitted, weights: Floats, is_joint: bool) -> tuple[Floats, Floats]:
    """Return the value of each contrast, and a root of their covariance."""
    refuse(why_no_intervals(fitted))
    used = np.flatnonzero(weights.any(axis=0))
    places, weights = fitted.shown[used], weights[:, used]
    if not (is_finite := fitted.is_finite[places]).all():
        raise UnavailableError(
            f"The coefficient of {preview(fitted.shown_index()[used[~is_finite]])} is aliased or "
            "infinite, so it has no Wald interval or test. For an infinite one, use `anova` or "
            "conf_int(method='profile')."
        )
    if fitted.predictor.outcome.family == "one-vs-rest":
        classes = places // fitted.predictor.coef.shape[1]
        if any(
            np.ptp(classes[row != 0]) for row in ([weights.any(axis=0)] if is_joint else weights)
        ):
            raise UnavailableError(
                "The classes of a one-vs-rest model are fitted separately, so their coefficients "
                "cannot be combined. Keep to one class, or refit with family='multinomial'."
            )
    return weights @ fitted.estimates[places], weights @ covariance_root(fitted)[places]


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


def _label(mapping: Mapping[Any, float]) -> str:
    parts = []
    for key, weight in mapping.items():
        name = ": ".join(map(str, key)) if isinstance(key, tuple) else key
        size = "" if abs(weight) == 1 else f"{float(abs(weight)):g} * "
        parts.append(f"{'-' if weight < 0 else '+'} {size}{name}")
    return " ".join(parts).removeprefix("+ ")
