"""Choose a penalty's strength by how well it predicts rows that it was not fitted to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.choices import Factors
from logitkit.display.tuning_plots import draw_cross_validation
from logitkit.errors import DataError, DataWarning, Notice, emit_warnings, require_one_of
from logitkit.evaluation.losses import accuracy, auc, brier, log_loss
from logitkit.evaluation.resampling import make_folds
from logitkit.evaluation.sampling import Fold
from logitkit.evaluation.scored import truth_of
from logitkit.families.family import Family
from logitkit.model import Model
from logitkit.problem.cautions import LARGE_MEAN_WEIGHT, MANY_ROWS
from logitkit.problem.data import Data
from logitkit.problem.inputs import is_table
from logitkit.problem.labels import find_label
from logitkit.problem.observations import column_request, gather, split_arguments
from logitkit.problem.options import Options
from logitkit.problem.problem import build_problem
from logitkit.problem.survey import survey_weights
from logitkit.progress import progress_line
from logitkit.tables.deferred import require_in_memory
from logitkit.tables.read import as_frame
from logitkit.text import option, plural
from logitkit.threads import in_order, parallel
from logitkit.tuning.path import Path, fit_alphas, path_options

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Each metric, and its sign as a loss.
METRICS = {
    "log_loss": (log_loss, 1),
    "brier": (brier, 1),
    "accuracy": (accuracy, -1),
    "auc": (auc, -1),
}
# While its smallest alpha is the best, the default grid grows by so many, up to so many times.
EXTRA_ALPHAS, EXTENSIONS = 25, 6
# It stops once that many alphas changed the score by less than this.
NEGLIGIBLE_GAIN = 1e-5
# Folds with so many numbers in all run at once. With fewer, threads would mostly wait for the GIL.
CONCURRENT_ENTRIES = range(2_500_000, 20_000_000)


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """The result of `cross_validate`."""

    metric: str
    scores: pd.DataFrame
    """By alpha: the metric's `mean` over the folds, its `se`, and the `nonzero` coefficients."""
    alpha_min: float
    """The strength with the best mean score."""
    alpha_1se: float
    """The largest strength whose score is within one standard error of that."""
    alpha: float
    """Whichever of the two was asked for."""
    model: Model
    """The fit to all rows at `alpha`."""
    path: Path
    """The fits to all rows at every strength."""

    @property
    def alphas(self) -> Floats:
        return self.path.alphas

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the score against alpha, marking `alpha_min` and `alpha_1se`."""
        return draw_cross_validation(self.scores, self.metric, self.alpha_min, self.alpha_1se, ax)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            is_models = hasattr(Model, name) and not name.startswith("_")
            hint = f" The chosen model has: use .model.{name}." * is_models
            raise AttributeError(f"A cross-validation has no {name!r}.{hint}")

    def __repr__(self) -> str:
        lines = [f"Cross-validated {self.metric}, over {plural(len(self.alphas), 'alpha')}"]
        for name, alpha in (("best", self.alpha_min), ("one standard error", self.alpha_1se)):
            mean, error, nonzero = self.scores.iloc[list(self.alphas).index(alpha)]
            chosen = "  (chosen)" if alpha == self.alpha else ""
            lines.append(
                f"  {name:<19} alpha {alpha:<10.4g} {mean:.4f} ± {error:.4f}, "
                f"{nonzero:.0f} non-zero{chosen}"
            )
        if self.scores["se"].isna().all():
            lines.append("  Only one fold was scored, so there is no standard error.")
        if self.alpha_min == self.alphas.min():
            lines.append(
                "  The best alpha is the smallest that was tried; smaller `alphas` may do better."
            )
        return "\n".join(lines)


def cross_validate(
    formula: Any,
    data: Any = None,
    *,
    l1_ratio: float = 1.0,
    alphas: Sequence[float] | int | None = None,
    standardize: bool = True,
    factors: Factors = None,
    grouped: bool = False,
    folds: Any = 5,
    groups: Any = None,
    metric: str = "log_loss",
    choose: str = "min",
    seed: int = 0,
    **options: Any,
) -> CrossValidation:
    """Cross-validate a `fit_path`, and refit at the best strength.

    Each fold learns its own standardising, imputation, spline knots and levels. A level that a
    fold never saw is scored as the baseline level. Unless `alphas` is given, the grid is extended
    to weaker penalties for as long as its weakest is the best.

    Args:
        folds: How many, stratified by class; or a label per row (an array or a column name);
            or pairs of training and test positions. Given a number, the individuals that
            whole-number `weights` or `trials` count are shared out, as repeated rows would be.
        groups: A label per row, or a column name. Rows with one label share a fold.
        metric: ``"log_loss"``, ``"brier"``, ``"accuracy"`` or ``"auc"``.
        choose: ``"min"`` for the best score, or ``"1se"`` for the simplest model that is within
            one standard error of it.
        seed: For sharing out the rows.
    """
    require_in_memory("Cross-validation", formula, data)
    if "cv" in options:
        raise DataError("There is no option `cv`. Pass `folds`.")
    require_one_of("metric", metric, list(METRICS))
    require_one_of("choose", choose, ("min", "1se"))
    settings = path_options(l1_ratio, standardize, factors, grouped, options)
    if settings.strata is not None:
        raise DataError(
            "A conditional model predicts no probabilities, so it cannot be cross-validated."
        )
    labelling = tuple(name for name in (folds, groups) if isinstance(name, str))
    settings = replace(settings, reserved=labelling)
    if labelling and is_table(data if isinstance(formula, str) else formula):
        # The table is read once, so that the labels and the fit have the same rows.
        parsed, table, label = split_arguments(formula, data)
        frame = as_frame(table, column_request(parsed, label, settings))
        formula, data = (formula, frame) if parsed else (frame, data)
        folds, groups = (
            frame[given] if isinstance(given, str) else given for given in (folds, groups)
        )

    with parallel(settings.threads), progress_line(settings.progress, "Cross-validating") as report:
        settings = replace(settings, progress=False)
        observations = gather(formula, data, settings)
        problem = build_problem(Data.of(observations, settings))
        if isinstance(folds, Iterator):  # it is needed again if the grid is extended
            folds = list(folds)
        path, grid = Path(np.empty(0), []), cast(Any, alphas)
        notices: list[Notice] = []
        blocks: list[Floats] = []
        found: list[list[Notice]] = []
        while True:
            count, parts = make_folds(observations, problem.family, folds, groups, seed)
            if report:
                report("fitting all rows")
            more, warned = fit_alphas(problem, grid)
            score = partial(_score_fold, settings, problem.family, more.alphas, metric)
            # Coordinate descent uses one thread, so folds run side by side if memory allows.
            at_once = int(count * problem.source.entries) in CONCURRENT_ENTRIES
            results = []
            for one in in_order(score, list(parts)) if at_once else map(score, parts):
                results.append(one)
                if report:
                    report(f"fold {len(results)} of {count}")
            scores, weights, left_out, failures = zip(*results, strict=True)
            blocks.append(np.array(scores))
            found = [[*a, *b] for a, b in zip_longest(found, failures, fillvalue=())]
            notices += [notice for notice in warned if notice[0] not in dict(notices)]
            path = Path(np.append(path.alphas, more.alphas), path._fits + more._fits)
            result = _choose(path, np.hstack(blocks), np.array(weights), metric, choose)
            if alphas is not None or len(blocks) > EXTENSIONS or not _is_still_improving(result):
                break
            ratio = path.alphas[1] / path.alphas[0]
            grid = path.alphas[-1] * ratio ** np.arange(1, EXTRA_ALPHAS + 1)
    # Doubts about the data are raised by the fit to all rows; a fold adds only its own failures.
    given = {DataWarning, *dict(notices)}
    for kind, text in dict(notice for fold in found for notice in fold).items():
        if kind not in given:
            share = f"{sum(kind in dict(fold) for fold in found):,} of {plural(count, 'fold')}"
            notices.append((kind, f"The scores include failed fits, in {share}. {text}"))
    is_shared_out = isinstance(folds, int | np.integer) and groups is settings.cluster is None
    is_survey = problem.sum_weights / LARGE_MEAN_WEIGHT >= problem.rows >= MANY_ROWS
    if is_shared_out and is_survey and not problem.summary.has_fractional_weights:
        message = (
            f"{option('weights')} are frequencies, so the copies of each row were shared among "
            "the folds. If they are sampling weights, that favours too weak a penalty: pass "
            f"them as {survey_weights()}."
        )
        notices.append((DataWarning, message))
    if sum(left_out):
        message = (
            f"The scores leave out {plural(sum(left_out), 'held-out row')}, for lack of their "
            "class (or of a second class) in a fold. Use fewer folds, or merge rare classes."
        )
        notices.append((DataWarning, message))
    emit_warnings(notices)
    return result


def _is_still_improving(result: CrossValidation) -> bool:
    last, earlier = result.scores["mean"].iloc[[-1, -EXTRA_ALPHAS]]
    return bool(result.alpha_min == result.alphas[-1] and abs(last - earlier) > NEGLIGIBLE_GAIN)


def _score_fold(
    options: Options, family: Family, alphas: Floats, metric: str, fold: Fold
) -> tuple[Floats, float, int, list[Notice]]:
    """Return the scores, their weight, how many rows could not be scored, and any warnings."""
    train, test = fold
    present = np.unique(truth_of(train, family).classes) if train.rows else np.empty(0, int)
    if len(present) < 2 or not test.rows:
        return np.zeros(len(alphas)), 0.0, test.rows, []
    labels, weights = [family.classes[index] for index in present], options.class_weight
    if isinstance(weights, Mapping):  # a fold may lack a class, and its weight would be refused
        places = {find_label("class_weight", one, family.classes): weights[one] for one in weights}
        weights = {family.classes[index]: places[index] for index in present if index in places}
    options = replace(
        options, family=family.name, order=labels, class_weight=weights, is_refit=True
    )
    if train.offset is not None and train.offset.ndim == 2 and test.offset is not None:
        train, test = (replace(part, offset=part.offset[:, present]) for part in (train, test))  # type: ignore[index]
    path, notices = fit_alphas(build_problem(Data.of(train, options)), alphas)
    predictors = [path[index]._fitted.predictor for index in range(len(path))]
    truth = truth_of(test, predictors[0].family)
    known = truth.classes >= 0
    if not known.any():
        return np.zeros(len(alphas)), 0.0, test.rows, notices

    # Stacking the coefficients of many alphas scores them with one encoding of the rows.
    scores: list[float] = []
    batch = max(
        1, 20_000_000 // (len(predictors[0].coef) * max(test.rows, predictors[0].coef.shape[1]))
    )
    for first in range(0, len(predictors), batch):
        some = predictors[first : first + batch]
        stacked = some[0].products(test.features, np.vstack([one.coef for one in some]), "baseline")
        for predictor, links in zip(some, np.hsplit(stacked, len(some)), strict=True):
            links = links if test.offset is None else links + test.offset.reshape(test.rows, -1)
            probabilities = predictor.probabilities(links, None)[truth.rows[known]]
            scores.append(
                METRICS[metric][0](truth.classes[known], probabilities, truth.weights[known])
            )
    if np.isnan(scores).any():
        return np.zeros(len(alphas)), 0.0, test.rows, notices
    return np.array(scores), float(truth.weights[known].sum()), int((~known).sum()), notices


def _choose(
    path: Path, scores: Floats, weights: Floats, metric: str, choose: str
) -> CrossValidation:
    usable = int(np.count_nonzero(weights))
    if not usable or (usable < 2 and choose == "1se"):
        raise DataError("Too few folds could be scored: each needs rows of at least two classes.")
    mean = np.average(scores, axis=0, weights=weights)
    error = np.sqrt(np.average((scores - mean) ** 2, axis=0, weights=weights) / max(usable - 1, 1))
    loss, alphas = METRICS[metric][1] * mean, path.alphas
    best = int(np.argmax(alphas * (loss == loss.min())))
    simplest = int(np.argmax(alphas * (loss <= loss[best] + error[best])))
    table = {"mean": mean, "se": error if usable > 1 else np.nan, "nonzero": path.nonzero}
    chosen = best if choose == "min" else simplest
    return CrossValidation(
        metric,
        pd.DataFrame(table, pd.Index(alphas, name="alpha")),
        float(alphas[best]),
        float(alphas[simplest]),
        float(alphas[chosen]),
        path[chosen],
        path,
    )
