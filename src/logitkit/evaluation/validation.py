"""Estimate how a model will do on new rows, by repeating its whole fit on resamples."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats, Mask
from logitkit.errors import (
    ConvergenceWarning,
    DataError,
    SeparationWarning,
    require_count,
    require_one_of,
)
from logitkit.evaluation.by_group import HeldOutGroups
from logitkit.evaluation.calibration_line import SMALLEST_PROBABILITY
from logitkit.evaluation.encoded_rows import EncodedRows
from logitkit.evaluation.losses import of_own_class
from logitkit.evaluation.measures import SHARES, measures
from logitkit.evaluation.metrics import Evaluation, workings
from logitkit.evaluation.rebinning import edited_variables, refuse_resampling
from logitkit.evaluation.resampling import bootstrap_samples, make_folds
from logitkit.evaluation.rows import Request, own_rows, training_rows, with_clusters
from logitkit.evaluation.scored import Scored, Truth, truth_of
from logitkit.evaluation.smoothing import Smoother
from logitkit.fitted.assemble import fit_data
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.predictor import Predictor
from logitkit.fitted.reimputation import Reimputation, before_imputation
from logitkit.inference.fingerprint import fingerprint
from logitkit.inference.sampling.plan import sampling_of
from logitkit.problem.data import Data
from logitkit.problem.observations import Observations
from logitkit.progress import progress_line
from logitkit.text import advised, plural, preview
from logitkit.threads import parallel

# The bootstrap draws this many samples by default.
SAMPLES = 200
# Cross-validation has this many folds by default.
FOLDS = 10
# Where cross-validation replaces the bootstrap, it is repeated this many times, which makes its
# result about as steady as the bootstrap's.
REPEATS = 5
# With fewer events than this for each coefficient, a refit may memorise its rows, and so the
# bootstrap is replaced by cross-validation.
EVENTS_PER_COEFFICIENT = 5
# Bootstrap samples of fewer clusters than this are too erratic to correct a measure by.
FEWEST_UNITS = 10
# The bootstrap is given up if it would underestimate the optimism of the AUC by more than this.
MISSED_OPTIMISM = 0.005
# Whether to give up the bootstrap is decided after this many samples.
PILOT_SAMPLES = 20
# A probability of 0 enters the log-loss as `SMALLEST_PROBABILITY`, which is arbitrary. The log-loss
# is withheld if rows with such a probability account for more than this share of the loss.
MOST_ARBITRARY = 0.01
# The note that explains a withheld log-loss.
NO_LOG_LOSS = advised(
    "No validated log-loss is given, since separated refits gave some rows' classes a "
    "probability of 0, which makes it infinite.",
    "Use the Brier score, or fit with a penalty such as Firth's.",
)
# How test rows are read: a level that a resample lacked counts as the baseline level.
AS_FITTED = Request(unseen="baseline")
# The note on a model that was fitted by multiple imputation.
REIMPUTED = (
    "Each resample was imputed anew. The gaps of the rows that tested it were filled from their "
    "other predictors alone, as a new row's must be, and their probabilities were averaged."
)


@dataclass(frozen=True)
class Details:
    """The internal side of a `Validation`."""

    # The histogram of the training rows' probabilities; see `Workings.histogram`.
    histogram: pd.DataFrame | None
    # The random effects' groupings whose groups were resampled whole, and scored as new.
    new_groups: tuple[str, ...]
    model: str  # the `fingerprint` of the fit that was validated
    has_edits: bool = False  # whether the resamples kept bins that were edited by hand
    repeats: int = 1  # how many times the rows were divided into folds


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
    undefined: dict[str, int]
    """By measure, how many bootstrap samples left it undefined, and so are not in its mean."""
    calibration: pd.DataFrame = field(repr=False)
    """The `apparent` and `validated` calibration curves at each `predicted` probability.

    `lower` and `upper` are the apparent curve's 95% band, moved by the same correction.
    """
    threshold: float | None
    """The probability from which the event was predicted; None if no threshold decides."""
    notes: tuple[str, ...]
    """Why this method was chosen, and what each resample repeated."""
    _details: Details = field(repr=False)

    def belongs_to(self, fitted: Fitted) -> bool:
        """Whether this validates `fitted`, which may have been saved or given a new threshold."""
        return self._details.model == fingerprint(fitted)


def details(validation: Validation) -> Details:
    """For the code that prints or plots validations. Users are not shown them."""
    return validation._details


def validate(
    fitted: Fitted,
    method: str | None,
    resamples: int | None,
    groups: Any,
    seed: int,
    progress: bool,
) -> Validation:
    """See `Model.validate`. What goes wrong in a refit is counted, and gives no warning."""
    check_resampling(method, resamples, seed)
    if method is None:
        refuse_resampling(
            fitted,
            "Evaluate it on rows that played no part in the edit, or validate the model as it was "
            "before. In Python, validate('cv') takes the edited bins as given.",
        )
    threads = fitted.require_options("`validate`").threads if fitted.has_rows else None
    with parallel(threads), progress_line(progress, "Validating") as report:
        refits = _Refits(fitted, groups, seed, report)
        if method == "cv":
            return refits.cross_validate(resamples or FOLDS, 1, [])
        reason = None if method else refits.why_not_bootstrap()
        if reason is None:
            if found := refits.bootstrap(resamples or SAMPLES, may_give_up=method is None):
                return found
            reason = "much of its apparent performance is overfitting"
        folds, repeats = repeated_folds(resamples, refits.units, refits.is_costly)
        note = f"The bootstrap would flatter this model, since {reason}, so it was cross-validated"
        note += f" in {folds} folds, {repeats:,} times over." if repeats > 1 else "."
        return refits.cross_validate(folds, repeats, [note])


def check_resampling(method: str | None, resamples: int | None, seed: int) -> None:
    if method is not None:
        require_one_of("method", method, ("bootstrap", "cv"))
    if resamples is not None:
        require_count("resamples", resamples, 2)
    require_count("seed", seed, 0)


def rows_to_resample(fitted: Fitted, groups: Any) -> Observations:
    """The training rows. Any `groups` become their clusters, so that they stay together."""
    rows = training_rows(fitted, "`validate`", "Fit the model again, to data in memory.")
    if groups is None:
        return rows
    is_own = isinstance(groups, str) and groups == fitted.facts.columns.get("cluster")
    if fitted.facts.correlation and not is_own:
        raise DataError("A GEE is validated by its own clusters. Leave out `groups`.")
    return with_clusters(fitted, rows, "groups", groups)


def repeated_folds(resamples: int | None, units: int, is_costly: bool) -> tuple[int, int]:
    """How many folds to make of `units` rows or clusters, and how many times over."""
    fits = resamples or (FOLDS if is_costly else REPEATS * FOLDS)
    folds = max(min(FOLDS, fits, units), 2)
    # With one unit in each fold, every repeat would have the same folds.
    return folds, fits // folds if folds < units else 1


class _Refits:
    """Repeats all that a model learned on resamples of its rows, and scores the results."""

    def __init__(
        self, fitted: Fitted, groups: Any, seed: int, report: Callable[[str], None] | None
    ) -> None:
        self._is_gee = fitted.facts.correlation is not None
        self._new, rows = HeldOutGroups.of(fitted, rows_to_resample(fitted, groups))
        self._fitted, self._seed, self._report = fitted, seed, report
        self._model = model = self._new.as_new(fitted.predictor, fitted.predictor)
        self._own = Evaluation(model, own_rows(model, rows, AS_FITTED).over_tables(fitted))
        options = fitted.require_options("`validate`")
        self._options = replace(options, family=fitted.family.name, progress=False, is_refit=True)
        self._gaps: Reimputation | None = None
        if fitted.imputations:
            rows, self._gaps = before_imputation(fitted, rows.cluster)
        self._encoded = EncodedRows.of(fitted, rows, self._options)
        self._rows = self._encoded.matrix if self._encoded else rows
        if self._encoded:
            self._options = replace(self._options, intercept=self._encoded.intercept)
        self._warned, self._failed = Counter[type[Warning]](), Counter[str]()
        # For each test, the share of its individuals whose class was given a probability of 0.
        self._impossible: list[float] = []

    @property
    def is_costly(self) -> bool:
        """Whether each resample takes many fits."""
        return bool(self._gaps or self._fitted.relearn)

    @property
    def units(self) -> int:
        """How many things there are to hold out."""
        rows = self._rows
        # If the weights are counts, this is the mean number of individuals in a row.
        each = max(self._fitted.facts.sum_weights / rows.rows, 1.0)
        return round(sampling_of(rows).count_units(np.full(rows.rows, each)))

    def why_not_bootstrap(self) -> str | None:
        """The bootstrap tests a refit partly on its own rows, which a flexible model remembers.

        For example, it gives a ridge model of 200 columns of noise an AUC of 0.89.
        """
        fitted, predictor = self._fitted, self._fitted.predictor
        if self._gaps:
            return "its gaps were filled with the help of the outcome"
        if fitted.relearn:
            return "its penalty or its terms were chosen from these rows"
        if predictor.learned_bins:
            return "its bins were learned from the outcome"
        columns = predictor.coef.shape[1] - predictor.intercept
        truth = truth_of(self._rows, fitted.family)
        # Sampling weights do not count individuals, so with such weights the rows are counted.
        counts = fitted.facts.class_counts or np.bincount(truth.classes).tolist()
        # An ordinal model has one equation for all its classes, so every class but the commonest
        # counts as events.
        events = sum(counts) - max(counts) if fitted.family.is_ordered else min(counts)
        if events < EVENTS_PER_COEFFICIENT * columns:
            return f"it has {plural(columns, 'coefficient')} for {events:,.0f} of the rarest class"
        if self.units <= columns or self.units < FEWEST_UNITS:
            return f"it has {plural(columns, 'coefficient')} for {plural(self.units, 'cluster')}"
        return None

    def bootstrap(self, count: int, may_give_up: bool) -> Validation | None:
        """With `may_give_up`, return None if the first samples show that it cannot be trusted."""
        rows, model, curve = self._rows, self._model, self._own.calibration_curve
        samples = bootstrap_samples(rows, self._fitted.family, count, self._seed, self._is_gee)
        pairs = ((self._new.told_apart(sample), rows) for sample in samples)
        gaps, curve_gaps, points = [], [], _Points.of(curve, self._own)
        for train, predictor, on_test in self._fits(pairs, count):
            on_train = own_rows(predictor, train, AS_FITTED)
            better, worse = Evaluation(model, on_train), Evaluation(model, on_test)
            tested = measures(worse)
            gaps.append({name: one - tested[name] for name, one in measures(better).items()})
            curve_gaps.append(points.curve(better) - points.curve(worse))
            if may_give_up and len(gaps) == PILOT_SAMPLES and self._falls_short(gaps):
                return None
        if may_give_up and len(gaps) < PILOT_SAMPLES and self._falls_short(gaps):
            return None
        table, curve_gap = pd.DataFrame(gaps), pd.DataFrame(curve_gaps).mean().to_numpy()
        undefined = {str(name): int(n) for name, n in table.isna().sum().items() if n}
        return self._result("bootstrap", count, table.mean(), curve_gap, undefined, [])

    def _falls_short(self, gaps: list[dict[str, float]]) -> bool:
        """Whether the bootstrap misses much of the AUC's optimism, judging by what it finds.

        A refit has the noise of the rows and as much again of the resampling. For normal
        predictors, that hides about ``optimism**2 / (2 * (auc - 0.5))``. Of a model of noise, the
        bootstrap so finds only 0.7 of the optimism.
        """
        optimism = max(float(pd.DataFrame(gaps)["auc"].mean()), 0.0)
        return optimism**2 > 2 * MISSED_OPTIMISM * max(self._own.auc - 0.5, optimism)

    def cross_validate(self, folds: int, repeats: int, notes: list[str]) -> Validation:
        family, seeds = self._fitted.family, range(self._seed, self._seed + repeats)
        pairs = (
            pair for seed in seeds for pair in make_folds(self._rows, family, folds, None, seed)[1]
        )
        held_out = [on_test for *_, on_test in self._fits(pairs, folds * repeats)]
        pooled, curve = Evaluation(self._model, _pooled(held_out)), self._own.calibration_curve
        optimism = _measures(self._own) - _measures(pooled)
        curve_gap = curve["observed"].to_numpy() - _Points.of(curve, self._own).curve(pooled)
        found = self._result("cv", folds * repeats, optimism, curve_gap, {}, notes)
        return replace(found, _details=replace(details(found), repeats=repeats))

    def _fits(
        self, pairs: Iterable[tuple[Observations, Observations]], total: int
    ) -> Iterator[tuple[Observations, Predictor, Scored]]:
        """Fit the first of each pair. Yield its rows as fitted, the fit, and its test."""
        self._warned.clear()
        self._failed.clear()
        self._impossible = []
        has_any = False
        for count, (train, test) in enumerate(pairs, 1):
            if self._report:
                self._report(f"{count:,} of {total:,}")
            if not test.rows:
                continue
            if self._encoded and not self._encoded.has_every_level(train):
                train, test = map(self._encoded.as_table, (train, test))
            try:
                refit = self._refit(train)
            except DataError as error:
                self._failed[error.args[0]] += 1
                continue
            self._warned.update({kind for kind, _ in refit.notices})
            predictor, has_any = self._new.as_new(refit.predictor, self._model), True
            as_fitted = refit.imputations.stacked() if refit.imputations else train
            on_test = self._score(predictor, test)
            self._impossible.append(_impossible_share(on_test))
            yield as_fitted, predictor, on_test
        if not has_any:
            raise DataError(f"No resample could be fitted. {self._failed.most_common(1)[0][0]}")

    def _refit(self, rows: Observations) -> Fitted:
        family, relearn = self._fitted.family, self._fitted.relearn
        counts = np.bincount(truth_of(rows, family).classes, minlength=len(family.classes))
        if absent := [family.classes[k] for k in np.flatnonzero(counts == 0)]:
            raise DataError(f"There was no row of {preview(absent)} to fit to.")
        if relearn:
            return relearn(self._with_copies_together(rows), self._options)
        if self._gaps:
            return self._gaps.fit(rows, self._options)
        return fit_data(Data.of(rows, self._options))

    def _with_copies_together(self, sample: Observations) -> Observations:
        """Tuning has folds of its own, and a bootstrap's copies of a row must not straddle them."""
        whole, places = self._rows, sample.positions
        assert places is not None
        if whole.positions is not None:
            places = np.searchsorted(whole.positions, places)
        if whole.cluster is not None:
            return replace(sample, cluster=whole.cluster[places])
        has_copies = sample.trials is None and len(np.unique(places)) < sample.rows
        return replace(sample, cluster=places) if has_copies else sample

    def _score(self, predictor: Predictor, test: Observations) -> Scored:
        if self._gaps is None:
            return own_rows(predictor, test, AS_FITTED)
        each = [own_rows(predictor, table, AS_FITTED) for table in self._gaps.as_new_rows(test)]
        # Two imputed values may together leave a term undefined, so that a row of that table has no
        # score. Such tables are left out of the average.
        each = [one for one in each if one.nobs == test.rows] or each[:1]
        return replace(each[0], probabilities=np.mean([one.probabilities for one in each], axis=0))

    def _result(
        self,
        method: str,
        resamples: int,
        optimism: "pd.Series[float]",
        curve_gap: Floats,
        undefined: dict[str, int],
        notes: list[str],
    ) -> Validation:
        own, apparent, curve = self._own, _measures(self._own), self._own.calibration_curve
        moved = curve[["observed", "lower", "upper"]].sub(curve_gap, axis=0).clip(0, 1)
        curve = curve.drop(columns=["lower", "upper"]).rename(columns={"observed": "apparent"})
        arbitrary = -math.log(SMALLEST_PROBABILITY) * np.mean(self._impossible)
        if arbitrary > MOST_ARBITRARY * apparent["log_loss"]:
            optimism, notes = optimism.mask(optimism.index == "log_loss"), [*notes, NO_LOG_LOSS]
        if edited := edited_variables(self._fitted):
            notes = [
                *notes,
                f"Every resample kept the edited bins of {preview(edited)}. If those were chosen "
                "with these rows' outcomes in view, the validated scores are still optimistic.",
            ]
        # A correction can overshoot, but a share cannot leave the range from 0 to 1.
        shares = apparent.index.isin(SHARES)
        optimism = optimism.mask(shares, optimism.clip(apparent - 1, apparent))
        scores = {"apparent": apparent, "optimism": optimism, "validated": apparent - optimism}
        return Validation(
            method,
            pd.DataFrame(scores),
            resamples,
            separated=self._warned[SeparationWarning],
            unconverged=self._warned[ConvergenceWarning],
            failed=dict(self._failed),
            undefined=undefined,
            calibration=curve.join(moved.rename(columns={"observed": "validated"})),
            threshold=own.threshold,
            notes=(*notes, REIMPUTED) if self._gaps else tuple(notes),
            _details=Details(
                workings(own).histogram,
                tuple(one.name for one in self._new.groupings),
                fingerprint(self._fitted),
                has_edits=bool(edited),
            ),
        )


def _impossible_share(rows: Scored) -> float:
    if not rows.is_separated:
        return 0.0
    own = of_own_class(rows.truth.classes, rows.probabilities)
    return float(np.average(own == 0, weights=rows.truth.weights))


def _measures(evaluation: Evaluation) -> "pd.Series[float]":
    return pd.Series(measures(evaluation))


@dataclass(frozen=True)
class _Points:
    """Where a calibration curve is drawn, so that others can be compared with it there."""

    predicted: Floats
    of_class: dict[int, Mask]  # for each class's number, which points belong to that class

    @classmethod
    def of(cls, curve: pd.DataFrame, evaluation: Evaluation) -> "_Points":
        of_class = {
            place: (curve["class"] == label).to_numpy()
            if "class" in curve
            else np.ones(len(curve), bool)
            for place, label in enumerate(evaluation.classes)
        }
        return cls(curve["predicted"].to_numpy(), of_class)

    def curve(self, evaluation: Evaluation) -> Floats:
        values = np.empty(len(self.predicted))
        for place, ranking in workings(evaluation).rankings.items():
            own = self.of_class[place]
            values[own] = Smoother(ranking).at(self.predicted[own])
        return values


def _pooled(folds: list[Scored]) -> Scored:
    """Put all held-out predictions together, since one fold may have too few events."""
    classes = np.concatenate([fold.truth.classes for fold in folds])
    weights = np.concatenate([fold.truth.weights for fold in folds])
    probabilities = np.concatenate([fold.probabilities for fold in folds])
    truth = Truth(np.arange(len(classes)), classes, weights)
    is_separated = any(fold.is_separated for fold in folds)
    return Scored(truth, probabilities, is_separated, len(classes), in_sample=False)
