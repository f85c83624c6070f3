"""Estimate how a model will do on new rows, by repeating its whole fit on resamples."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.errors import (
    ConvergenceWarning,
    DataError,
    SeparationWarning,
    require_count,
    require_one_of,
)
from logitkit.evaluation.by_group import HeldOutGroups
from logitkit.evaluation.measures import measures
from logitkit.evaluation.metrics import Evaluation
from logitkit.evaluation.resampling import bootstrap_samples, make_folds
from logitkit.evaluation.rows import Request, own_rows, training_rows, with_clusters
from logitkit.evaluation.scored import Scored, Truth, truth_of
from logitkit.evaluation.smoothing import Smoother
from logitkit.families.family import Family
from logitkit.fitted.assemble import fit_data
from logitkit.fitted.fitted import Fitted
from logitkit.problem.data import Data
from logitkit.problem.observations import Observations
from logitkit.problem.options import Options
from logitkit.progress import progress_line
from logitkit.text import preview
from logitkit.threads import parallel


@dataclass(frozen=True)
class Validation:
    """The result of `Model.validate`."""

    method: str
    scores: pd.DataFrame
    """By measure: `apparent` on the training rows, less `optimism`, is `validated`."""
    resamples: int
    """How many bootstrap samples or folds there were."""
    separated: int
    """How many had separated classes. Their limiting predictions are included in the scores.

    The calibration slope alone leaves out the rows that such a fit is certain about.
    """
    unconverged: int
    """How many fits stopped short of the optimum. They are included too."""
    failed: dict[str, int]
    """How many could not be fitted and are left out, by reason."""
    undefined: dict[str, int] = field(default_factory=dict, repr=False)  # older pickles lack it
    """By measure, how many bootstrap samples left it undefined, and so are not in its mean."""
    calibration: pd.DataFrame | None = field(default=None, repr=False)
    """The `apparent` and `validated` calibration curves at each `predicted` probability.

    `lower` and `upper` are the apparent curve's 95% band, moved by the same correction.
    """
    # For two classes, the `events` and `others` with a probability from `lower` to `upper`.
    _histogram: pd.DataFrame | None = field(default=None, repr=False)
    # For a pooled model, how many completed tables shared the samples, or were each folded.
    _imputations: int = field(default=0, repr=False)
    # The random effects' groupings whose groups were resampled whole, and scored as new.
    _new_groups: tuple[str, ...] = field(default=(), repr=False)


def validate(
    fitted: Fitted, method: str, resamples: int | None, groups: Any, seed: int, progress: bool
) -> Validation:
    """See `Model.validate`. What goes wrong in a refit is counted, and gives no warning."""
    require_one_of("method", method, ("bootstrap", "cv"))
    if resamples is None:
        resamples = 200 if method == "bootstrap" else 10
    require_count("resamples", resamples, 2)
    require_count("seed", seed, 0)
    rows = training_rows(fitted, "`validate`", "Fit the model again, to data in memory.")
    is_gee = fitted.facts.correlation is not None
    is_own = isinstance(groups, str) and groups == fitted.facts.columns.get("cluster")
    if is_gee and groups is not None and not is_own:
        raise DataError("A GEE is validated by its own clusters. Leave out `groups`.")
    if groups is not None:  # like clusters, these name rows that stay together
        rows = with_clusters(fitted, rows, "groups", groups)
    new, rows = HeldOutGroups.of(fitted, rows)
    model = new.as_new(fitted.predictor, fitted.predictor)
    family, request = fitted.family, Request(unseen="baseline")
    options = fitted.require_options("`validate`")
    options = replace(options, family=family.name, progress=False, is_refit=True)
    tables = _tables(fitted, rows, resamples)
    pairs: Iterator[tuple[Observations, Observations]]  # to fit to, and to test on
    if method == "bootstrap":
        total, counts_of = resamples, np.bincount(np.arange(resamples) % len(tables)).tolist()
        pairs = (
            (new.told_apart(sample), table)
            for k, (table, count) in enumerate(zip(tables, counts_of, strict=True))
            for sample in bootstrap_samples(table, family, count, seed + k, is_gee)
        )
    else:
        total = resamples * len(tables)
        pairs = (
            pair for one in tables for pair in make_folds(one, family, resamples, None, seed)[1]
        )

    gaps, held_out, warned, failed = [], [], Counter[type[Warning]](), Counter[str]()
    with parallel(options.threads), progress_line(progress, "Validating") as report:
        own = Evaluation(model, own_rows(model, rows, request).over_tables(fitted))
        curve, curve_gaps = own.calibration_curve, []
        for count, (train, test) in enumerate(pairs, 1):
            if report:
                report(f"{count:,} of {total:,}")
            if not test.rows:
                continue
            try:
                refit = _refit(train, family, options)
            except DataError as error:
                failed[str(error)] += 1
                continue
            warned.update({kind for kind, _ in refit.notices})
            predictor = new.as_new(refit.predictor, model)
            on_test = own_rows(predictor, test, request)
            if method == "bootstrap":
                on_train = own_rows(predictor, train, request)
                better, worse = Evaluation(model, on_train), Evaluation(model, on_test)
                gaps.append(_measures(better) - _measures(worse))
                curve_gaps.append(_curve_like(curve, better) - _curve_like(curve, worse))
            else:
                held_out.append(on_test)
        if not (gaps or held_out):
            raise DataError(f"No resample could be fitted. {failed.most_common(1)[0][0]}")
        apparent, table = _measures(own), pd.DataFrame(gaps)
        if gaps:
            optimism, curve_gap = table.mean(), pd.DataFrame(curve_gaps).mean().to_numpy()
        else:
            pooled = Evaluation(model, _pooled(held_out))
            optimism = apparent - _measures(pooled)
            curve_gap = curve["observed"].to_numpy() - _curve_like(curve, pooled)
    moved = curve[["observed", "lower", "upper"]].sub(curve_gap, axis=0).clip(0, 1)
    curve = curve.drop(columns=["lower", "upper"]).rename(columns={"observed": "apparent"})
    curves = curve.join(moved.rename(columns={"observed": "validated"})), own._histogram
    scores = {"apparent": apparent, "optimism": optimism, "validated": apparent - optimism}
    undefined = {str(name): int(n) for name, n in table.isna().sum().items() if n}
    counts = resamples, warned[SeparationWarning], warned[ConvergenceWarning]
    found = Validation(method, pd.DataFrame(scores), *counts, dict(failed), undefined, *curves)
    names = tuple(one.name for one in new.groupings)
    return replace(found, _new_groups=names, _imputations=len(tables) if fitted.imputations else 0)


def _tables(fitted: Fitted, rows: Observations, most: int) -> list[Observations]:
    """The rows or, for a pooled model, up to `most` of the completed tables that they stack."""
    if fitted.imputations is None:
        return [rows]
    cluster = None if rows.cluster is None else rows.cluster[: rows.rows // fitted.imputations.m]
    tables = islice(fitted.imputations.tables(), most)
    return [replace(table, cluster=cluster, positions=None) for table in tables]


def _refit(rows: Observations, family: Family, options: Options) -> Fitted:
    counts = np.bincount(truth_of(rows, family).classes, minlength=len(family.classes))
    if absent := [family.classes[k] for k in np.flatnonzero(counts == 0)]:
        raise DataError(f"There was no row of {preview(absent)} to fit to.")
    return fit_data(Data.of(rows, options))


def _measures(evaluation: Evaluation) -> "pd.Series[float]":
    return pd.Series(measures(evaluation))


def _curve_like(curve: pd.DataFrame, evaluation: Evaluation) -> Floats:
    """The calibration curve of `evaluation`, at the classes and probabilities of `curve`."""
    points, values = curve["predicted"].to_numpy(), np.empty(len(curve))
    for place, ranking in evaluation._rankings.items():
        own = curve["class"] == evaluation.classes[place] if "class" in curve else slice(None)
        values[own] = Smoother(ranking).at(points[own])
    return values


def _pooled(folds: list[Scored]) -> Scored:
    """Put all held-out predictions together, since one fold may have too few events."""
    classes = np.concatenate([fold.truth.classes for fold in folds])
    weights = np.concatenate([fold.truth.weights for fold in folds])
    probabilities = np.concatenate([fold.probabilities for fold in folds])
    truth = Truth(np.arange(len(classes)), classes, weights)
    is_separated = any(fold.is_separated for fold in folds)
    return Scored(truth, probabilities, is_separated, len(classes), in_sample=False)
