"""Choose a penalty's strength by how well it predicts rows that it was not fitted to."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitkit.arrays import Floats
from logitkit.choices import Factors, MultipleImputation
from logitkit.display.tuning_plots import draw_cross_validation
from logitkit.errors import DataError, DataWarning, Notice, emit_warnings, require_one_of
from logitkit.evaluation.resampling import make_folds
from logitkit.fitted.fitted import Fitted
from logitkit.fitted.pooled import imputation_notices
from logitkit.fitted.reimputation import Reimputation, settled
from logitkit.fitted.stacked import Stack
from logitkit.imputation.tables import impute
from logitkit.inference.row_labels import kept_labels
from logitkit.inference.sampling.independent import Fold
from logitkit.inference.sampling.plan import for_resampling
from logitkit.model import Model
from logitkit.problem.data import Data
from logitkit.problem.inputs import is_table
from logitkit.problem.observations import Observations, column_request, gather, split_arguments
from logitkit.problem.options import Options
from logitkit.problem.problem import Problem, build_problem
from logitkit.problem.weights import which_kind
from logitkit.progress import progress_line
from logitkit.tables.deferred import require_in_memory
from logitkit.tables.read import as_frame
from logitkit.text import option, plural
from logitkit.threads import in_order, parallel
from logitkit.tuning.fold_scores import METRICS, FoldScorer, FoldScores
from logitkit.tuning.path import Path, fit_alphas, path_options

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# While its smallest alpha is the best, the default grid grows by this many alphas.
EXTRA_ALPHAS = 25
# The default grid is extended at most this many times.
EXTENSIONS = 6
# The grid is not extended again if the last extension changed the metric by less than this.
NEGLIGIBLE_GAIN = 1e-5
# Folds are fitted side by side only if their designs hold at least this many entries between them.
# With fewer, threads would mostly wait for the GIL.
FEWEST_CONCURRENT_ENTRIES = 2_500_000
# Each thread that fits a fold holds a copy of the rows, so folds are fitted side by side only if a
# design has at most this many entries.
MOST_COPIED_ENTRIES = 12_500_000
# Validation tunes again in each resample, with at most this many folds.
MOST_INNER_FOLDS = 10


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
            hint = f" The chosen model has: use .model.{name}." if is_models else ""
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
    by up to 150 weaker penalties, while its weakest is the best and the score still improves. Under
    multiple imputation, one model is fitted to all the completed tables, so that all keep the same
    terms.

    Args:
        folds: How many, stratified by class; or a label per row (an array or a column name);
            or pairs of training and test positions. Given a number, clusters, strata, a survey's
            units and rows of overdispersed counts stay whole, and the individuals that other
            `weights` or `trials` count are shared out, as repeated rows would be.
        groups: A label per row, or a column name. Rows with one label share a fold.
        metric: ``"log_loss"``, ``"brier"``, ``"accuracy"`` or ``"auc"``. Held-out rows count
            by any `class_weight`. A conditional model's log-loss is its conditional one.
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
    family = settings.declared_family
    if family and family.why_no_classifier and metric != "log_loss":
        raise DataError(
            f"{family.why_no_classifier} It is scored by the log-loss that its fit minimises, so "
            f"leave out {option('metric')}."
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
        rows = gather(formula, data, settings)
        if groups is not None and rows.cluster is None and isinstance(folds, int | np.integer):
            # The groups are stored as clusters, so that the chosen model's evaluation and
            # validation also keep each group together.
            rows, groups = replace(rows, cluster=kept_labels("`groups`", groups, rows)), None
        # An iterator of folds would be spent if the grid is extended.
        folds = list(folds) if isinstance(folds, Iterator) else folds
        tuning = _Tuning(alphas, folds, groups, metric, choose, seed, settings.imputation)
        result, notices = tuning.run(rows, settings, report)
    emit_warnings(notices)
    return result


@dataclass(frozen=True)
class _Tuning:
    """The arguments of `cross_validate` that say how a strength is chosen."""

    alphas: Any
    folds: Any
    groups: Any
    metric: str
    choose: str
    seed: int
    imputation: MultipleImputation | None

    def run(
        self, rows: Observations, options: Options, report: Callable[[str], None] | None = None
    ) -> tuple[CrossValidation, list[Notice]]:
        """Choose a strength, and give the chosen model the means to choose again."""
        if self.imputation:
            return self._run_imputed(rows, options, self.imputation, report)
        problem = build_problem(Data.of(rows, options))
        may_share_rows = isinstance(self.folds, int | np.integer) and rows.cluster is None
        if may_share_rows and problem.weight_kind == "unknown":
            raise DataError(f"The folds depend on what the weights are. {which_kind()}")
        result, notices, count = self._search(rows, options, problem, report)
        if may_share_rows:
            # Only a fit can show that counts are overdispersed. If they are, a row's counts must
            # not be split between folds, so the search is repeated with whole rows.
            whole = for_resampling(result.model._fitted, rows, "Cross-validation")
            if whole.cluster is not None:
                rows, count = whole, min(count, whole.rows)
                problem = build_problem(Data.of(rows, options))
                result, notices, _ = replace(self, folds=count)._search(
                    rows, options, problem, report
                )
        return self._repeatable(result, count), notices

    def _run_imputed(
        self,
        rows: Observations,
        options: Options,
        settings: MultipleImputation,
        report: Callable[[str], None] | None,
    ) -> tuple[CrossValidation, list[Notice]]:
        """Fit all the completed tables as one. Each fold imputes its own training rows anew."""
        completed = impute(Data.of(rows, options), settings)
        stack, options = Stack(completed), completed.options
        problem = stack.problem()
        numbered = replace(rows, positions=None)
        gaps = Reimputation(numbered, replace(options, is_refit=True), settled(completed))

        def complete(fold: Fold) -> Fold:
            train, test = (_renumbered(part, rows) for part in fold)
            return gaps.stacked(train, test) if train.rows and test.rows else fold

        is_filled = bool(completed.variables)
        result, notices, count = self._search(
            rows if is_filled else completed.rows,
            options,
            problem,
            report,
            complete if is_filled else None,
        )
        path = Path(result.alphas, [stack.as_pooled(one, rows.rows) for one in result.path._fits])
        model = path[int(np.argmax(result.alphas == result.alpha))]
        result = self._repeatable(replace(result, path=path, model=model), count)
        return result, [*imputation_notices(completed, settings), *notices]

    def _repeatable(self, result: CrossValidation, folds: int) -> CrossValidation:
        again = replace(self, folds=min(max(folds, 2), MOST_INNER_FOLDS), groups=None)
        return replace(result, model=result.model._with(relearn=again.chosen_fit))

    def chosen_fit(self, rows: Observations, options: Options) -> Fitted:
        return self.run(rows, options)[0].model._fitted

    def _search(
        self,
        rows: Observations,
        options: Options,
        problem: Problem,
        report: Callable[[str], None] | None,
        prepare: Callable[[Fold], Fold] | None = None,
    ) -> tuple[CrossValidation, list[Notice], int]:
        """Score the grid, extending it if need be. Also return how many folds there are.

        `prepare` changes each fold's rows before they are used.
        """
        path, grid = Path(np.empty(0), []), self.alphas
        notices: list[Notice] = []
        blocks: list[Floats] = []
        found: list[list[Notice]] = []
        while True:
            count, parts = make_folds(rows, problem.family, self.folds, self.groups, self.seed)
            parts = map(prepare, parts) if prepare else parts
            if report:
                report("fitting all rows")
            more, warned = fit_alphas(problem, grid)
            if len(path) and more._fits[0].predictor.names != path._fits[0].predictor.names:
                # Weaker penalties would need different bins to keep a monotone trend, so the grid
                # stops here.
                break
            scorer = FoldScorer.of(rows, options, problem.family, more.alphas, self.metric)
            results = []
            for one in _score_folds(scorer, parts, count, problem.source.entries):
                results.append(one)
                if report:
                    report(f"fold {len(results)} of {count}")
            scores, weights, left_out, failures = zip(*results, strict=True)
            blocks.append(np.array(scores))
            found = [[*a, *b] for a, b in zip_longest(found, failures, fillvalue=())]
            notices += [notice for notice in warned if notice[0] not in dict(notices)]
            path = Path(np.append(path.alphas, more.alphas), path._fits + more._fits)
            result = _choose(path, np.hstack(blocks), np.array(weights), self.metric, self.choose)
            is_final = self.alphas is not None or len(blocks) > EXTENSIONS
            if is_final or not _is_still_improving(result):
                break
            ratio = path.alphas[1] / path.alphas[0]
            grid = path.alphas[-1] * ratio ** np.arange(1, EXTRA_ALPHAS + 1)
        return result, notices + _fold_notices(notices, found, sum(left_out)), count


def _renumbered(part: Observations, whole: Observations) -> Observations:
    """Give some rows their places among the `whole`, in place of those in the user's table."""
    if whole.positions is None or part.positions is None:
        return part
    return replace(part, positions=np.searchsorted(whole.positions, part.positions))


def _score_folds(
    scorer: FoldScorer, folds: Iterator[Fold], count: int, entries: int
) -> Iterator[FoldScores]:
    """The work between a solver's passes uses one thread, so folds run side by side if they can."""
    if count * entries < FEWEST_CONCURRENT_ENTRIES or entries > MOST_COPIED_ENTRIES:
        return map(scorer.score, folds)
    numbered, lock = enumerate(folds), threading.Lock()

    def score_next(_: int) -> tuple[int, FoldScores]:
        with lock:  # a fold's rows are copied only when a thread is free to fit them
            place, fold = next(numbered)
        return place, scorer.score(fold)

    by_place = dict(in_order(score_next, range(count)))
    return (by_place[place] for place in range(count))


def _fold_notices(given: list[Notice], folds: list[list[Notice]], left_out: int) -> list[Notice]:
    """Warn of the folds' failed fits, and of held-out rows that could not be scored.

    The fit to all rows has `given` its own warnings, and those about the data are not repeated.
    """
    notices: list[Notice] = []
    for kind, text in dict(notice for fold in folds for notice in fold).items():
        if kind not in {DataWarning, *dict(given)}:
            share = f"{sum(kind in dict(fold) for fold in folds):,} of {plural(len(folds), 'fold')}"
            notices.append((kind, f"The scores include failed fits, in {share}. {text}"))
    if left_out:
        message = (
            f"The scores leave out {plural(left_out, 'held-out row')}, for lack of their "
            "class (or of a second class) in a fold. Use fewer folds, or merge rare classes."
        )
        notices.append((DataWarning, message))
    return notices


def _is_still_improving(result: CrossValidation) -> bool:
    last, earlier = result.scores["mean"].iloc[[-1, -EXTRA_ALPHAS]]
    return bool(result.alpha_min == result.alphas[-1] and abs(last - earlier) > NEGLIGIBLE_GAIN)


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
